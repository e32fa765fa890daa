package mount_test

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/blockdock/blockdock/internal/ondisk/blank"
	"github.com/blockdock/blockdock/internal/ondisk/superblock"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
	"github.com/blockdock/blockdock/mount"
)

// newSystemKillingMkfs returns a System whose real mkfs gets SIGKILL as it starts its nth call of one of syscalls.
func newSystemKillingMkfs(t *testing.T, fsType, syscalls string, n int) *mount.System {
	return newSystemWithStubTool(t, "mkfs."+fsType, fmt.Sprintf(
		`[ "$1" = -V ] && exec mkfs.%[1]s -V; exec strace -f -o /dev/null -e trace=%[2]s -e inject=%[2]s:signal=KILL:when=%[3]d mkfs.%[1]s "$@"`,
		fsType, syscalls, n))
}

func countMarkers(t *testing.T, image string) (found int) {
	file, err := os.Open(image)
	require.NoError(t, err)
	defer file.Close()
	info, err := file.Stat()
	require.NoError(t, err)
	for _, offset := range blank.Markers(info.Size()) {
		block := make([]byte, blank.BlockSize)
		_, err := file.ReadAt(block, offset)
		require.NoError(t, err)
		if _, isMarker := superblock.ParseMarker(block, offset); isMarker {
			found++
		}
	}
	return found
}

func TestResumeFormatOnAnotherNode(t *testing.T) {
	testenv.NeedRoot(t)
	verify := map[string][]string{"xfs": {"xfs_repair", "-n"}, "btrfs": {"btrfs", "check"}}
	for _, c := range []struct {
		fsType string
		size   int64
	}{{"ext2", 2 * mib}, {"ext3", 16 * mib}, {"ext4", 100 * mib}, {"ext4", 1024 * mib}, {"xfs", 320 * mib}, {"btrfs", 120 * mib}, {"btrfs", 1024 * mib}} {
		for _, syscalls := range []string{"pwrite64", "fsync"} {
			t.Run(fmt.Sprint(c.fsType, "/", c.size/mib, "MiB/", syscalls), func(t *testing.T) {
				finished := false
				for n := 1; !finished; n += 1 + n*2/3 {
					t.Run(fmt.Sprint(n), func(t *testing.T) {
						finished = true
						d := newDisk(t, c.size)
						err := newSystemKillingMkfs(t, c.fsType, syscalls, n).Format(t.Context(), d.device, c.fsType, mount.FormatOptions{})
						if err == nil {
							require.Greater(t, n, 1, "mkfs was never killed")
							return
						}
						require.ErrorIs(t, err, mount.ErrToolKilled)
						other, m := attachImage(t, testenv.CopyImage(t, d.image)), newSystem(t)
						other.mount(t, m, c.fsType)
						require.Zero(t, countMarkers(t, other.image))
						other.writeFile(t, "text")
						other.unmount(t, m)
						command := slices.Concat(verify[c.fsType], []string{other.device})
						if superblock.IsExt(c.fsType) {
							command = []string{"e2fsck", "-fn", other.device}
						}
						testenv.RunTool(t, command[0], command[1:]...)
						finished = false
					})
				}
			})
		}
	}
}

// A marker that survives mkfs was present at every point at which mkfs could have been killed.
func TestMkfsPreservesMarker(t *testing.T) {
	for _, fsType := range []string{"ext2", "ext3", "ext4", "xfs", "btrfs"} {
		for _, size := range []int64{1, 2, 6, 8, 10, 64, 128, 130, 260, 300, 20_000} {
			for _, blockSize := range []int{0, 4096} {
				if size*mib < mount.MinimumSize(fsType) || blockSize > 0 && (size < 8 || !superblock.IsExt(fsType)) {
					continue
				}
				t.Run(fmt.Sprint(fsType, "/", size, "MiB/", blockSize), func(t *testing.T) {
					d, markerCount := newDisk(t, size*mib), 0
					m := newInterceptedSystem("Run", func(do func() error) error {
						err := do()
						markerCount = countMarkers(t, d.image)
						return err
					})
					options := mount.FormatOptions{BlockSize: blockSize}
					if size > 1000 && superblock.IsExt(fsType) {
						options.Inodes = 1024 // Avoids writing large inode tables.
					}
					require.NoError(t, m.Format(t.Context(), d.device, fsType, options))
					require.Positive(t, markerCount)
					require.Zero(t, countMarkers(t, d.image))
				})
			}
		}
	}
}

// The other node may run another driver, which ignores markers.
func TestResumeFormatKeepsForeignData(t *testing.T) {
	testenv.NeedRoot(t)
	foreignFilesystem := func(t *testing.T, d disk) {
		testenv.RunTool(t, "mkfs.ext4", "-qF", "-E", "nodiscard", d.device)
		require.NoError(t, unix.Mount(d.device, d.target, "ext4", 0, ""))
		d.writeFile(t, "text")
		require.NoError(t, unix.Unmount(d.target, 0))
	}
	for name, use := range map[string]func(*testing.T, disk){
		"a filesystem that was then damaged": func(t *testing.T, d disk) {
			foreignFilesystem(t, d)
			testenv.WriteAt(t, d.device, 0, make([]byte, 4096))
		},
		"swap":               func(t *testing.T, d disk) { testenv.RunTool(t, "mkswap", "-q", d.device) },
		"raw data":           func(t *testing.T, d disk) { testenv.WriteAt(t, d.device, 0, []byte("a database")) },
		"raw encrypted data": func(t *testing.T, d disk) { testenv.WriteAt(t, d.device, 100*mib, generateNoise(8*mib)) },
		"a filesystem":       foreignFilesystem,
	} {
		t.Run(name, func(t *testing.T) {
			m, d := newSystem(t), newDisk(t, 512*mib)
			require.Error(t, newSystemKillingMkfs(t, "ext4", "pwrite64", 20).Format(t.Context(), d.device, "ext4", mount.FormatOptions{}))
			use(t, d)
			require.NotZero(t, countMarkers(t, d.image))
			if name == "a filesystem" {
				require.False(t, d.mount(t, m, "ext4").Formatted)
				require.Equal(t, "text", d.readFile(t))
				require.Zero(t, countMarkers(t, d.image))
				return
			}
			before := testenv.ComputeChecksum(t, d.image)
			_, err := m.MountDevice(t.Context(), d.buildFilesystem("ext4"))
			require.ErrorIs(t, err, mount.ErrOccupied)
			require.Equal(t, before, testenv.ComputeChecksum(t, d.image))
		})
	}
}

func TestResumeFormatWithNewTypeAndSize(t *testing.T) {
	d := newDisk(t, 320*mib)
	require.Error(t, newSystemKillingMkfs(t, "xfs", "pwrite64", 12).Format(t.Context(), d.device, "xfs", mount.FormatOptions{}))
	larger := testenv.CopyImage(t, d.image)
	require.NoError(t, os.Truncate(larger, 900*mib))
	require.True(t, attachImage(t, larger).mount(t, newSystem(t), "ext4").Formatted)
}

func TestFailedMkfsLeavesDiskBlank(t *testing.T) {
	m, d := newSystem(t), newDisk(t, 16*mib)
	for extra, message := range map[string]string{"-O nonsense": "nonsense", "-n": "succeeded, but"} {
		require.ErrorContains(t, m.Format(t.Context(), d.device, "ext4", mount.FormatOptions{Extra: []string{extra}}), message)
		contents, err := os.ReadFile(d.image)
		require.NoError(t, err)
		require.True(t, bytes.Equal(contents, make([]byte, 16*mib)))
	}
}

func TestMkfsBtrfsRetriesMountStatusError(t *testing.T) {
	m := newSystemWithStubTool(t, "mkfs.btrfs", fmt.Sprintf(`[ "$1" = -V ] || ! mkdir %s/tried || { echo "ERROR: cannot check mount status of $4" >&2; exit 1; }
		exec mkfs.btrfs "$@"`, testenv.NewTmpfsDir(t)))
	require.True(t, newDisk(t, 128*mib).mount(t, m, "btrfs").Formatted)
}

// barrier blocks the scripts that run its waitScript until release is called.
type barrier string

func newBarrier(t *testing.T) barrier {
	g := barrier(testenv.NewTmpfsDir(t))
	t.Cleanup(g.release)
	return g
}

func (g barrier) waitScript() string {
	return fmt.Sprintf(`touch %[1]s/arrived-$$; until [ -e %[1]s/open ] || [ ! -e %[1]s ]; do sleep 0.02; done; `, g)
}
func (g barrier) release() { _ = os.WriteFile(string(g)+"/open", nil, 0o600) }

func (g barrier) countWaiters() int {
	waiters, _ := filepath.Glob(string(g) + "/arrived-*")
	return len(waiters)
}

func (g barrier) waitForWaiters(t *testing.T, count int) {
	t.Helper()
	require.Eventually(t, func() bool { return g.countWaiters() >= count }, time.Minute, 5*time.Millisecond)
}

func TestCancelDoesNotKillMkfs(t *testing.T) {
	d, g := newDisk(t, 16*mib), newBarrier(t)
	m := newSystemWithStubTool(t, "mkfs.ext4", g.waitScript()+`exec mkfs.ext4 "$@"`)
	ctx, cancel := context.WithCancel(t.Context())
	failed := make(chan error)
	go func() { failed <- m.Format(ctx, d.device, "ext4", mount.FormatOptions{}) }()
	g.waitForWaiters(t, 1)
	cancel()
	err := <-failed
	require.ErrorIs(t, err, mount.ErrInProgress)
	require.ErrorContains(t, err, `"format"`)

	_, err = m.MountDevice(contextWithTimeout(t, 300*time.Millisecond), d.buildFilesystem("ext4"))
	require.ErrorIs(t, err, mount.ErrInProgress)
	g.release()
	require.False(t, d.mount(t, m, "ext4").Formatted)
	require.Equal(t, 1, g.countWaiters())
}

func TestMaxTools(t *testing.T) {
	g := newBarrier(t)
	m := mount.New(mount.Config{MaxTools: 2, Namespace: testenv.WithStubTool(t, testenv.Namespace(t), "mkfs.ext4", g.waitScript()+`exec mkfs.ext4 "$@"`)})
	var formats errgroup.Group
	for range 6 {
		d := newDisk(t, 4*mib)
		formats.Go(func() error { return m.Format(t.Context(), d.device, "ext4", mount.FormatOptions{}) })
	}
	g.waitForWaiters(t, 2)
	require.Never(t, func() bool { return g.countWaiters() > 2 }, 300*time.Millisecond, 20*time.Millisecond)

	clean := newDisk(t, 4*mib)
	testenv.RunTool(t, "mkfs.ext4", "-q", clean.device)
	clean.mount(t, m, "ext4")
	g.release()
	require.NoError(t, formats.Wait())
	require.Equal(t, 6, g.countWaiters())
}

func TestFormatAppliesOptions(t *testing.T) {
	m := newSystem(t)
	for _, c := range []struct {
		fsType, dump string
		options      mount.FormatOptions
		expected     []string
	}{
		{"ext4", "dumpe2fs -h", mount.FormatOptions{}, []string{`Reserved block count:\s+0\n`}},
		{
			"EXT4 ", "dumpe2fs -h",
			mount.FormatOptions{Label: "-E x; $(id)", BlockSize: 2048, InodeSize: 512, Inodes: 4000, ReservedPercent: 10, Extra: []string{" -E stride=4", "-e", "panic"}},
			[]string{`name:\s+-E x; \$\(id\)\n`, `Block size:\s+2048`, `Inode size:\s+512`, `Inode count:\s+40\d\d`, `Reserved block count:\s+16384`, `stride:\s+4`, `behavior:\s+Panic`},
		},
		{"ext3", "dumpe2fs -h", mount.FormatOptions{BytesPerInode: mib, Discard: true}, []string{`Inode count:\s+3[23]\d\n`}},
		{"xfs", "xfs_info", mount.FormatOptions{BlockSize: 2048, InodeSize: 1024, Extra: []string{"-m reflink=0"}}, []string{`bsize=2048`, `isize=1024`, `reflink=0`}},
		{"xfs", "xfs_info", mount.FormatOptions{OldestKernel: "4.18.0-553.el8"}, []string{`bigtime=0`, `inobtcount=0`}},
		{"xfs", "xfs_info", mount.FormatOptions{OldestKernel: "v5.4", Extra: []string{"-m", "bigtime=1"}}, []string{`bigtime=1`, `inobtcount=0`}},
		{"btrfs", "btrfs inspect-internal dump-super", mount.FormatOptions{Label: "a b", Extra: []string{"--nodesize=8192"}}, []string{`label\s+a b`, `nodesize\s+8192`}},
	} {
		d := newDisk(t, 320*mib)
		require.NoError(t, m.Format(t.Context(), d.device, c.fsType, c.options))
		dump := testenv.RunTool(t, "sh", "-c", c.dump+" "+d.device)
		for _, expected := range c.expected {
			assert.Regexp(t, expected, dump)
		}
	}
}

func TestValidateRejectsBadFormatOptions(t *testing.T) {
	for message, f := range map[string]mount.Filesystem{
		"no format option Inodes": {FSType: "xfs", Format: mount.FormatOptions{Inodes: 5}},
		"negative":                {Format: mount.FormatOptions{BlockSize: -1}},
		"at most 12 bytes":        {FSType: "xfs", Format: mount.FormatOptions{Label: "thirteen byte"}},
		"not a version":           {Format: mount.FormatOptions{OldestKernel: "old"}},
		`"/dev/sdz" is a path`:    {FSType: "btrfs", Format: mount.FormatOptions{Extra: []string{"-f /dev/sdz"}}},
		`"logdev=/dev/sdz" is a`:  {FSType: "xfs", Format: mount.FormatOptions{Extra: []string{"-l", "logdev=/dev/sdz"}}},
		`"sdz" is a path`:         {Format: mount.FormatOptions{Extra: []string{"sdz"}}},
		"more than 4096":          {Format: mount.FormatOptions{Extra: []string{"-L", strings.Repeat("x", 5000)}}},
		"does not exist":          {Check: 7},
	} {
		err := f.Validate()
		require.ErrorIs(t, err, mount.ErrInvalid, message)
		require.ErrorContains(t, err, message)
	}
}

func TestDamagedSuperblockIsNotModified(t *testing.T) {
	d, m := newDisk(t, 320*mib), mount.New(mount.Config{Namespace: testenv.Namespace(t)})
	d.mount(t, m, "ext4")
	d.writeFile(t, "user data")
	d.unmount(t, m)
	const hashSeedOffset = 1024 + 236
	testenv.WriteAt(t, d.device, hashSeedOffset, []byte("damage"))
	before := testenv.ComputeChecksum(t, d.image)

	_, err := m.MountDevice(t.Context(), d.buildFilesystem("ext4"))
	require.ErrorIs(t, err, mount.ErrCorrupt)
	require.ErrorContains(t, err, "wrong checksum")
	require.Equal(t, before, testenv.ComputeChecksum(t, d.image))

	testenv.RunTool(t, "sh", "-c", `e2fsck -fy "$0"; [ $? = 1 ]`, d.device)
	d.mount(t, m, "ext4")
	require.Equal(t, "user data", d.readFile(t))
	d.unmount(t, m)
}

func TestFsckExitStatusBits(t *testing.T) {
	d := newDisk(t, 16*mib)
	testenv.RunTool(t, "mkfs.ext4", "-q", d.device)
	f := d.buildFilesystem("ext4")
	f.Check = mount.CheckAlways
	for exitCommand, expected := range map[string]error{
		"exit 0": nil, "exit 1": nil, "exit 2": nil, "exit 3": nil,
		"exit 4": mount.ErrCorrupt, "exit 5": mount.ErrCorrupt, "exit 12": mount.ErrCorrupt,
		"exit 8": assert.AnError, "exit 9": assert.AnError, "exit 32": assert.AnError, "kill -9 $$": mount.ErrToolKilled,
	} {
		m := newSystemWithStubTool(t, "e2fsck", "echo 1 5 10 /dev/x; echo inode 12 is bad; "+exitCommand)
		_, err := m.MountDevice(t.Context(), f)
		if expected == nil {
			require.NoError(t, err, exitCommand)
			d.unmount(t, m)
			continue
		}
		var failure *mount.ToolError
		require.ErrorAs(t, err, &failure, exitCommand)
		require.Equal(t, "inode 12 is bad", failure.Message)
		if expected != assert.AnError { //nolint:errorlint // AnError means any kind.
			require.ErrorIs(t, err, expected, exitCommand)
		}
		require.Equal(t, mount.NotMounted, inspectState(t, m, d.target))
	}
}

func TestCheckIfNeededMatchesFsck(t *testing.T) {
	m := newSystem(t)
	for change, expectCheck := range map[string]bool{
		"true": false, "tune2fs -c 5 -C 4": false, "tune2fs -i 1d": false,
		"tune2fs -c 5 -C 5": true, "tune2fs -i 1d -T 20200101": true, "tune2fs -E force_fsck": true, "debugfs -w -R 'ssv state 0'": true,
	} {
		d := newDisk(t, 16*mib)
		testenv.RunTool(t, "sh", "-c", "mkfs.ext4 -q "+d.device+" && "+change+" "+d.device)
		report := testenv.RunTool(t, "sh", "-c", `e2fsck -p "$1"; true`, "sh", testenv.CopyImage(t, d.image))
		require.Equal(t, expectCheck, strings.Contains(report, "check forced"), report)
		require.Equal(t, expectCheck, d.mount(t, m, "").Checked, change)
	}
}

func TestCheckReportsProgress(t *testing.T) {
	d, g := newDisk(t, 16*mib), newBarrier(t)
	testenv.RunTool(t, "mkfs.ext4", "-q", d.device)
	var actual mount.Progress
	m := mount.New(mount.Config{
		Namespace: testenv.WithStubTool(t, testenv.Namespace(t), "e2fsck", "echo 1 1 2 /dev/x; echo 3 1 2 /dev/x; "+g.waitScript()),
		Progress:  func(p mount.Progress) { actual = p; go g.release() },
	})
	require.NoError(t, m.Check(t.Context(), d.device, mount.CheckAlways))
	require.Equal(t, mount.Progress{Work: "check", Subject: d.device, Done: 250, Total: 500}, actual)
}

// createCrashImage returns a snapshot of a mounted filesystem, with a log to replay and a file that is open and deleted.
func createCrashImage(t *testing.T, m *mount.System, fsType string) string {
	d := newDisk(t, 320*mib)
	d.mount(t, m, fsType)
	d.writeFile(t, "old")
	d.unmount(t, m)
	d.mount(t, m, fsType)
	orphan, err := os.Create(d.target + "/orphan")
	require.NoError(t, err)
	defer orphan.Close()
	require.NoError(t, os.Remove(orphan.Name()))
	// A freeze puts the orphan on the disk itself, and not only in the journal.
	testenv.RunTool(t, "sh", "-c", `fsfreeze -f "$1" && fsfreeze -u "$1" && echo new >"$1/late" && sync "$1/late"`, "sh", d.target)
	return testenv.CopyImage(t, d.image)
}

func TestMountDirtySnapshot(t *testing.T) {
	for _, fsType := range []string{"ext3", "ext4", "xfs", "btrfs"} {
		t.Run(fsType, func(t *testing.T) {
			m := newSystem(t)
			snapshot := createCrashImage(t, m, fsType)
			d, before := attachImage(t, snapshot), testenv.ComputeChecksum(t, snapshot)

			for range 2 {
				require.True(t, d.mount(t, m, fsType, "RO, noatime, norecovery").ReadOnly)
			}
			require.Equal(t, "old", d.readFile(t))
			require.ErrorIs(t, m.Remount(t.Context(), d.target, "rw"), mount.ErrReadOnly)
			d.unmount(t, m)
			require.Equal(t, before, testenv.ComputeChecksum(t, snapshot), "the read-only mount modified the image")

			readOnlyAttribute := attachImage(t, testenv.CopyImage(t, snapshot))
			readOnlyAttribute.device = testenv.AttachReadOnlyLoop(t, readOnlyAttribute.image)
			require.True(t, readOnlyAttribute.mount(t, m, fsType, "norecovery").ReadOnly)
			readOnlyAttribute.unmount(t, m)

			for _, access := range []string{"ro", "rw"} {
				d.unmount(t, m)
				d.mount(t, m, fsType, access)
				require.FileExists(t, d.target+"/late", access)
			}

			second := d
			second.target = testenv.Mkdir(t, testenv.NewTmpfsDir(t), "second")
			require.False(t, second.mount(t, m, fsType).Checked, "a mounted filesystem was checked")
		})
	}
}

func TestNewFilesystemCannotGrow(t *testing.T) {
	m := newSystem(t)
	for _, size := range []int64{384*mib + 512, 384*mib + 300<<10, 1024*mib + mib, 1024*mib + 5*mib + 1536} {
		for _, fsType := range []string{"ext3", "ext4", "xfs", "btrfs"} {
			d := newDisk(t, size)
			require.NoError(t, m.Format(t.Context(), d.device, fsType, mount.FormatOptions{}))
			require.False(t, d.mount(t, m, fsType).CanGrow, "%s on %d bytes", fsType, size)
			d.unmount(t, m)
		}
	}
}
