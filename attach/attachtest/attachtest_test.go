package attachtest_test

import (
	"context"
	"errors"
	"os"
	"regexp"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/attach/attachtest"
	"github.com/blockdock/blockdock/attach/loop"
	"github.com/blockdock/blockdock/internal/testutil/contract"
	"github.com/blockdock/blockdock/internal/testutil/rigs"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
	"github.com/blockdock/blockdock/mount"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestNodeContract(t *testing.T) { rigs.Each(t, attachtest.TestNode) }

func TestSourceContract(t *testing.T) {
	rigs.Each(t, func(t *testing.T, newRig func(*testing.T) attachtest.Rig) {
		t.Run("path", func(t *testing.T) {
			attachtest.TestSource(t, func(t *testing.T) attachtest.SourceRig {
				f, disks := contract.New(t, newRig(t)), map[attach.Source]*contract.Disk{}
				return attachtest.SourceRig{
					Rig: f.Rig, Missing: attach.Path(f.Path("absent")),
					Create: func(_ string, size int64) attach.Source {
						disk := f.NewDisk(size)
						disks[attach.Path(disk.Path)] = disk
						return attach.Path(disk.Path)
					},
					Grow: func(source attach.Source, size int64) { disks[source].Resize(size) },
				}
			})
		})
		t.Run("loop", func(t *testing.T) {
			attachtest.TestSource(t, func(t *testing.T) attachtest.SourceRig {
				f := contract.New(t, newRig(t))
				return attachtest.SourceRig{
					Rig: f.Rig, Kinds: []attach.Source{loop.Image{}}, Missing: loop.Image{Path: f.Path("absent")},
					Create: func(_ string, size int64) attach.Source { return loop.Image{Path: f.NewImage(size)} },
					Grow:   func(attach.Source, int64) {},
				}
			})
		})
	})
}

func TestFirst(t *testing.T) {
	node, host := attachtest.New(t, attach.Config{})
	disk := host.Plug(attachtest.DiskSpec{Size: 1 << 30})
	volume := attach.Volume{ID: "pvc-1", Source: attach.Path(disk.Path()), FSType: "xfs"}
	ctx := t.Context()

	require.NoError(t, node.Stage(ctx, volume, "/staging"))
	require.NoError(t, node.Publish(ctx, attach.Publication{ID: "pvc-1", Staging: "/staging", Target: "/pod"}))
	require.NoError(t, host.WriteFile("/pod/data", []byte("hello")))
	require.ErrorIs(t, node.Unstage(ctx, "pvc-1", "/staging"), attach.ErrPublished)

	require.NoError(t, node.Unpublish(ctx, "pvc-1", "/pod"))
	require.NoError(t, node.Unstage(ctx, "pvc-1", "/staging"))
	require.NoError(t, host.CheckLeaks())
}

func TestSlowFormat(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		node, host := attachtest.New(t, attach.Config{})
		volume := attach.Volume{ID: "pvc-1", Source: attach.Path(host.Plug(attachtest.DiskSpec{}).Path())}
		time.AfterFunc(3*time.Minute, host.Hang(attachtest.Fault{Op: "mkfs.ext4"}))

		require.ErrorIs(t, node.Stage(t.Context(), volume, "/staging"), attach.ErrInProgress)
		require.NoError(t, node.Stage(t.Context(), volume, "/staging"))
	})
}

func TestSource(t *testing.T) {
	attachtest.TestSource(t, func(t *testing.T) attachtest.SourceRig {
		rig := attachtest.FakeRig(t)
		host := rig.Namespace.(*attachtest.Host)
		return attachtest.SourceRig{Rig: rig, Create: func(id string, size int64) attach.Source {
			return attach.Path(host.Plug(attachtest.DiskSpec{Size: size, Serial: id}).Path())
		}}
	})
}

func TestDocumentedTestsMatchSource(t *testing.T) {
	manual, manualErr := os.ReadFile("../../docs/testing.md")
	source, sourceErr := os.ReadFile("attachtest_test.go")
	require.NoError(t, errors.Join(manualErr, sourceErr))
	documented := regexp.MustCompile(`(?ms)^func Test.*?^}`).FindAllString(string(manual), -1)
	require.NotEmpty(t, documented)
	for _, test := range documented {
		require.Contains(t, string(source), test)
	}
}

func TestCleanupEndsHungCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		node, host := attachtest.New(t, attach.Config{})
		host.Hang(attachtest.Fault{Op: "mount"})
		err := node.Stage(t.Context(), attach.Volume{ID: "pvc-1", Source: attach.Path(host.Plug(attachtest.DiskSpec{}).Path())}, "/staging")
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.ErrorContains(t, host.CheckLeaks(), "lock in /var/lib/blockdock/locks")
	})
}

func TestVolumeSurvivesMoveAndReboot(t *testing.T) {
	ctx, p := t.Context(), attach.Publication{ID: "pvc-1", Staging: "/staging", Target: "/pod"}
	volume := attach.Volume{ID: p.ID, Source: attach.Path("/dev/disk/by-id/wwn-0x5000c500a1b2c3d4")}
	node, first := attachtest.New(t, attach.Config{})
	disk := first.Plug(attachtest.DiskSpec{WWID: "naa.5000c500a1b2c3d4", Links: []string{"/dev/disk/by-id/wwn-0x5000c500a1b2c3d4"}})
	require.NoError(t, errors.Join(node.Stage(ctx, volume, p.Staging), first.WriteFile("/staging/data", []byte("hello"))))
	disk.Unplug()
	health, err := node.Health(ctx, p.ID, p.Staging)
	require.NoError(t, err)
	require.True(t, health.Abnormal)
	require.NoError(t, errors.Join(node.Unstage(ctx, p.ID, p.Staging), first.CheckLeaks()))

	node, second := attachtest.New(t, attach.Config{})
	second.Plug(disk.Spec())
	require.NoError(t, node.Stage(ctx, volume, p.Staging))
	second.Reboot()
	node, _ = attachtest.New(t, attach.Config{Namespace: second})
	require.NoError(t, node.Publish(ctx, p))
	data, err := second.ReadFile("/pod/data")
	require.NoError(t, err)
	require.Equal(t, "hello", string(data))
	restage := []string{"e2fsck -p -C 1 /dev/sda", "mount /dev/sda /staging ext4"}
	require.Equal(t, append(append(restage, restage...), "bind /staging /pod"), second.Calls())
}

func TestHostReportsNodeOperations(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		node, host := attachtest.New(t, attach.Config{})
		ctx, disk, raw := t.Context(), host.Plug(attachtest.DiskSpec{}), host.Plug(attachtest.DiskSpec{})
		disk.Format(attachtest.Filesystem{Files: map[string]string{"old": ""}})
		require.NoError(t, node.Stage(ctx, attach.Volume{ID: "fs", Source: attach.Path(disk.Path()), FSGroup: &mount.Group{ID: 7}}, "/staging"))
		require.NoError(t, node.Mount(ctx, attach.Volume{ID: "raw", Source: attach.Path(raw.Path()), Block: true}, "/raw"))
		require.Equal(t, []attachtest.Mount{{Source: "/dev/sda", Target: "/staging", FSType: "ext4"}, {Source: "/dev/sdb", Target: "/raw"}}, host.Mounts())
		require.Same(t, raw, host.Disk("/raw"))
		group, err := host.Group("/staging/old")
		require.NoError(t, err)
		require.EqualValues(t, 7, group)
		host.Calls()

		time.AfterFunc(time.Minute, func() { disk.Resize(2 << 30) })
		_, err = node.Expand(ctx, attach.Expansion{ID: "fs", Path: "/staging", Size: 2 << 30})
		require.NoError(t, err)
		host.Hold("/staging/old")
		require.ErrorContains(t, node.Unstage(ctx, "fs", "/staging"), "in use by process")
		require.Equal(t, []string{"growfilesystem /staging ext4 2147483648", "unmount /staging"}, host.Calls())
	})
}

func BenchmarkFakeLifeCycle(b *testing.B) {
	p := attach.Publication{ID: "pvc-1", Staging: "/staging", Target: "/pod"}
	cycle := func(b *testing.B, node *attach.Node, disk *attachtest.Disk) {
		ctx := b.Context()
		if err := errors.Join(
			node.Stage(ctx, attach.Volume{ID: p.ID, Source: attach.Path(disk.Path())}, p.Staging), node.Publish(ctx, p),
			node.Unpublish(ctx, p.ID, p.Target), node.Unstage(ctx, p.ID, p.Staging),
		); err != nil {
			b.Fatal(err)
		}
	}
	b.Run("formatted/blockdock", func(b *testing.B) {
		node, host := attachtest.New(b, attach.Config{})
		disk := host.Plug(attachtest.DiskSpec{})
		disk.Format(attachtest.Filesystem{})
		for i := 1; b.Loop(); i++ {
			if cycle(b, node, disk); i%1000 == 0 { // Clear the call log, which grows with each cycle.
				b.StopTimer()
				host.Calls()
				b.StartTimer()
			}
		}
	})
	b.Run("new-host-and-format/blockdock", func(b *testing.B) {
		for b.Loop() {
			host := attachtest.NewHost()
			node, err := attach.New(attach.Config{Namespace: host})
			require.NoError(b, err)
			cycle(b, node, host.Plug(attachtest.DiskSpec{}))
		}
	})
}
