package main

import (
	"bufio"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/moby/sys/mountinfo"
	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/internal/testutil/testenv"
)

const runMainEnv = "BLOCKDOCK_TEST_QUICKSTART"

func TestMain(m *testing.M) {
	if os.Getenv(runMainEnv) != "" {
		main()
		return
	}
	testenv.Main(m)
}

// runAndCheck runs the command, interrupts it after interruptAfter lines of output, and checks for leaks.
func runAndCheck(t *testing.T, interruptAfter int) (lines []string, err error) {
	dir := testenv.NewTmpfsDir(t)
	cmd := exec.Command("/proc/self/exe")
	cmd.Env = append(os.Environ(), runMainEnv+"=1", "TMPDIR="+dir, "GORACE=atexit_sleep_ms=0")
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	for scanner := bufio.NewScanner(stdout); scanner.Scan(); {
		if lines = append(lines, scanner.Text()); len(lines) == interruptAfter {
			require.NoError(t, cmd.Process.Signal(os.Interrupt))
		}
	}
	result := cmd.Wait()

	files, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.Empty(t, files)
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(dir))
	require.NoError(t, err)
	require.Len(t, mounts, 1, "only the test's own directory may be mounted")
	require.Empty(t, testenv.FindLoops(t, func(file string) bool { return strings.HasPrefix(file, dir+"/") }))
	return lines, result
}

func TestQuickstartOutput(t *testing.T) {
	lines, err := runAndCheck(t, -1)
	require.NoError(t, err)
	require.Regexp(t, `^stage \(formats it\) +[0-9.]+ ms$`, lines[1])
	require.Equal(t, `read back "hello from blockdock"`, lines[len(lines)-1])
}

func TestInterruptCleansUp(t *testing.T) {
	interrupted := 0
	for line := range 10 {
		if _, err := runAndCheck(t, line+1); err != nil {
			interrupted++
		}
	}
	require.Positive(t, interrupted)
}
