package blockdocktest

import (
	"fmt"
	"path"
	"reflect"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/sys"
)

// Fault selects the calls that [Host.Fail] or [Host.Hang] affects.
type Fault struct {
	// Op is the first word of a line of [Host.Calls], such as "mount" or "mkfs.ext4", or the name of another primitive,
	// such as "DiskRead", "DiskWrite", "OpenDisk", "Stat" or "AppendFile". The names of primitives are
	// case-insensitive. An empty Op matches every call that modifies the host. An unknown Op causes a panic that lists
	// the valid ones.
	Op string
	// Arg, if set, must be a substring of one of the call's paths or arguments.
	Arg string
	// Err is the error that the call returns. For Fail, the default is syscall.EIO, or exit status 1 for a program.
	Err error
	// After lets the call take effect before it fails or blocks, as when only its reply is lost.
	After bool
	// Skip is the number of matching calls that pass first, and Times is the number that are then affected. If Times is
	// zero, all later ones are.
	Skip, Times int
}

type faultRule struct {
	Fault
	matchCount int
	// released is nil for a rule of Fail. For a rule of Hang, closing it unblocks the calls.
	released chan struct{}
}

// Fail makes the calls that match fault fail, until stop is called.
func (h *Host) Fail(fault Fault) (stop func()) { return h.addRule(&faultRule{Fault: fault}) }

// Hang makes the calls that match fault block, until release is called. They then continue, and fail only if fault.Err
// is set. A program that blockdock may kill also stops blocking when it is killed.
func (h *Host) Hang(fault Fault) (release func()) {
	return h.addRule(&faultRule{Fault: fault, released: make(chan struct{})})
}

func (h *Host) addRule(r *faultRule) (remove func()) {
	panicOnError(h.validateOp(r.Op))
	h.mu.Lock()
	defer h.mu.Unlock()
	h.rules = append(h.rules, r)
	return sync.OnceFunc(func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.rules = removeItem(h.rules, r)
		if r.released != nil {
			close(r.released)
		}
	})
}

// validateOp rejects an op that no call can match, which would let a test pass for the wrong reason.
func (h *Host) validateOp(op string) error {
	known := []string{"", "DiskRead", "DiskWrite", "DiskZero", "DiskDiscard", "DiskSync", "WatchAdd"}
	for method := range reflect.TypeFor[sys.Backend]().Methods() {
		known = append(known, method.Name)
	}
	if _, err := h.model.findProgram(op); err == nil || slices.ContainsFunc(known, func(name string) bool { return strings.EqualFold(name, op) }) {
		return nil
	}
	return fmt.Errorf("invalid Fault.Op %q: expected an installed program or one of%s", op, strings.Join(known, " "))
}

func (r *faultRule) matches(call sys.Call) bool {
	opMatches := r.Op == "" && call.Mutating || strings.EqualFold(r.Op, call.Op) || call.Op == "Run" && r.Op == path.Base(call.Args[0])
	return opMatches && (r.Arg == "" || slices.ContainsFunc(call.Args, func(arg string) bool { return strings.Contains(arg, r.Arg) }))
}

func (r *faultRule) injectedError(call sys.Call) error {
	switch {
	case r.Err != nil || r.released != nil:
		return r.Err
	case call.Op == "Run":
		cmd := blockdock.Command{Name: call.Args[0]}
		return sys.NewToolError(cmd, blockdock.Output{Stderr: []byte(syscall.EIO.Error())}, 1, 0)
	}
	return syscall.EIO
}

// recordCall logs call, and returns the first rule that it triggers, or nil.
func (h *Host) recordCall(call sys.Call) (triggered *faultRule) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if call.Mutating {
		h.changeCount++
	}
	// The number of retries after EBUSY depends on timing, so the call is logged once.
	if last := len(h.calls) - 1; isLogged(call) && (!h.lastCallBusy || last < 0 || !reflect.DeepEqual(call, h.calls[last])) {
		h.calls, h.lastCallBusy = append(h.calls, call), false
	}
	for _, r := range h.rules {
		if !r.matches(call) {
			continue
		}
		r.matchCount++
		if triggered == nil && r.matchCount > r.Skip && (r.Times == 0 || r.matchCount <= r.Skip+r.Times) {
			triggered = r
		}
	}
	return triggered
}
