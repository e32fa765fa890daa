// Package preflight checks at startup whether a driver can attach and mount volumes, and reports a remedy for each failure.
//
//	report := preflight.Run(ctx, preflight.Config{Namespace: ns})
//	if err := report.Err(); err != nil {
//		log.Fatal(err)
//	}
//
// It detects misconfigurations that otherwise surface late or never: a mount that stays in the driver's container while
// the pod writes to a plain directory, a /dev that never shows a new disk, and records that are deleted with the pod. It
// is read-only.
package preflight

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/sys/linux"
	"github.com/blockdock/blockdock/internal/task"
	"github.com/blockdock/blockdock/internal/validate"
)

// ErrFailed is what [Report.Err] matches.
var ErrFailed error = errdefs.NewKind(blockdock.CodeFailedPrecondition, "preflight failed")

// Config lists the driver's requirements. The zero value checks for ext4 in the caller's own namespaces. An element of a
// list may hold several names, as in "ext4,xfs".
type Config struct {
	// Namespace and StateDir are what the driver gives attach.Config.
	Namespace attach.Namespace
	StateDir  string
	// KubeletDir is kubelet's --root-dir. Empty means auto-detect.
	KubeletDir string
	// FSTypes lists the filesystems that volumes may have. The default is ext4.
	FSTypes []string
	// Tools lists additional programs, such as "lvm" or "iscsiadm".
	Tools []string
	// Modules lists kernel modules, such as "dm_thin_pool" or "nvme_tcp".
	Modules []string
	// Timeout bounds the run if its context has no deadline. The default is ten seconds.
	Timeout time.Duration
}

// Status is the outcome of a check.
type Status string

// The outcomes.
const (
	Pass Status = "pass"
	// Warn means that one feature will not work, or that the check was inconclusive.
	Warn Status = "warn"
	Fail Status = "fail"
)

// Check is one finding.
type Check struct {
	// Name is "privileges", "devices", "kubelet directory", "propagation", "records", "kernel", "loop devices" or
	// "inotify", or one of "tool", "filesystem" and "module" followed by a space and a name.
	Name   string `json:"name"`
	Status Status `json:"status"`
	Seen   string `json:"seen"`
	// Cure is the remedy. It is empty on a pass.
	Cure string `json:"cure,omitempty"`
}

// Report holds every finding, always in the same order.
type Report struct {
	// KubeletDir is kubelet's directory with symlinks resolved, or empty if it was not found.
	KubeletDir string  `json:"kubeletDir,omitempty"`
	Checks     []Check `json:"checks"`
}

// Err returns an error with one line for each check that failed, or nil if none did.
func (r Report) Err() error {
	var failures []error
	for _, check := range r.Checks {
		if check.Status == Fail {
			failures = append(failures, errdefs.Errorf(ErrFailed, "%s: %s; %s", check.Name, check.Seen, check.Cure))
		}
	}
	return errors.Join(failures...)
}

// Run runs all checks concurrently. A check that hangs fails when ctx ends, and the others still report.
func Run(ctx context.Context, config Config) Report {
	c := checker{backend: linux.BackendFor(config.Namespace)}
	c.mountTable = sync.OnceValues(c.backend.MountTable)
	kubeletDir := sync.OnceValues(func() (string, Check) { return c.findKubeletDir(validate.Trim(config.KubeletDir)) })

	probes := []probe{
		{"privileges", c.checkPrivileges},
		{"devices", c.checkDevices},
		{"kubelet directory", func() Check { _, check := kubeletDir(); return check }},
		{"propagation", func() Check { dir, _ := kubeletDir(); return c.checkPropagation(dir) }},
		{"records", func() Check { return c.checkStateDir(cmp.Or(validate.Trim(config.StateDir), attach.DefaultStateDir)) }},
		{"kernel", c.checkKernel},
		{"loop devices", c.checkLoopControl},
		{"inotify", c.checkInotify},
	}
	probes = append(probes, c.buildRequirementProbes(config)...)

	report := Report{Checks: make([]Check, len(probes))}
	var running sync.WaitGroup
	for i, p := range probes {
		running.Go(func() { report.Checks[i] = p.run(ctx, cmp.Or(max(0, config.Timeout), 10*time.Second)) })
	}
	running.Wait()
	if slices.ContainsFunc(report.Checks, func(c Check) bool { return c.Name == "kubelet directory" && c.Status == Pass }) {
		report.KubeletDir, _ = kubeletDir()
	}
	return report
}

// checker holds the state that the checks share.
type checker struct {
	backend    sys.Backend
	mountTable func() ([]blockdock.MountEntry, error)
}

type probe struct {
	name  string
	check func() Check
}

func (p probe) run(ctx context.Context, timeout time.Duration) Check {
	check, err := task.Call(task.WithoutJob(ctx), timeout, "the check", func(context.Context) (Check, error) { return p.check(), nil })
	if err != nil {
		check = newFailure("look for an unresponsive network mount or disk, or raise Config.Timeout", "timed out: %v", err)
	}
	check.Name = p.name
	return check
}

// buildRequirementProbes returns the checks for the filesystems, modules and tools in config.
func (c checker) buildRequirementProbes(config Config) (probes []probe) {
	fsTypes, tools := splitNames(config.FSTypes, validate.Normalize), splitNames(config.Tools, validate.Trim)
	if len(fsTypes) == 0 {
		fsTypes = []string{"ext4"}
	}
	add := func(kind string, check func(string) Check, all ...string) {
		for _, name := range all {
			if !slices.ContainsFunc(probes, func(p probe) bool { return p.name == kind+" "+name }) {
				probes = append(probes, probe{kind + " " + name, func() Check { return check(name) }})
			}
		}
	}
	add("filesystem", c.checkFilesystem, fsTypes...)
	add("module", c.checkModule, splitNames(config.Modules, validate.Normalize)...)
	for _, fsType := range fsTypes {
		add("tool", c.checkTool, listFilesystemTools(fsType)...)
	}
	add("tool", c.checkTool, tools...)
	return probes
}

func splitNames(lists []string, clean func(string) string) []string {
	return strings.Fields(strings.ReplaceAll(clean(strings.Join(lists, ",")), ",", " "))
}

// findMount returns the mount that contains a path, which need not exist, and that path with symlinks resolved.
func (c checker) findMount(name string) (blockdock.MountEntry, string, error) {
	resolved, err := sys.Canonicalize(c.backend, name)
	if err != nil {
		return blockdock.MountEntry{}, "", err
	}
	table, err := c.mountTable()
	entry, found := sys.Holder(table, resolved)
	if err == nil && !found {
		err = fmt.Errorf("the mount table has no mount that contains %s", resolved)
	}
	return entry, resolved, err
}

func newPass(format string, args ...any) Check {
	return Check{Status: Pass, Seen: fmt.Sprintf(format, args...)}
}

func newWarning(remedy, format string, args ...any) Check {
	return Check{Status: Warn, Seen: fmt.Sprintf(format, args...), Cure: remedy}
}

func newFailure(remedy, format string, args ...any) Check {
	return Check{Status: Fail, Seen: fmt.Sprintf(format, args...), Cure: remedy}
}

func newReadFailure(err error) Check {
	return newFailure("run as root on Linux, with /proc and /sys mounted, and fix the reported error", "%v", err)
}
