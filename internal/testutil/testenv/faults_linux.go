package testenv

import (
	"context"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/sys"
)

type stubbed struct {
	ns        blockdock.Namespace
	tool, dir string
}

func (s stubbed) Do(ctx context.Context, fn func() error) error {
	if s.ns == nil {
		return fn()
	}
	return s.ns.Do(ctx, fn)
}

func (s stubbed) PlaceTool(name string) (blockdock.Namespace, []string) {
	if name == s.tool {
		return s.ns, []string{s.dir}
	}
	return s.ns, sys.HostToolPath()
}

// WithStubTool returns ns with a shell script in place of one tool. The script gets the tool's arguments, and may run it.
func WithStubTool(t testing.TB, ns blockdock.Namespace, tool, script string) blockdock.Namespace {
	t.Helper()
	dir := NewTmpfsDir(t)
	script = "#!/bin/sh\nexport PATH=" + strings.Join(sys.HostToolPath(), ":") + "\n" + script
	// A child process writes the file: a concurrent fork could inherit our descriptor and cause ETXTBSY.
	RunTool(t, "sh", "-c", `printf '%s\n' "$1" >"$2" && chmod +x "$2"`, "sh", script, filepath.Join(dir, tool))
	return stubbed{ns, tool, dir}
}

// MountHungFUSE mounts a FUSE filesystem whose server never responds. abort closes the server's descriptor, after which
// every request fails instead of blocking.
func MountHungFUSE(t testing.TB, target string) (abort func()) {
	t.Helper()
	server, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC, 0)
	require.NoError(t, err)
	abort = sync.OnceFunc(func() { _ = unix.Close(server) })
	t.Cleanup(abort)
	require.NoError(t, unix.Mount("dead", target, "fuse", 0, fmt.Sprintf("fd=%d,rootmode=40000,user_id=0,group_id=0", server)))
	return abort
}

// AddMounts adds count bind mounts until the test ends, and returns their mount points.
func AddMounts(t testing.TB, count int) (targets []string) {
	t.Helper()
	dir := NewTmpfsDir(t)
	source := Mkdir(t, NewTmpfsDir(t), "source")
	for i := range count {
		targets = append(targets, Mkdir(t, dir, strconv.Itoa(i)))
		require.NoError(t, unix.Mount(source, targets[i], "", unix.MS_BIND, ""))
	}
	return targets
}
