package attach_test

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/attach/attachtest"
	"github.com/blockdock/blockdock/mount"
)

func TestExpandRoundsToUpperLayerAlignment(t *testing.T) {
	f := newFakeFixture(t, true)
	f.addLayer()
	f.StageAndPublish()
	resize := f.expand
	var limit int64
	f.expand = func(request attach.Request, size int64) error {
		limit = request.Limit
		return resize(request, size)
	}
	size, err := f.expandAt(f.Target, 100_000_000, 100_010_000)
	require.NoError(t, err)
	require.Equal(t, []int64{100_003_840, 100_003_840, 100_003_840 - f.overhead, 100_007_936}, []int64{size, f.disk.Size(), f.upper.Size(), limit})

	// A disk that another party has extended need not be aligned.
	f.expand = func(attach.Request, int64) error { return nil }
	f.disk.Resize(120_001_024)
	size, err = f.expandAt(f.Target, 120_001_024, 120_001_024)
	require.NoError(t, err)
	require.Equal(t, []int64{120_001_024, 120_001_024/4096*4096 - f.overhead}, []int64{size, f.upper.Size()})
}

func TestExpandFailsBeforeBottomLayerChanges(t *testing.T) {
	errNoKey := errors.New("no key")
	for name, test := range map[string]struct {
		inject   func(*fakeFixture)
		limit    int64
		expected error
	}{
		"limit below the aligned size": {func(*fakeFixture) {}, 100_000_512, attach.ErrInvalid},
		"layer refuses":                {func(f *fakeFixture) { f.constraintErr = errNoKey }, 0, errNoKey},
		"read-only layer":              {func(f *fakeFixture) { f.upper.SetReadOnly(true) }, 0, mount.ErrReadOnly},
		"upper device gone":            {func(f *fakeFixture) { f.upper.Unplug() }, 0, mount.ErrBroken},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFakeFixture(t, true)
			f.addLayer()
			f.StageAndPublish()
			test.inject(f)
			require.ErrorIs(t, lastError(f.expandAt(f.Target, 100_000_000, test.limit)), test.expected)
			require.EqualValues(t, 64<<20, f.disk.Size())
		})
	}
}

func TestExpandRejectsInvalidAlignment(t *testing.T) {
	f := newFakeFixture(t, true)
	f.addLayer()
	f.StageAndPublish()
	f.alignment = 0
	require.ErrorContains(t, lastError(f.expandAt(f.Target, 100<<20, 0)), "alignment 0")
}

func TestExpandRawVolumeAtRemovedTarget(t *testing.T) {
	f := newFakeFixture(t, true)
	f.StageAndPublish()
	require.NoError(t, f.TryUnpublish())
	require.NoError(t, f.host.Remove("/pod"))
	size, err := f.expandAt(f.Target, 128<<20, 0)
	require.NoError(t, err)
	require.Equal(t, []int64{128 << 20, 128 << 20}, []int64{size, f.disk.Size()})

	other := attach.Volume{ID: "other", Source: attach.Path(f.host.Plug(attachtest.DiskSpec{}).Node()), Block: true}
	require.NoError(t, f.Mount(t.Context(), other, "/other"))
	requireStatus(t, "NotFound", lastError(f.expandAt("/other", 256<<20, 0)))
	requireStatus(t, "NotFound", lastError(f.expandAt("some/path", 256<<20, 0)))
	require.NoError(t, f.TryUnstage())
	requireStatus(t, "NotFound", lastError(f.expandAt(f.Target, 256<<20, 0)))
}

func TestExpandWaitsForSize(t *testing.T) {
	f := newFakeFixture(t, true)
	f.StageAndPublish()
	f.expand = func(attach.Request, int64) error { return nil }
	f.Config.Timeout = 20 * time.Millisecond
	f.Restart()
	requireStatus(t, "DeadlineExceeded", lastError(f.Expand(t.Context(), attach.Expansion{ID: "v", Path: f.Target, Size: 128 << 20})))
}
