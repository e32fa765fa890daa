// Package fakelvm is the lvm program of a fake host. It accepts the command lines that package lvm builds, and rejects
// what lvm 2.03 would.
//
// Metadata is kept in memory, and a disk counts as a physical volume while it has that volume's label. Each volume has
// its own Store: data is copied from its extents on allocation, and back when they are freed. Each command is atomic.
package fakelvm

import (
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/blockdock/blockdock/blockdocktest"
	"github.com/blockdock/blockdock/internal/fake"
)

const (
	kib = int64(1) << 10
	mib = kib << 10

	statusUsage, statusFailed = 3, 5
)

// LVM is the state of one host's lvm.
type LVM struct {
	model fake.Model

	mu      sync.Mutex
	groups  map[string]*group
	devices []*device
	// revision counts the changes to metadata.
	revision uint32
	calls    []string
}

// On returns a host's lvm, and installs it on first use.
func On(host *blockdocktest.Host) *LVM {
	model := fake.ModelOf(host)
	return fake.Extension(model, "lvm", func() *LVM {
		l := &LVM{model: model, groups: map[string]*group{}}
		model.Install("lvm", l.run)
		model.OnLeakCheck(l.listLeaks)
		return l
	})
}

type handler func(*LVM, *command) error

var (
	readCommands = map[string]handler{
		"fullreport": (*LVM).fullReport, "pvs": (*LVM).listDevices, "vgs": (*LVM).listGroups, "lvs": (*LVM).listVolumes,
		"lvmconfig": (*LVM).printSetting, "lvmdiskscan": (*LVM).listDisks,
	}
	writeCommands = map[string]handler{
		"pvcreate": (*LVM).createDevices, "pvremove": (*LVM).removeDevices, "pvresize": (*LVM).resizeDevices, "pvchange": (*LVM).changeDevices,
		"vgcreate": (*LVM).createGroup, "vgremove": withGroup((*LVM).removeGroup), "vgextend": withGroup((*LVM).extendGroup),
		"vgreduce": withGroup((*LVM).reduceGroup), "vgchange": withGroup((*LVM).changeGroup),
		"lvcreate": (*LVM).createVolume, "lvrename": withGroup((*LVM).renameVolume), "lvextend": (*LVM).extendVolume,
		"lvchange": forEachVolume((*LVM).changeVolume), "lvremove": forEachVolume((*LVM).removeVolume),
		"lvconvert": forEachVolume((*LVM).splitSnapshot), "vgmknodes": forEachVolume((*LVM).makeNodes),
	}
)

func (l *LVM) run(p *blockdocktest.Process) int {
	c, err := parseCommand(p.Args, &p.Stdout)
	if err != nil {
		return p.Exit(statusUsage, "%v", err)
	}
	handle, changing := writeCommands[c.name]
	if !changing {
		handle = readCommands[c.name]
	}
	if handle == nil {
		return p.Exit(statusUsage, "The fake lvm has no command %s.", c.name)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.model.SaveFiles()
	l.scanDevices(c.listOption("devices"))
	l.invalidateOverflows()
	if changing {
		l.calls = append(l.calls, c.String())
	}
	if err := handle(l, c); err != nil {
		return p.Exit(statusFailed, "%v", err)
	}
	return 0
}

// withGroup adapts a handler whose first argument is a group.
func withGroup(handle func(*LVM, *command, *group) error) handler {
	return func(l *LVM, c *command) error {
		g, err := l.findGroup(c.argument(0))
		if err != nil {
			return err
		}
		return handle(l, c, g)
	}
}

// forEachVolume adapts a handler that runs for each volume argument, and continues after a failure.
func forEachVolume(handle func(*LVM, *command, *volume) error) handler {
	return func(l *LVM, c *command) (errs error) {
		for _, address := range c.arguments {
			v, err := l.findVolume(address)
			if err == nil {
				err = handle(l, c, v)
			}
			errs = errors.Join(errs, err)
		}
		return errs
	}
}

func (l *LVM) findGroup(name string) (*group, error) {
	if g := l.groups[name]; g != nil && g.isVisible() {
		return g, nil
	}
	return nil, newLVMError("Volume group %q not found", name)
}

func (l *LVM) findVolume(qualifiedName string) (*volume, error) {
	groupName, name, _ := strings.Cut(qualifiedName, "/")
	g, err := l.findGroup(groupName)
	if err != nil {
		return nil, err
	}
	return g.findVolume(name)
}

func (l *LVM) sortedGroups() []*group {
	return slices.SortedFunc(maps.Values(l.groups), func(a, b *group) int { return strings.Compare(a.name, b.name) })
}

// Calls returns the write commands since it was last called.
func (l *LVM) Calls() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	calls := l.calls
	l.calls = nil
	return calls
}

// SetPoolUse makes a pool, given as "group/name", report at least these percentages.
func (l *LVM) SetPoolUse(address string, data, metadata float64) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.scanDevices(nil)
	v, err := l.findVolume(address)
	if err != nil {
		return err
	}
	if v.kind != thinPool || min(data, metadata) < 0 || max(data, metadata) > 100 {
		return fmt.Errorf("%s is not a thin pool, or %v and %v are not both from 0 to 100", address, data, metadata)
	}
	v.minDataPercent, v.minMetadataPercent = data, metadata
	return nil
}

func (l *LVM) listLeaks() (leaks []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, g := range l.groups {
		for _, v := range g.volumes {
			if v.kind != thinPool {
				leaks = append(leaks, "logical volume "+v.qualifiedName())
			}
		}
	}
	return leaks
}

// newLVMError returns one of lvm's messages, which end in a period.
func newLVMError(format string, args ...any) error { return fmt.Errorf(format+".", args...) }

// uuid is 32 letters and digits.
type uuid string

func newUUID() uuid { return uuid((rand.Text() + rand.Text())[:32]) }

func (u uuid) String() string {
	return string(u[:6] + "-" + u[6:10] + "-" + u[10:14] + "-" + u[14:18] + "-" + u[18:22] + "-" + u[22:26] + "-" + u[26:])
}

func divideUp(n, unit int64) int64 { return (n + unit - 1) / unit }
