package mount_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/blockdock/blockdock/internal/testutil/testenv"
	"github.com/blockdock/blockdock/mount"
)

func TestSetGroupSkipsAndReportsUnchangeableFiles(t *testing.T) {
	var log bytes.Buffer
	m, d := mount.New(mount.Config{Namespace: testenv.Namespace(t), Logger: slog.New(slog.NewTextHandler(&log, nil))}), newDisk(t, 8*mib)
	d.mount(t, m, "ext4")
	testenv.RunTool(t, "sh", "-ec", `cd "$1"; mkdir immutable; touch audit.log immutable/file plain; chattr +a audit.log; chattr +i immutable`, "sh", d.target)
	require.NoError(t, m.SetGroup(t.Context(), d.target, mount.Group{ID: 2000}))
	require.ElementsMatch(t, []string{"audit.log", "immutable"}, strings.Fields(testenv.RunTool(t, "find", d.target, "!", "-group", "2000", "-printf", `%P\n`)))
	require.Contains(t, log.String(), "count=2")
	require.Contains(t, log.String(), d.target+"/audit.log")

	testenv.RunTool(t, "chattr", "+a", d.target)
	require.NoError(t, m.SetGroup(t.Context(), d.target, mount.Group{ID: 3000}))
	require.Equal(t, "3000", testenv.RunTool(t, "stat", "-c", "%g", d.target+"/plain"))
	require.Contains(t, log.String(), "count=3")
}

func TestSetGroupSkipsReadOnlySubvolume(t *testing.T) {
	m, d := newSystem(t), newDisk(t, 128*mib)
	d.mount(t, m, "btrfs")
	d.writeFile(t, "data")
	testenv.RunTool(t, "btrfs", "subvolume", "snapshot", "-r", d.target, d.target+"/snapshot")
	require.NoError(t, m.SetGroup(t.Context(), d.target, mount.Group{ID: 2000}))
	require.Equal(t, "2000", testenv.RunTool(t, "stat", "-c", "%g", d.target+"/file"))
	require.NoError(t, m.Remount(t.Context(), d.target, "bind,ro"))
	require.ErrorIs(t, m.SetGroup(t.Context(), d.target, mount.Group{ID: 2000, Always: true}), mount.ErrReadOnly)
}

// createDeepTree gives each level a file, an empty directory and the next level.
func createDeepTree(t *testing.T, root, name string, depth int) {
	dir, err := unix.Open(root, unix.O_PATH|unix.O_CLOEXEC, 0)
	require.NoError(t, err)
	for range depth {
		require.NoError(t, errors.Join(unix.Mknodat(dir, "file", unix.S_IFREG|0o600, 0), unix.Mkdirat(dir, "empty", 0o700), unix.Mkdirat(dir, name, 0o700)))
		child, err := unix.Openat(dir, name, unix.O_PATH|unix.O_CLOEXEC, 0)
		require.NoError(t, errors.Join(err, unix.Close(dir)))
		dir = child
	}
	require.NoError(t, unix.Close(dir))
}

func TestSetGroupOnDeepTreeBoundsMemoryAndDescriptors(t *testing.T) {
	m, root := newSystem(t), testenv.NewTmpfsDir(t)
	createDeepTree(t, root, strings.Repeat("n", 255), 2500)
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1)) // With idle workers, each level would pass its descriptor on.
	var limit unix.Rlimit
	require.NoError(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &limit))
	require.NoError(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 512, Max: limit.Max}))
	defer func() { require.NoError(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &limit)) }()
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	require.NoError(t, m.SetGroup(t.Context(), root, mount.Group{ID: 2000}))
	runtime.ReadMemStats(&after)
	require.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(16*mib))
	require.Empty(t, testenv.RunTool(t, "find", root, "(", "!", "-group", "2000", "-o", "!", "-perm", "-660", ")", "-printf", "%d "))
}

func TestSetGroupStaysInTreeWhenDeepDirectoryMoves(t *testing.T) {
	dir := testenv.NewTmpfsDir(t)
	parent := testenv.Mkdir(t, dir, "root", strings.Repeat("d/", 20))
	outside := testenv.Mkdir(t, dir, "outside")
	// Whichever directory is first moves out during its scan, and has siblings with these names there.
	for _, name := range []string{"a", "b"} {
		testenv.Mkdir(t, outside, name)
		child := testenv.Mkdir(t, parent, name)
		for i := range 10_000 {
			require.NoError(t, unix.Mknod(fmt.Sprint(child, "/", i), unix.S_IFREG|0o600, 0))
		}
	}
	moveErr := os.ErrNotExist
	m := mount.New(mount.Config{Namespace: testenv.Namespace(t), Progress: func(mount.Progress) {
		for _, name := range []string{"a", "b"} {
			var st unix.Stat_t
			if moveErr != nil && unix.Stat(parent+"/"+name, &st) == nil && st.Gid == 2000 {
				moveErr = os.Rename(parent+"/"+name, outside+"/moved")
			}
		}
	}})
	require.NoError(t, m.SetGroup(t.Context(), dir+"/root", mount.Group{ID: 2000}))
	require.NoError(t, moveErr)
	require.Empty(t, testenv.RunTool(t, "find", dir+"/root", "!", "-group", "2000"))
	require.Equal(t, "0\n0", testenv.RunTool(t, "stat", "-c", "%g", outside+"/a", outside+"/b"))
}

func createFileTree(t testing.TB, root string, dirs, filesEach int) {
	for i := range dirs {
		dir := testenv.Mkdir(t, root, fmt.Sprint(i%10), fmt.Sprint(i))
		for j := range filesEach {
			require.NoError(t, unix.Mknod(fmt.Sprint(dir, "/", j), unix.S_IFREG|0o600, 0))
		}
	}
}

func describeTree(t *testing.T, root string, describe func(*syscall.Stat_t) string) map[string]string {
	described := map[string]string{}
	require.NoError(t, filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		var st syscall.Stat_t
		require.NoError(t, syscall.Lstat(path, &st))
		described[strings.TrimPrefix(path, root)] = describe(&st)
		return err
	}))
	return described
}

func formatGroupAndMode(st *syscall.Stat_t) string {
	return fmt.Sprintf("%d %o", st.Gid, st.Mode&0o7777)
}

func TestSetGroupSkipsSymlinkTargetsAndSubmounts(t *testing.T) {
	m, root, outside := newSystem(t), testenv.NewTmpfsDir(t), testenv.NewTmpfsDir(t)
	testenv.RunTool(t, "sh", "-ec", `umask 077; touch "$2/secret"; cd "$1"; mkdir directory other same; touch directory/file setid bound; chmod 6700 setid
		mkfifo fifo; ln -s "$2" to-directory; ln -s "$2/secret" to-file
		mount --bind "$2" other; mount --bind "$2/secret" bound; mkdir -p "$2/sub"; touch same/hidden; mount --bind same same`, "sh", root, outside)
	before := describeTree(t, outside, formatGroupAndMode)
	require.NoError(t, m.SetGroup(t.Context(), root, mount.Group{ID: 2000}))
	require.Equal(t, before, describeTree(t, outside, formatGroupAndMode))
	require.Equal(t, map[string]string{
		"": "2000 2775", "/directory": "2000 2770", "/directory/file": "2000 660", "/setid": "2000 6760", "/fifo": "2000 660",
		"/to-directory": "2000 777", "/to-file": "2000 777",
		"/other": "0 755", "/other/secret": "0 600", "/other/sub": "0 700", "/bound": "0 600", "/same": "0 700", "/same/hidden": "0 600",
	}, describeTree(t, root, formatGroupAndMode))
}

func TestSetGroupResumesAndSkipsUnchangedFiles(t *testing.T) {
	root := testenv.NewTmpfsDir(t)
	createFileTree(t, root, 30, 1000)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	canceling := mount.New(mount.Config{Namespace: testenv.Namespace(t), Progress: func(mount.Progress) { cancel() }})
	require.ErrorIs(t, canceling.SetGroup(ctx, root, mount.Group{ID: 2000}), context.Canceled)
	require.Equal(t, "0", testenv.RunTool(t, "stat", "-c", "%g", root))

	m := newSystem(t)
	require.NoError(t, m.SetGroup(t.Context(), root, mount.Group{ID: 2000}))
	require.Empty(t, testenv.RunTool(t, "find", root, "!", "-group", "2000", "-o", "!", "-perm", "-660"))

	changeTime := func(st *syscall.Stat_t) string { return fmt.Sprint(st.Ctim) }
	before := describeTree(t, root, changeTime)
	require.NoError(t, m.SetGroup(t.Context(), root, mount.Group{ID: 2000, Always: true}))
	require.True(t, assert.ObjectsAreEqual(before, describeTree(t, root, changeTime)), "SetGroup changed a file that already matched")
}

func TestSetGroupAlwaysFailsOnReadOnlyMount(t *testing.T) {
	m, root := newSystem(t), testenv.NewTmpfsDir(t)
	require.NoError(t, m.SetGroup(t.Context(), root, mount.Group{ID: 2000}))
	testenv.RunTool(t, "sh", "-ec", `touch "$1/file"; chgrp 0 "$1/file"; mount -o remount,ro "$1"`, "sh", root)
	require.ErrorIs(t, m.SetGroup(t.Context(), root, mount.Group{ID: 2000, Always: true}), mount.ErrReadOnly)
}
