package luks_test

import (
	"bytes"
	"math/rand/v2"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/attach/attachtest"
	"github.com/blockdock/blockdock/attach/luks"
	"github.com/blockdock/blockdock/attach/luks/lukstest"
	"github.com/blockdock/blockdock/blockdocktest"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/testutil/contract"
	"github.com/blockdock/blockdock/internal/testutil/crash"
	"github.com/blockdock/blockdock/internal/testutil/nodefixture"
	"github.com/blockdock/blockdock/mount"
)

const (
	diskSize       = luks.HeaderSize + 12*contract.MiB
	testPassphrase = "correct horse battery"
)

// fixture has a blank disk and an encrypted volume on it.
type fixture struct {
	*nodefixture.Fixture
	disk   *contract.Disk
	volume attach.Volume
}

func newFixture(t *testing.T, rig blockdocktest.Rig) fixture {
	f := fixture{Fixture: nodefixture.New(t, rig, luks.Encrypted{})}
	f.disk = f.NewDisk(diskSize)
	f.volume = newVolumeOn(f.disk, t.Name())
	t.Cleanup(func() {
		if !t.Failed() {
			f.RequireClean()
			require.Empty(t, f.listHolders(t))
		}
	})
	return f
}

func newVolumeOn(disk *contract.Disk, id string) attach.Volume {
	return attach.Volume{
		ID: path.Base(id), Source: luks.Encrypted{Source: attach.Path(disk.Path), RandomKey: true}, Secrets: attach.Secrets{"passphrase": testPassphrase},
	}
}

func withKey(volume attach.Volume, key string) attach.Volume {
	volume.Secrets = attach.Secrets{"passphrase": key}
	return volume
}

func (f fixture) listHolders(t *testing.T) []string {
	names, err := f.Backend.ReadDir("/sys/block/" + path.Base(f.disk.Path) + "/holders")
	require.NoError(t, err)
	return names
}

// requireUnchanged checks that action changes no byte of the disk.
func (f fixture) requireUnchanged(t *testing.T, action func()) {
	t.Helper()
	before, err := f.Backend.ReadFile(f.disk.Image)
	require.NoError(t, err)
	action()
	after, err := f.Backend.ReadFile(f.disk.Image)
	require.NoError(t, err)
	require.True(t, bytes.Equal(before, after), "the disk has changed")
}

// populateVolume creates a filesystem with one file, and returns a function that verifies the file.
func (f fixture) populateVolume(t *testing.T) (check func()) {
	file := f.WriteFile(f.Stage(f.volume)+"/file", "plain text")
	f.Unstage(f.volume)
	return func() {
		t.Helper()
		f.Stage(f.volume)
		require.Equal(t, "plain text", f.ReadFile(file))
		f.Unstage(f.volume)
	}
}

func matchCommand(prefix string) func(sys.Call) bool {
	return func(call sys.Call) bool {
		return call.Op == "Run" && slices.ContainsFunc(call.Args[:min(2, len(call.Args))], func(arg string) bool { return strings.HasPrefix(arg, prefix) })
	}
}

func randomBlock() string {
	data := make([]byte, 4096)
	_, _ = rand.NewChaCha8([32]byte{1}).Read(data)
	return string(data)
}

// behaviorTests run on both the fake and the real cryptsetup.
var behaviorTests = map[string]func(*testing.T, fixture){
	"WrongKey": func(t *testing.T, f fixture) {
		check := f.populateVolume(t)
		f.requireUnchanged(t, func() {
			for _, wrong := range []string{"wrong horse battery", testPassphrase + "\n"} {
				err := f.TryStage(withKey(f.volume, wrong), time.Minute)
				require.ErrorIs(t, err, attach.ErrRefused)
				require.Equal(t, "PermissionDenied", attach.Code(err).String())
			}
			require.ErrorIs(t, f.TryStage(withKey(f.volume, " "), time.Minute), attach.ErrInvalid)
		})
		f.RequireClean()
		require.Empty(t, f.listHolders(t))
		f.Stage(f.volume)
		f.RequireNoSecret(testPassphrase, "wrong horse battery")
		check()
	},
	"FormatsOnlyBlankDevice": func(t *testing.T, f fixture) {
		requireRefusal := func(volume attach.Volume, kind error) {
			t.Helper()
			f.requireUnchanged(t, func() { require.ErrorIs(t, f.TryStage(volume, time.Minute), kind) })
		}
		reader := f.volume
		reader.Access = attach.SingleNodeReaderOnly
		requireRefusal(reader, mount.ErrNoFilesystem)
		// Random bytes at offset 0 simulate a volume with a detached header.
		for offset, data := range map[int64]string{diskSize - 4096: "a database's last page", 0: randomBlock()} {
			f.WriteBlock(f.disk.Path, offset, data)
			requireRefusal(f.volume, attach.ErrOccupied)
			f.WriteBlock(f.disk.Path, offset, "")
		}
		plain := attach.Volume{ID: "plain", Source: attach.Path(f.disk.Path)}
		f.Stage(plain)
		f.Unstage(plain)
		requireRefusal(f.volume, attach.ErrOccupied)
		require.ErrorIs(t, f.TryStage(newVolumeOn(f.NewDisk(luks.HeaderSize), "small"), time.Minute), mount.ErrTooSmall)
	},
	"CrashBeforeMkfs": func(t *testing.T, f fixture) {
		// Each attempt is killed one step later. Unstage then deletes the record, as if the volume moved to another
		// node.
		for _, next := range []string{"open", "config", "mkfs"} {
			require.True(t, f.KillStage(f.volume, matchCommand(next)), next)
			f.Unstage(f.volume)
		}
		require.ErrorIs(t, f.TryStage(withKey(f.volume, "wrong"), time.Minute), attach.ErrRefused)
		f.populateVolume(t)()
	},
	"ResizeBeforeMkfs": func(t *testing.T, f fixture) {
		require.True(t, f.KillStage(f.volume, matchCommand("mkfs")))
		f.Unstage(f.volume)
		f.disk.Resize(2 * diskSize)
		f.populateVolume(t)()
	},
	"PreservesRawData": func(t *testing.T, f fixture) {
		block := f.volume
		block.Block = true
		f.Stage(block)
		f.WriteBlock("/dev/"+f.listHolders(t)[0], 0, randomBlock())
		f.Unstage(block)
		f.requireUnchanged(t, func() { require.ErrorIs(t, f.TryStage(f.volume, time.Minute), attach.ErrOccupied) })
	},
	"ReadOnlyWritesNothing": func(t *testing.T, f fixture) {
		check := f.populateVolume(t)
		f.volume.Access = attach.SingleNodeReaderOnly
		f.requireUnchanged(t, func() {
			require.Equal(t, "plain text", f.ReadFile(f.Stage(f.volume)+"/file"))
			require.Equal(t, "1\n", f.ReadFile("/sys/block/"+f.listHolders(t)[0]+"/ro"))
			f.Unstage(f.volume)
		})
		check()
	},
	"ExpandWithoutKey": func(t *testing.T, f fixture) {
		file := f.WriteFile(f.Stage(f.volume)+"/file", "text")
		f.disk.Resize(2 * diskSize)
		require.Equal(t, 2*diskSize, f.Expand(f.volume, 2*diskSize))
		require.Greater(t, f.Capacity(f.volume), diskSize)
		f.Unstage(f.volume)
		f.disk.Resize(3*diskSize + 512)
		f.Stage(f.volume)
		require.Greater(t, f.Capacity(f.volume), 2*diskSize)
		require.Equal(t, "text", f.ReadFile(file))
		f.Unstage(f.volume)
	},
	"UnstageRefusesClaimedMapping": func(t *testing.T, f fixture) {
		f.volume.Block = true
		f.Stage(f.volume)
		held, err := f.Backend.OpenDisk("/dev/"+f.listHolders(t)[0], blockdock.DiskExclusive)
		require.NoError(t, err)
		require.ErrorIs(t, f.TryUnstage(f.volume), attach.ErrBusy)
		require.Len(t, f.listHolders(t), 1)
		require.NoError(t, held.Close())
		f.Unstage(f.volume)
	},
}

// killFirstStageAtEachStep kills a volume's first Stage, which runs luksFormat and mkfs, before each mutating call.
func killFirstStageAtEachStep(t *testing.T, f fixture) {
	for step, killed := 0, true; killed; step++ {
		disk := f.NewDisk(diskSize)
		volume := newVolumeOn(disk, "first")
		isFatal := crash.AfterChanges(step)
		zeroCallCount := 0 // Only the first two of about a hundred equivalent calls are tested.
		killed = f.KillStage(volume, func(call sys.Call) bool {
			if call.Op == "DiskZero" {
				if zeroCallCount++; zeroCallCount > 2 {
					return false
				}
			}
			return isFatal(call)
		})
		f.WriteFile(f.Stage(volume)+"/file", "text")
		f.Unstage(volume)
		disk.Close()
		require.NoError(t, f.Backend.Remove(disk.Image))
		require.True(t, killed || step > 10, "only %d steps", step)
	}
}

func newFakeFixture(t *testing.T) fixture {
	rig := attachtest.FakeRig(t)
	lukstest.Install(rig.Namespace.(*lukstest.Host))
	return newFixture(t, rig)
}

func TestBehavior(t *testing.T) { contract.Run(t, newFakeFixture, behaviorTests) }

func TestKillAtEachStep(t *testing.T) {
	f := newFakeFixture(t)
	killFirstStageAtEachStep(t, f)
	f.KillAtEachStep(f.volume, func() { require.Empty(t, f.listHolders(t)) })
}
