package attach_test

import (
	"errors"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/attach/attachtest"
	"github.com/blockdock/blockdock/internal/blockdev"
)

// replaceDisk reboots with another disk, a byte-for-byte clone, at the volume's path.
func (f *fakeFixture) replaceDisk(serial string) {
	f.host.Reboot()
	spec := f.disk.Spec()
	spec.Serial = serial
	f.disk.Unplug()
	f.disk = f.host.Plug(spec)
	f.Restart()
}

func TestPublishAfterRebootVerifiesDeviceID(t *testing.T) {
	for name, test := range map[string]struct {
		block         bool
		before, after string
		expected      error
	}{
		"raw, same ID":           {true, "a", "a", nil},
		"raw, another ID":        {true, "a", "b", attach.ErrNotStaged},
		"raw, no ID":             {true, "", "", attach.ErrNotStaged},
		"filesystem, a clone":    {false, "a", "b", attach.ErrNotStaged},
		"filesystem, UUID alone": {false, "", "", nil},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFakeFixture(t, test.block)
			f.replaceDisk(test.before)
			require.NoError(t, f.TryStage())
			f.replaceDisk(test.after)
			require.ErrorIs(t, f.TryPublish(), test.expected)
			if test.expected != nil {
				require.Empty(t, f.host.Mounts())
				require.Equal(t, 1, f.detachCount, "the wrong disk must be detached again")
			}
		})
	}
}

func TestMismatchedDeviceInUseIsNotDetached(t *testing.T) {
	for name, use := range map[string]func(*fakeFixture){
		"by another volume": func(f *fakeFixture) {
			require.NoError(f.t, f.Stage(f.t.Context(), attach.Volume{ID: "other", Source: attach.Path(f.disk.Node()), Block: true}, "/other"))
		},
		"by a holder": func(f *fakeFixture) { f.host.Plug(attachtest.DiskSpec{Prefix: "dm-", Over: f.disk}) },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFakeFixture(t, true)
			require.NoError(t, f.TryStage())
			f.replaceDisk("another")
			use(f)
			require.ErrorIs(t, f.TryPublish(), attach.ErrNotStaged)
			require.Zero(t, f.detachCount)
		})
	}
}

func TestUnstageDoesNotFlushOrAwaitReplacementDisk(t *testing.T) {
	f := newFakeFixture(t, true)
	require.NoError(t, f.TryStage())
	f.replaceDisk("another")
	f.host.Plug(attachtest.DiskSpec{Prefix: "dm-", Over: f.disk})
	f.host.Fail(attachtest.Fault{Op: "DiskSync"})
	require.NoError(t, f.TryUnstage())
}

func TestSecretsReachNeitherErrorsNorDetach(t *testing.T) {
	f := newFakeFixture(t, true)
	f.Volume.Secrets, f.attachErr = attach.Secrets{"key": "hunter22\n"}, errors.New("bad key hunter22")
	err := f.TryStage()
	require.ErrorContains(t, err, "bad key <redacted>")
	require.Equal(t, 1, f.detachCount)
	require.Empty(t, f.detachSecrets)
}

func TestStageRefusesChangedSourceDevice(t *testing.T) {
	f := newFakeFixture(t, true)
	f.addLayer()
	f.StageAndPublish()
	f.upper = f.host.Plug(attachtest.DiskSpec{})
	require.ErrorIs(t, f.TryStage(), attach.ErrConflict)
}

func TestUnstageIgnoresDeviceNumbersOfEarlierBoot(t *testing.T) {
	f := newFakeFixture(t, true)
	require.NoError(t, f.TryStage())
	f.host.Reboot()
	f.Restart()
	require.ErrorContains(t, lastError(f.expandAt(f.Staging, 128<<20, 0)), "no longer staged")
	require.EqualValues(t, 64<<20, f.disk.Size())
}

func TestFailedStageDoesNotDetachDeviceOfAnotherVolume(t *testing.T) {
	f := newFakeFixture(t, true)
	require.NoError(t, f.Stage(t.Context(), attach.Volume{ID: "other", Source: attach.Path(f.disk.Node()), Block: true}, "/other"))
	require.ErrorIs(t, f.TryStage(), attach.ErrConflict)
	require.Zero(t, f.detachCount)
}

func TestUnstageOfClaimedDevice(t *testing.T) {
	f := newFakeFixture(t, true)
	require.NoError(t, f.TryStage())
	f.host.Plug(attachtest.DiskSpec{Prefix: "dm-", Over: f.disk})
	require.ErrorIs(t, f.TryUnstage(), attach.ErrBusy)

	f.Config.ReleaseWhenBusy = true
	f.Restart()
	for _, op := range []string{"OpenDisk", "DiskSync"} {
		stop := f.host.Fail(attachtest.Fault{Op: op})
		require.ErrorIs(t, f.TryUnstage(), syscall.EIO, op)
		stop()
	}
	require.Zero(t, f.detachCount)
	require.NoError(t, f.TryUnstage())
}

func TestFailedStageDoesNotAwaitBorrowedDevice(t *testing.T) {
	f := newFakeFixture(t, false)
	f.Volume.Source = attach.Path(f.disk.Node())
	f.host.Plug(attachtest.DiskSpec{Prefix: "dm-", Over: f.disk})
	requireStatus(t, "FailedPrecondition", f.TryStage())
	volumes, err := f.List(t.Context())
	require.NoError(t, err)
	require.Empty(t, volumes)
}

func TestUnstageRefusesNodeOfAnotherDevice(t *testing.T) {
	f := newFakeFixture(t, true)
	require.NoError(t, f.TryStage())
	f.host.Symlink(f.host.Plug(attachtest.DiskSpec{}).Node(), f.disk.Node())
	require.ErrorIs(t, f.TryUnstage(), blockdev.ErrReplaced)
}

func TestUnstageNeedsRecordedKind(t *testing.T) {
	f := newFakeFixture(t, true)
	require.NoError(t, f.TryStage())
	f.Config.Kinds = nil
	f.Restart()
	require.ErrorContains(t, f.TryUnstage(), "add that to Config.Kinds")
	require.False(t, f.GetHealth(f.Staging).Abnormal)
	require.ErrorIs(t, f.TryStage(), attach.ErrInvalid)
}

// duplicateKind has the kind of attach.Path.
type duplicateKind struct{ attach.Path }

func TestInvalidSourcesAreRefused(t *testing.T) {
	f := newFakeFixture(t, true)
	for _, source := range []attach.Source{nil, duplicateKind{}} {
		require.ErrorIs(t, lastError(attach.New(attach.Config{Namespace: f.host, Kinds: []attach.Source{source}})), attach.ErrInvalid)
	}
	for _, source := range []attach.Source{nil, duplicateKind{attach.Path(f.disk.Node())}, scriptedLayer{}, attach.Path("relative")} {
		f.Volume.Source = source
		require.ErrorIs(t, f.TryStage(), attach.ErrInvalid)
	}
}

func TestSharingIgnoresUsersOfEarlierBoot(t *testing.T) {
	f := newFakeFixture(t, true)
	require.NoError(t, f.Host().AddUser("session", "a"))
	requireUsers := func(id string, expectedSelf, expectedOthers bool) {
		t.Helper()
		self, others, err := f.Host().Users("session", id)
		require.NoError(t, err)
		require.Equal(t, []bool{expectedSelf, expectedOthers}, []bool{self, others})
	}
	requireUsers("b", false, true)
	stop := f.host.Fail(attachtest.Fault{Op: "ReadDir"})
	_, _, err := f.Host().Users("session", "b")
	require.ErrorIs(t, err, syscall.EIO)
	require.ErrorIs(t, lastError(f.List(t.Context())), syscall.EIO)
	stop()

	f.host.Reboot()
	f.Restart()
	requireUsers("b", false, false)
	require.NoError(t, f.Host().AddUser("session", "a"))
	requireUsers("a", true, false)
}

func TestUnstageAcceptsRemovedDevice(t *testing.T) {
	t.Run("offline", func(t *testing.T) {
		f := newFakeFixture(t, true)
		require.NoError(t, f.TryStage())
		f.host.Fail(attachtest.Fault{Op: "OpenDisk", Err: syscall.ENXIO})
		require.NoError(t, f.TryUnstage())
	})
	t.Run("unplugged during the call", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			f := newFakeFixture(t, true)
			require.NoError(t, f.TryStage())
			release, result := f.host.Hang(attachtest.Fault{Op: "OpenDisk"}), make(chan error)
			go func() { result <- f.TryUnstage() }()
			synctest.Wait()
			f.disk.Unplug()
			release()
			require.NoError(t, <-result)
		})
	})
}

func TestRepeatedAddUserKeepsEntry(t *testing.T) {
	f := newFakeFixture(t, true)
	require.NoError(t, f.Host().AddUser("session", "a"))
	f.host.Fail(attachtest.Fault{})
	require.NoError(t, f.Host().AddUser("session", "a"))
}

func TestValidateRunsBeforeFirstChange(t *testing.T) {
	f := newFakeFixture(t, true)
	f.Volume.Source = scriptedSource{"relative", f.sourceScript}
	require.ErrorIs(t, f.TryStage(), attach.ErrInvalid)
	require.Zero(t, f.detachCount)
}
