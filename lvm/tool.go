package lvm

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/task"
)

const (
	program = "lvm"
	// lockDir holds lvm's locks. This package's locks are there too, so that processes that share one set share both.
	lockDir = "/run/lock/lvm"
	// maxSerialDevices is the maximum number of devices for which asynchronous I/O is disabled.
	maxSerialDevices = 16
	// hostIPC is the /proc symlink target of the initial IPC namespace, whose inode number is fixed in the kernel.
	hostIPC = "ipc:[4026531839]"
	// statusUsage is lvm's exit status for a command line that it does not accept.
	statusUsage = 3
)

// tool runs lvm.
type tool struct {
	config  Config
	backend sys.Backend
	// inheritedSystemDir is $LVM_SYSTEM_DIR of this process.
	inheritedSystemDir string
	// env is set by detectEnvironment, with which every public call starts.
	env atomic.Pointer[environment]
	// lacksDevicesOption is set once lvm rejects --devices, which was added in 2.03.12.
	lacksDevicesOption atomic.Bool
}

// environment describes where lvm runs, which may be the driver's container although the backend is the host.
type environment struct {
	dir systemDir
	// outsideHostIPC is set if lvm cannot wait for udev: udev signals a semaphore in the host's IPC namespace.
	outsideHostIPC bool
}

func newTool(backend sys.Backend, config Config) *tool {
	return &tool{config: config, backend: backend, inheritedSystemDir: os.Getenv("LVM_SYSTEM_DIR")}
}

// detectEnvironment sets t.env on first use. It may block on the Namespace, so newTool does not call it.
func (t *tool) detectEnvironment() error {
	if t.env.Load() != nil {
		return nil
	}
	toolBackend, isOwn, err := t.backend.ToolBackend(program)
	if err != nil {
		return err
	}
	env := &environment{dir: systemDir{files: toolBackend, configuredPath: t.config.SystemDir, runDir: t.config.RunDir}}
	if isOwn {
		env.dir.configuredPath = cmp.Or(t.config.SystemDir, t.inheritedSystemDir)
		ipc, err := toolBackend.ReadLink("/proc/self/ns/ipc")
		env.outsideHostIPC = err == nil && ipc != hostIPC
	}
	env.dir.path = cmp.Or(env.dir.configuredPath, "/etc/lvm")
	t.env.Store(env)
	return nil
}

func (t *tool) dir() systemDir { return t.env.Load().dir }

// run runs c restricted to devices or, if that is empty, on all devices that the host's configuration allows.
func (t *tool) run(ctx context.Context, devices []string, c command) (blockdock.Output, error) {
	useDevicesOption := len(devices) > 0 && !t.lacksDevicesOption.Load()
	out, err := t.runOnce(ctx, devices, c, useDevicesOption)
	if cause, ok := errors.AsType[*ToolError](err); ok && useDevicesOption && cause.Status == statusUsage &&
		strings.Contains(cause.Message, "unrecognized option '--devices'") {
		t.lacksDevicesOption.Store(true)
		return t.runOnce(ctx, devices, c, false)
	}
	return out, err
}

func (t *tool) runOnce(ctx context.Context, devices []string, c command, useDevicesOption bool) (out blockdock.Output, err error) {
	args, settings := []string{c.args[0]}, c.settings
	if useDevicesOption {
		args = append(args, "--devices", strings.Join(devices, ","))
	} else if len(devices) > 0 {
		settings = slices.Concat(settings, []string{formatDeviceFilter("global_filter", devices)})
	}
	if !c.readOnly && !t.hasUdev() {
		settings = slices.Concat(settings, noUdevSettings)
	}
	if len(settings) > 0 {
		args = append(args, "--config", strings.Join(settings, " "))
	}
	args = append(args, c.args[1:]...)

	// lvm clears an 8 MiB cache at each start. Letting glibc use huge pages saves a seventh of the run.
	env := []string{"LVM_SUPPRESS_FD_WARNINGS=1", "GLIBC_TUNABLES=glibc.malloc.hugetlb=1"}
	if dir := t.systemDirFor(ctx, devices); dir != "" {
		env = append(env, "LVM_SYSTEM_DIR="+dir)
	}
	err = task.RunStep(ctx, c.args[0], func() (err error) {
		out, err = t.backend.Run(ctx, blockdock.Command{Name: program, Args: args, Env: env, Interruptible: c.readOnly})
		return err
	})
	if cause, ok := errors.AsType[*ToolError](err); ok && c.readOnly {
		cause.Command = program + " " + c.args[0] // The full command line would obscure the message.
	}
	t.config.Logger.DebugContext(ctx, "ran lvm", "args", args, "stderr", string(out.Stderr), "error", err)
	return out, err
}

// hasUdev reports whether udev is available to create device nodes. lvm does not check this.
func (t *tool) hasUdev() bool {
	if t.config.NoUdev || t.env.Load().outsideHostIPC {
		return false
	}
	_, err := t.dir().files.Stat("/run/udev/control")
	return !sys.IsAbsent(err)
}

// systemDirFor returns the value for LVM_SYSTEM_DIR, or "" for lvm's default.
func (t *tool) systemDirFor(ctx context.Context, devices []string) string {
	if t.config.AsyncIO || len(devices) == 0 || len(devices) > maxSerialDevices {
		return t.dir().configuredPath
	}
	mirror, err := t.dir().ensureMirror()
	if err != nil {
		t.config.Logger.DebugContext(ctx, "cannot mirror the lvm configuration; asynchronous I/O stays enabled", "error", err)
		return t.dir().configuredPath
	}
	return mirror
}

// readSetting returns the host's value of a readSetting in a section of lvm.conf.
func (t *tool) readSetting(ctx context.Context, section, key string) (string, error) {
	out, err := t.run(ctx, nil, reportSetting(section+"/"+key))
	if err != nil {
		return "", err
	}
	return parseSetting(out.Stdout, key)
}
