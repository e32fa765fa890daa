package lvmtest

import (
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/lvm"
)

func testQueries(t *testing.T, s suite) {
	f := newDirtyGroupFixture(t, s, 10, 2)
	striped := lvm.Layout{Stripes: 2}
	assert.Equal(t, lvm.Capacity{Largest: 4 * extent, Unit: 2 * extent, GroupFree: 12 * extent}, requireValue(f.Capacity(f.ctx, striped))(t))
	err := errorOf(f.Create(f.ctx, lvm.Spec{Name: "a", Size: 5 * extent, Layout: striped}))
	f.RequireError(err, lvm.ErrNoSpace, "ResourceExhausted")
	for _, substring := range []string{"insufficient space for 6 MiB (striped, 2 stripes)", "the maximum size is 4 MiB", "12 MiB of 12 MiB is free", f.Disks[1].Path + " has 2 MiB"} {
		assert.ErrorContains(t, err, substring)
	}
	f.RequireError(errorOf(f.Volume(f.ctx, "a")), lvm.ErrNotFound, "NotFound")
	f.RequireError(errorOf(f.Status(f.ctx, "a")), lvm.ErrNotFound, "NotFound")
	f.RequireError(errorOf(f.Capacity(f.ctx, thin)), lvm.ErrNotFound, "NotFound")
	f.RequireError(errorOf(f.Volume(f.ctx, "--all")), lvm.ErrInvalid, "InvalidArgument")

	f.CreateVolume(lvm.Spec{Name: "b", Size: 4 * extent, Layout: striped, Tags: []string{"x", "y"}})
	f.createExternalVolume("a")
	assert.Equal(t, []string{"a", "b"}, f.ListNames())
	f.RunLVM("lvchange", "--addtag", "x", f.GroupName+"/a")
	assert.Equal(t, []string{"a", "b"}, f.ListNames("x"))
	assert.Equal(t, []string{"b"}, f.ListNames("y", "x"))
	assert.Equal(t, [2]int64{7 * extent, 0}, [2]int64{f.LargestSize(lvm.Layout{}), f.LargestSize(striped)})
	statuses := requireValue(f.Statuses(f.ctx))(t)
	assert.Len(t, statuses, 2)
	for name, active := range map[string]bool{"a": false, "b": true} {
		assert.Equal(t, active, f.FindVolume(name).Active)
		for _, status := range []lvm.Status{statuses[name], requireValue(f.Status(f.ctx, name))(t)} {
			status.Open = false // udev may be probing it.
			assert.Equal(t, lvm.Status{Active: active, DataPercent: -1, MetadataPercent: -1}, status)
		}
	}
}

func testSizeRounding(t *testing.T, s suite) {
	f := newDirtyGroupFixture(t, s, 8, 8)
	spec := lvm.Spec{Name: " data\n", Size: 2*extent + 1, Tags: []string{"b=2", "@a"}, Layout: lvm.Layout{Type: " Striped", StripeSize: 128 << 10}}
	v := f.CreateVolume(spec)
	assert.Equal(t, lvm.Volume{
		Name: "data", UUID: v.UUID, Created: v.Created, Size: 4 * extent, Path: "/dev/" + f.GroupName + "/data", Active: true,
		Layout: lvm.Layout{Type: lvm.Striped, Stripes: 2, StripeSize: 128 << 10}, State: lvm.Ready, Tags: []string{"a", "b=2", f.Config.Owner},
	}, v)
	assert.Len(t, v.UUID, 38)
	assert.WithinDuration(t, time.Now(), v.Created, 10*time.Minute)
	assert.Equal(t, v, f.CreateVolume(spec))
	assert.Equal(t, v, f.CreateVolume(lvm.Spec{Name: "data", Size: 1, Limit: v.Size, Layout: lvm.Layout{Stripes: 2}}))

	for name, other := range map[string]lvm.Spec{
		"larger":     {Size: v.Size + 1, Layout: v.Layout},
		"over limit": {Size: 1, Limit: v.Size - 1, Layout: v.Layout},
		"linear":     {Size: 1},
		"thin":       {Size: 1, Layout: thin},
		"a clone":    {Source: "other", Layout: v.Layout},
	} {
		other.Name = "data"
		assert.ErrorIs(t, errorOf(f.Create(f.ctx, other)), lvm.ErrConflict, name)
	}
	err := errorOf(f.Create(f.ctx, lvm.Spec{Name: "tight", Size: extent + 1, Limit: 2*extent - 1}))
	f.RequireError(err, lvm.ErrOutOfRange, "OutOfRange")
	assert.ErrorContains(t, err, "becomes 2 MiB")

	for _, size := range []int64{5 * extent, 5 * extent, 1, 0} {
		assert.Equal(t, 6*extent, requireValue(f.Extend(f.ctx, "data", size, 0))(t).Size)
	}
	f.RequireError(errorOf(f.Extend(f.ctx, "data", 6*extent+1, 7*extent)), lvm.ErrOutOfRange, "OutOfRange")
	f.RequireError(errorOf(f.Extend(f.ctx, "absent", 1, 0)), lvm.ErrNotFound, "NotFound")
	err = errorOf(f.Extend(f.ctx, "data", 16*extent+1, 0))
	f.RequireError(err, lvm.ErrNoSpace, "ResourceExhausted")
	assert.ErrorContains(t, err, "the maximum size is 10 MiB")
}

func testDataRetentionAndErase(t *testing.T, s suite) {
	f := newDirtyGroupFixture(t, s, 12)
	f.RequireBlank(f.CreateVolume(lvm.Spec{Name: "a-b", Size: 4 * extent}))
	v := requireValue(f.Extend(f.ctx, "a-b", 7*extent, 0))(t)
	f.RequireBlank(v)

	f.Fill(v.Path, 'A', 0, v.Size)
	f.CreateVolume(lvm.Spec{Name: "a-b", Size: extent})
	require.NoError(t, errorOf(f.Extend(f.ctx, "a-b", 8*extent, 0)))
	release := f.HoldOpen(v.Path)
	f.RequireError(f.Remove(f.ctx, "a-b"), lvm.ErrBusy, "FailedPrecondition")
	for _, name := range []string{"", " ", "-f", "a-b/", "@owner", "*"} {
		require.ErrorIs(t, f.Remove(f.ctx, name), lvm.ErrInvalid, "%q", name)
	}
	assert.Equal(t, lvm.Ready, f.FindVolume("a-b").State)
	f.RequireFilled(v.Path, 'A', 0, v.Size)
	release()

	require.NoError(t, f.Deactivate(f.ctx, "a-b"))
	var erased atomic.Int64
	g := f.Reopen(func(c *lvm.Config) { c.Progress = func(p lvm.Progress) { erased.Store(p.Done) } })
	f.requireIdempotent(func() error { return g.Remove(f.ctx, "a-b") })
	assert.Equal(t, 8*extent, erased.Load())
	f.RequireErased('A')
	assert.Empty(t, f.ListNames())
}

func testActivateDeactivate(t *testing.T, s suite) {
	f := newDirtyGroupFixture(t, s, 2)
	f.createExternalVolume("v")
	require.NoError(t, f.Adopt(f.ctx, "v"))
	activate := func() error { return errorOf(f.Activate(f.ctx, "v")) }
	f.requireIdempotent(activate)
	v := f.FindVolume("v")
	require.True(t, v.Active, "Activate must ignore the activation skip flag")
	f.Fill(v.Path, 'A', 0, v.Size)

	f.requireIdempotent(func() error { return f.Deactivate(f.ctx, "v") })
	assert.False(t, f.FindVolume("v").Active)
	require.NoError(t, activate())
	f.RequireFilled(v.Path, 'A', 0, v.Size)
	f.RequireError(errorOf(f.Activate(f.ctx, "absent")), lvm.ErrNotFound, "NotFound")
	f.RequireError(f.Deactivate(f.ctx, "absent"), lvm.ErrNotFound, "NotFound")
}

func testTagAndRename(t *testing.T, s suite) {
	f := newDirtyGroupFixture(t, s, 4)
	f.createExternalVolume("b")
	v := f.CreateVolume(lvm.Spec{Name: "a", Size: 1, Tags: []string{"x", "y"}})
	f.Fill(v.Path, 'A', 0, v.Size)
	f.requireIdempotent(func() error {
		return f.Tag(f.ctx, "a", lvm.TagChange{Add: []string{"k8s.io/name=a:b#c&d!"}, Remove: []string{"x", "never"}})
	})
	f.FindVolume("a").Tags[0] = "the caller's copy"
	assert.Equal(t, []string{"k8s.io/name=a:b#c&d!", f.Config.Owner, "y"}, f.FindVolume("a").Tags)
	f.RequireError(f.Tag(f.ctx, "a", lvm.TagChange{Add: []string{"blockdock:pending"}}), lvm.ErrInvalid, "InvalidArgument")

	f.RequireError(errorOf(f.Rename(f.ctx, "a", "b")), lvm.ErrConflict, "AlreadyExists")
	for range 2 {
		renamed := requireValue(f.Rename(f.ctx, "a", "c"))(t)
		assert.Equal(t, v.UUID, renamed.UUID)
		f.RequireFilled(renamed.Path, 'A', 0, v.Size)
	}
	f.RequireError(errorOf(f.Rename(f.ctx, "a", "d")), lvm.ErrNotFound, "NotFound")
	assert.Equal(t, []string{"b", "c"}, f.ListNames())
}

func testLabels(t *testing.T, s suite) {
	f := newDirtyGroupFixture(t, s, 8)
	for _, label := range []string{"snapshot-1", "x_tmeta", "a-b", "--prés/ent |,\n", strings.Repeat("é", 256)} {
		v := f.CreateVolume(lvm.Spec{Label: label, Size: 1})
		assert.Equal(t, [2]string{lvm.NameFor(f.GroupName, label), label}, [2]string{v.Name, v.Label})
		err := errorOf(f.Create(f.ctx, lvm.Spec{Name: label, Size: 1}))
		assert.Equal(t, label != "a-b", errors.Is(err, lvm.ErrInvalid), "%q: %v", label, err)
	}
	require.ErrorIs(t, errorOf(f.Create(f.ctx, lvm.Spec{Name: strings.Repeat("n", 128), Size: 1})), lvm.ErrInvalid)
	err := errorOf(f.Create(f.ctx, lvm.Spec{Label: lvm.NameFor(f.GroupName, "snapshot-1"), Size: 1}))
	require.ErrorIs(t, err, lvm.ErrConflict, "two labels that map to one name must conflict")
}

func testOwnerCheck(t *testing.T, s suite) {
	f := newDirtyGroupFixture(t, s, 4)
	f.createExternalVolume("theirs")
	foreign := f.FindVolume("theirs")
	f.Config.Owner = "driver"
	g, ctx, tag := f.Reopen(nil), f.ctx, lvm.TagChange{Add: []string{"x"}}
	for name, err := range map[string]error{
		"create":        errorOf(g.Create(ctx, lvm.Spec{Name: "theirs", Size: 1})),
		"clone":         errorOf(g.Create(ctx, lvm.Spec{Name: "clone", Source: "theirs"})),
		"snapshot":      errorOf(g.Snapshot(ctx, lvm.SnapshotSpec{Name: "s", Source: "theirs"})),
		"extend":        errorOf(g.Extend(ctx, "theirs", 2*extent, 0)),
		"rename":        errorOf(g.Rename(ctx, "theirs", "ours")),
		"activate":      errorOf(g.Activate(ctx, "theirs")),
		"deactivate":    g.Deactivate(ctx, "theirs"),
		"tag":           g.Tag(ctx, "theirs", tag),
		"remove":        g.Remove(ctx, "theirs"),
		"tag group":     g.TagGroup(ctx, tag),
		"tag device":    g.TagDevice(ctx, f.Disks[0].Path, tag),
		"resize device": g.ResizeDevice(ctx, f.Disks[0].Path),
		"remove group":  f.NewHost().RemoveGroup(ctx, f.GroupName),
	} {
		assert.ErrorIs(t, err, lvm.ErrNotOwned, name)
	}
	assert.Equal(t, foreign, f.FindVolume("theirs"))

	f.requireIdempotent(func() error { return g.Adopt(ctx, "theirs") })
	require.ErrorIs(t, g.Tag(ctx, "theirs", lvm.TagChange{Remove: []string{"driver"}}), lvm.ErrInvalid)
	require.NoError(t, g.Remove(ctx, "theirs"))
	require.NoError(t, g.AdoptGroup(ctx))
	require.NoError(t, g.TagGroup(ctx, tag))
	assert.Empty(t, f.ListNames())
}
