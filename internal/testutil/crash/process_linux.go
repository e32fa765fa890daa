package crash

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Options configures a child process.
type Options struct {
	// Env is the child's whole environment.
	Env []string
	// Cgroup starts the child in a new cgroup, as in a container. It needs a writable cgroup v2, so use it in a guest.
	Cgroup bool
}

// Process is the parent's handle on a child process.
type Process struct {
	t          testing.TB
	cmd        *exec.Cmd
	stdout     *bufio.Scanner
	stderrPath string
	cgroupDir  string
}

// Start re-executes the test binary, whose TestMain passes request to the function that it gives RunIfChild.
func Start(t testing.TB, request any, options Options) *Process {
	t.Helper()
	encoded, err := json.Marshal(request)
	require.NoError(t, err)
	// With a pipe, Wait would block for as long as an orphaned tool has it open.
	stderr, err := os.Create(filepath.Join(t.TempDir(), "stderr"))
	require.NoError(t, err)
	defer stderr.Close()
	p := &Process{t: t, cmd: exec.Command("/proc/self/exe"), stderrPath: stderr.Name()}
	p.cmd.Stderr = stderr
	// By default, the race detector sleeps for a second on exit.
	p.cmd.Env = append(slices.Clip(options.Env), requestVariable+"="+string(encoded), "GORACE=atexit_sleep_ms=0")
	if options.Cgroup {
		p.cgroupDir, err = os.MkdirTemp("/sys/fs/cgroup", "blockdock-crash-")
		require.NoError(t, err)
		cgroup, err := os.Open(p.cgroupDir)
		require.NoError(t, err)
		defer cgroup.Close()
		p.cmd.SysProcAttr = &syscall.SysProcAttr{UseCgroupFD: true, CgroupFD: int(cgroup.Fd())}
	}
	stdout, err := p.cmd.StdoutPipe()
	require.NoError(t, err)
	p.stdout = bufio.NewScanner(stdout)
	require.NoError(t, p.cmd.Start())
	return p
}

// PID returns the child's process ID.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Stderr returns what the child has written to its standard error.
func (p *Process) Stderr() string {
	p.t.Helper()
	output, err := os.ReadFile(p.stderrPath)
	require.NoError(p.t, err)
	return string(output)
}

// WaitReady returns when the child has called SignalReady.
func (p *Process) WaitReady() {
	p.t.Helper()
	require.True(p.t, p.stdout.Scan(), "the child exited before SignalReady: %s", p.Stderr())
}

// WaitForStep returns when a child that uses ReportSteps starts a step, counted from 1. Call it once.
func (p *Process) WaitForStep(step int) {
	p.t.Helper()
	for range 2*step - 1 {
		require.True(p.t, p.stdout.Scan(), "the child exited before step %d: %s", step, p.Stderr())
	}
}

// Step is one step that a child completed.
type Step struct {
	Name     string
	Duration time.Duration
}

// RecordSteps returns the steps of a child that uses ReportSteps, once it has exited successfully.
func (p *Process) RecordSteps() (steps []Step) {
	p.t.Helper()
	for p.stdout.Scan() {
		name, start := p.stdout.Text(), time.Now()
		p.stdout.Scan()
		steps = append(steps, Step{name, time.Since(start)})
	}
	require.False(p.t, p.Wait(), "the child was killed")
	return steps
}

// Kill sends SIGKILL to the child and, if withTools is set, to the tools that it runs.
func (p *Process) Kill(withTools bool) {
	p.t.Helper()
	if withTools && p.cgroupDir != "" {
		require.NoError(p.t, os.WriteFile(p.cgroupDir+"/cgroup.kill", []byte("1"), 0o600))
		return
	}
	killProcess(p.PID(), withTools)
}

// Wait reports whether SIGKILL ended the child, or made it fail by ending its tool first. Any other failure fails the test.
func (p *Process) Wait() (killed bool) {
	p.t.Helper()
	err := p.cmd.Wait()
	status, _ := p.cmd.ProcessState.Sys().(syscall.WaitStatus)
	if status.Signal() == syscall.SIGKILL || strings.Contains(p.Stderr(), "signal 9") {
		return true
	}
	require.NoError(p.t, err, p.Stderr())
	return false
}

// WaitForTools waits until the child's cgroup is empty, and removes it. It needs Options.Cgroup.
func (p *Process) WaitForTools() {
	p.t.Helper()
	require.Eventually(p.t, func() bool { return os.Remove(p.cgroupDir) == nil }, 2*time.Minute, 10*time.Millisecond, "a tool is still running")
}

func listChildren(pid int) (children []int) {
	files, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))
	for _, file := range files {
		contents, _ := os.ReadFile(file)
		for field := range strings.FieldsSeq(string(contents)) {
			if child, err := strconv.Atoi(field); err == nil {
				children = append(children, child)
			}
		}
	}
	return children
}

// killProcess ignores errors, since any of the processes may have exited already.
func killProcess(pid int, withChildren bool) {
	if withChildren {
		for _, child := range listChildren(pid) {
			_ = syscall.Kill(child, syscall.SIGKILL)
		}
	}
	_ = syscall.Kill(pid, syscall.SIGKILL)
}
