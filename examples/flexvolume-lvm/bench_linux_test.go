package main

import (
	"bytes"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/internal/integration/bench"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

var inProcess = driver{stateDir: stateDir, timeout: callTimeout, log: slog.New(slog.DiscardHandler)}

// stepFactory returns a benchmark step for one call, whose reply must contain expected.
type stepFactory func(step, expected string, args ...string) bench.Step

// benchmarkBothModes times a script through the program (flexvolume) and in this process (blockdock).
func benchmarkBothModes(b *testing.B, program string, script func(stepFactory) []bench.Step) {
	runMode := func(name string, invoke func(args []string) []byte) {
		bench.RunScript(b, name, script(func(step, expected string, args ...string) bench.Step {
			return bench.Timed(step, func() error {
				if output := invoke(args); !bytes.Contains(output, []byte(expected)) {
					return fmt.Errorf("unexpected reply %q", output)
				}
				return nil
			})
		}))
	}
	runMode("flexvolume", func(args []string) []byte {
		output, _ := exec.Command(program, args...).CombinedOutput()
		return output
	})
	runMode("blockdock", func(args []string) []byte {
		var output bytes.Buffer
		inProcess.handleCall(b.Context(), args, &output)
		return output.Bytes()
	})
}

// BenchmarkFlexVolume times the calls that need no device-mapper: "lookup" is a mount that fails once lvm reports that
// the volume does not exist, and "unmount" tears down a filesystem on a loop device.
func BenchmarkFlexVolume(b *testing.B) {
	program := filepath.Join(testenv.NewTmpfsDir(b), "lvm")
	build := exec.Command("go", "build", "-o", program, ".")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	output, err := build.CombinedOutput()
	require.NoError(b, err, "%s", output)
	for _, dir := range []string{filepath.Dir(logFile), filepath.Dir(stateDir), "/run"} {
		require.NoError(b, syscall.Mount("tmpfs", dir, "tmpfs", 0, ""))
		b.Cleanup(func() { require.NoError(b, syscall.Unmount(dir, 0)) })
	}
	createLoopGroup(b, "kube_vg")

	bench.ForEachFilesystem(b, func(b *testing.B, fsType string, size int64) {
		v := bench.NewVolume(b, testenv.NewTmpfsDir(b), fsType, size)
		benchmarkBothModes(b, program, func(call stepFactory) []bench.Step {
			return []bench.Step{
				call("init", "Success", "init"), call("getvolumename", "Success", "getvolumename", podOptions()),
				call("lookup", "cannot create it", "mount", v.Target, podOptions(readOnly)),
				bench.Untimed(func() error {
					return inProcess.withNode(func(node *attach.Node) error { return node.Mount(b.Context(), v.Spec(), v.Target) })
				}),
				call("unmount", "Success", "unmount", v.Target),
			}
		})
	})
}

// createLoopGroup creates a volume group on a loop device, without activation, because the kernel may lack
// device-mapper. A filter hides all other disks from lvm until the benchmark ends.
func createLoopGroup(b *testing.B, name string) {
	device, dir := testenv.NewLoop(b, 64*mib), testenv.NewTmpfsDir(b)
	config := fmt.Appendf(nil, "devices { global_filter = [\"a|^%s$|\", \"r|.*|\"] }\nglobal { activation = 0 }\n", device)
	require.NoError(b, os.WriteFile(filepath.Join(dir, "lvm.conf"), config, 0o600))
	b.Setenv("LVM_SYSTEM_DIR", dir)
	testenv.RunTool(b, "lvm", "vgcreate", name, device)
}
