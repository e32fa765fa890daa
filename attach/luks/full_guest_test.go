//go:build guest && full

package luks_test

import (
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/attach/attachtest"
	"github.com/blockdock/blockdock/attach/loop"
	"github.com/blockdock/blockdock/attach/luks"
	"github.com/blockdock/blockdock/blockdocktest"
	"github.com/blockdock/blockdock/internal/testutil/contract"
	"github.com/blockdock/blockdock/internal/testutil/guest"
	"github.com/blockdock/blockdock/internal/testutil/nodefixture"
	"github.com/blockdock/blockdock/internal/testutil/rigs"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
)

func newSourceRig(t *testing.T, rig blockdocktest.Rig) attachtest.SourceRig {
	f := contract.New(t, rig)
	return attachtest.SourceRig{
		Rig: rig, Kinds: []attach.Source{luks.Encrypted{}, loop.Image{}}, Secrets: attach.Secrets{"passphrase": testPassphrase},
		Create: func(_ string, size int64) attach.Source {
			return luks.Encrypted{Source: loop.Image{Path: f.NewImage(size)}, RandomKey: true}
		},
		Grow: func(attach.Source, int64) {},
	}
}

func TestGuestContract(t *testing.T) {
	attachtest.TestSource(t, func(t *testing.T) attachtest.SourceRig { return newSourceRig(t, rigs.Kernel(t)) })
}

func TestGuestContractInNamespace(t *testing.T) {
	attachtest.TestSource(t, func(t *testing.T) attachtest.SourceRig {
		return newSourceRig(t, blockdocktest.Rig{Dir: testenv.NewTmpfsDir(t), Namespace: testenv.OpenOwnNamespace(t)})
	})
}

// The default key derivation is slow in the guest, so only this test uses it.
func TestGuestEncryptsWithoutLeakingKey(t *testing.T) {
	logPath := testenv.NewTmpfsDir(t) + "/seen"
	ns := testenv.WithStubTool(t, nil, "cryptsetup", `{ echo "$@"; env; } >>`+logPath+`; exec cryptsetup "$@"`)
	f := newFixture(t, blockdocktest.Rig{Dir: testenv.NewTmpfsDir(t), Namespace: ns})
	f.volume.Source = luks.Encrypted{Source: attach.Path(f.disk.Path), AllowDiscards: true}
	f.WriteFile(f.Stage(f.volume)+"/file", "plain text")
	require.Contains(t, guest.Run(t, "dmsetup", "table"), "allow_discards")
	f.Unstage(f.volume)
	require.Contains(t, f.ReadFile(logPath), "luksFormat")
	for location, content := range map[string]string{"argv and environment": f.ReadFile(logPath), "disk": f.ReadFile(f.disk.Image), "kernel log": guest.Run(t, "dmesg")} {
		require.False(t, strings.Contains(content, testPassphrase) || strings.Contains(content, "plain text"), location)
	}
	require.Regexp(t, `(?s)aes-xts-plain64.*argon2id`, guest.Run(t, "cryptsetup", "luksDump", f.disk.Path))
	guest.Settle(t)
	nodes, err := filepath.Glob("/dev/mapper/luks-*")
	require.NoError(t, err)
	require.Empty(t, nodes)
}

// formatExternally formats the disk with plain cryptsetup, and opens it as "external".
func formatExternally(t *testing.T, f fixture, version string) (closeMapping func()) {
	guest.Shell(t, `printf %s "$1" | cryptsetup luksFormat -q --type "$3" --pbkdf pbkdf2 --pbkdf-force-iterations 1000 --key-file - "$2"
		printf %s "$1" | cryptsetup open --key-file - "$2" external`, testPassphrase, f.disk.Path, version)
	return func() { guest.Run(t, "cryptsetup", "close", "external") }
}

func TestGuestOpensExternalVolume(t *testing.T) {
	for _, version := range []string{"luks1", "luks2"} {
		t.Run(version, func(t *testing.T) {
			f := newGuestFixture(t)
			closeMapping := formatExternally(t, f, version)
			guest.Run(t, "mkfs.ext4", "-q", "-d", filepath.Dir(f.WriteFile(f.Mkdir("files")+"/file", "external")), "/dev/mapper/external")
			err := f.TryStage(f.volume, time.Minute)
			require.ErrorIs(t, err, attach.ErrBusy)
			require.ErrorContains(t, err, "encrypted volume external")
			closeMapping()

			require.Equal(t, "external", f.ReadFile(f.Stage(f.volume)+"/file"))
			f.disk.Resize(2 * diskSize)
			require.Equal(t, 2*diskSize, f.Expand(f.volume, 2*diskSize))
			require.Greater(t, f.Capacity(f.volume), diskSize)
			f.Unstage(f.volume)
		})
	}
}

func TestGuestRefusesMkfsInExternalVolume(t *testing.T) {
	f := newGuestFixture(t)
	formatExternally(t, f, "luks2")()
	f.requireUnchanged(t, func() { require.ErrorIs(t, f.TryStage(f.volume, time.Minute), attach.ErrOccupied) })
}

func TestGuestPreservesDamagedHeader(t *testing.T) {
	f := newGuestFixture(t)
	check := f.populateVolume(t)
	f.WriteBlock(f.disk.Path, 0, "")
	check()
	for _, headerOffset := range []int64{0, 16 << 10} {
		f.WriteBlock(f.disk.Path, headerOffset, "")
	}
	f.requireUnchanged(t, func() { require.ErrorIs(t, f.TryStage(f.volume, time.Minute), attach.ErrOccupied) })
}

func TestGuestKillDuringLuksFormat(t *testing.T) {
	dir := testenv.NewTmpfsDir(t)
	ns := testenv.WithStubTool(t, nil, "cryptsetup", `cd `+dir+`
		[ "$1" = luksFormat ] && [ -e when ] || exec cryptsetup "$@"
		when=$(cat when); rm when
		exec strace -o writes -e trace=write -e inject=write:signal=KILL:when=$when cryptsetup "$@"`)
	f := newFixture(t, blockdocktest.Rig{Dir: testenv.NewTmpfsDir(t), Namespace: ns})
	killAt := func(write int) error {
		disk := f.NewDisk(diskSize)
		volume := newVolumeOn(disk, "killed")
		f.WriteFile(dir+"/when", strconv.Itoa(write))
		err := f.TryStage(volume, 2*time.Minute)
		f.WriteFile(f.Stage(volume)+"/file", "text")
		f.Unstage(volume)
		disk.Close()
		return err
	}
	require.NoError(t, killAt(10000))
	writes := strings.Count(f.ReadFile(dir+"/writes"), "write(")
	t.Logf("luksFormat writes %d times", writes)
	// Most writes fill the key slot area, and are equivalent. The last ones complete the header.
	for _, write := range []int{writes / 2, writes - 3, writes - 2, writes - 1, writes} {
		require.Error(t, killAt(write), "write %d", write)
		t.Logf("recovered from a kill at write %d", write)
	}
}

func TestGuestPowerCutBeforeMkfs(t *testing.T) {
	disk := guest.Plug(t, guest.Virtio{Serial: "luks"}, diskSize)
	f := nodefixture.New(t, rigs.Kernel(t), luks.Encrypted{})
	volume := newVolumeOn(&contract.Disk{Path: disk.Path()}, "cut")
	if boot, crashPoints := guest.Boot(t), []string{"open", "mkfs"}; boot <= len(crashPoints) {
		require.True(t, f.KillStage(volume, matchCommand(crashPoints[boot-1])))
		guest.PowerCut(t)
	}
	file := f.WriteFile(f.Stage(volume)+"/file", "text")
	require.Equal(t, "text", f.ReadFile(file))
	f.Unstage(volume)
}

func TestGuestKillAtEachStep(t *testing.T) {
	f := newGuestFixture(t)
	killFirstStageAtEachStep(t, f)
	f.KillAtEachStep(f.volume, func() { require.Empty(t, f.listHolders(t)) })
}
