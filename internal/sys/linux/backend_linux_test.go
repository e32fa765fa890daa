package linux_test

import (
	"context"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/sys/linux"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// A seccomp filter cannot hide the statx fields of Linux 5.8, so this test calls the fallbacks directly.
func TestMountPointDetectionWithoutStatx(t *testing.T) {
	dir := testenv.NewTmpfsDir(t)
	bound, plain := testenv.Mkdir(t, dir, "bound"), testenv.Mkdir(t, dir, "plain")
	require.NoError(t, unix.Mount(plain, bound, "", unix.MS_BIND, ""))
	require.NoError(t, os.Symlink("bound", dir+"/link"))
	for path, expected := range map[string]bool{"/": true, dir: true, bound: true, dir + "/link": true, bound + "/.": true, plain: false} {
		mountStat, err := linux.StatMountFromProc(path, sys.MountStat{Type: fs.ModeDir})
		require.NoError(t, err)
		require.Equal(t, expected, mountStat.Mounted, path)
	}
	directory, err := os.Open(dir)
	require.NoError(t, err)
	defer directory.Close()
	for name, expected := range map[string]bool{"bound": true, "plain": false, "link": false} {
		mounted, err := linux.IsMountRoot(int(directory.Fd()), name, new(unix.Statx_t))
		require.NoError(t, err)
		require.Equal(t, expected, mounted, name)
	}
}

func newShellCommand(script string) blockdock.Command {
	return blockdock.Command{Name: "sh", Args: []string{"-c", script}}
}

func TestRunPassesStdinAndRedactsSecrets(t *testing.T) {
	t.Setenv("LC_ALL", "de_DE.UTF-8")
	cmd := newShellCommand(`read key; echo "$LC_ALL $EXTRA"; echo "bad key $key" >&2; exit 3 # hunter2`)
	cmd.Stdin, cmd.Env, cmd.Secrets = []byte("hunter2\n"), []string{"EXTRA=x"}, []string{"hunter2"}
	out, err := linux.BackendFor(nil).Run(t.Context(), cmd)
	var failure *blockdock.ToolError
	require.ErrorAs(t, err, &failure)
	require.Equal(t, "C x\n", string(out.Stdout))
	require.Equal(t, 3, failure.Status)
	require.Equal(t, "bad key <redacted>", failure.Message)
	require.NotContains(t, err.Error(), "hunter2")
}

func TestRunMissingProgramListsSearchPath(t *testing.T) {
	t.Setenv("PATH", "/opt/tools:relative")
	_, err := linux.BackendFor(nil).Run(t.Context(), blockdock.Command{Name: "no-such-tool"})
	require.ErrorIs(t, err, blockdock.ErrToolMissing)
	require.ErrorContains(t, err, "/opt/tools, /usr/local/sbin")
}

func TestRunKillsOnlyInterruptible(t *testing.T) {
	for _, interruptible := range []bool{false, true} {
		ctx, cancel := context.WithCancel(t.Context())
		cmd := newShellCommand("echo $$; sleep 1.5; echo finished")
		if interruptible {
			cmd = newShellCommand("echo $$; sleep 600")
		}
		var pid int
		cmd.Interruptible, cmd.OnOutput = interruptible, func(added []byte) {
			pid, _ = strconv.Atoi(strings.Fields(string(added))[0])
			cancel()
		}
		out, err := linux.BackendFor(nil).Run(ctx, cmd)
		if cancel(); interruptible {
			require.ErrorIs(t, err, context.Canceled)
			require.Eventually(t, func() bool { return syscall.Kill(pid, 0) != nil }, time.Minute, time.Millisecond)
		} else {
			require.NoError(t, err)
			require.Contains(t, string(out.Stdout), "finished")
		}
	}
}

func FuzzMountTable(f *testing.F) {
	f.Add([]byte("36 35 98:0 /a /b\\040c rw,noatime master:1 shared:2 - ext3  rw,errors=continue\n"))
	f.Add([]byte("1 1 0:1 / / rw - a\n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		table, err := linux.ParseMountTable(data)
		if err == nil {
			require.Len(t, table, len(strings.FieldsFunc(string(data), func(r rune) bool { return r == '\n' })), "a line was dropped")
		}
	})
}
