package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"runtime/debug"
	"slices"
	"strings"
)

type replyStatus string

const (
	statusSuccess replyStatus = "Success"
	statusFailure replyStatus = "Failure"
	// Kubelet caches this status per verb, so it must never be returned for a single volume.
	statusNotSupported replyStatus = "Not supported"
)

type reply struct {
	Status       replyStatus   `json:"status"`
	Message      string        `json:"message,omitempty"`
	VolumeName   string        `json:"volumeName,omitempty"`
	Capabilities *capabilities `json:"capabilities,omitempty"`
}

// capabilities has no omitempty, because kubelet treats most missing keys as true.
type capabilities struct {
	// Attach is false because attach would run in the controller manager, which cannot access this node's disks.
	Attach bool `json:"attach"`
	// FSGroup asks kubelet to set the files' group. The driver does that itself.
	FSGroup          bool `json:"fsGroup"`
	SELinuxRelabel   bool `json:"selinuxRelabel"`
	SupportsMetrics  bool `json:"supportsMetrics"`
	RequiresFSResize bool `json:"requiresFSResize"`
}

// handleCall executes one call, prints exactly one JSON object, and returns the exit status.
func (d driver) handleCall(ctx context.Context, args []string, out io.Writer) int {
	ctx, cancel := context.WithTimeout(ctx, d.timeout)
	defer cancel()
	r, err := d.dispatchCall(ctx, args)
	if err != nil {
		r = reply{Status: statusFailure, Message: err.Error()}
		d.log.Error("call failed", "error", err)
	}
	if err := json.NewEncoder(out).Encode(r); err != nil {
		return 1
	}
	// Kubelet logs the arguments of a call that exits with a nonzero status. It also detects a failure from the reply,
	// so a call with secrets exits with 0.
	hasSecrets := slices.ContainsFunc(args, func(arg string) bool { return strings.Contains(arg, "kubernetes.io/secret/") })
	if r.Status == statusSuccess || hasSecrets {
		return 0
	}
	return 1
}

func (d driver) dispatchCall(ctx context.Context, args []string) (r reply, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			d.log.Error("panic", "cause", cause, "stack", string(debug.Stack()))
			err = fmt.Errorf("driver panicked; see %s", logFile)
		}
	}()
	verb := ""
	if len(args) > 0 {
		verb, args = args[0], args[1:]
	}
	r.Status = statusSuccess
	switch {
	case verb == "init":
		r.Capabilities = &capabilities{SELinuxRelabel: true, SupportsMetrics: true, RequiresFSResize: true}
	case verb == "getvolumename" && len(args) == 1:
		var opts options
		opts, err = parseOptions(args[0])
		r.VolumeName = opts.id()
	case verb == "mount" && len(args) == 2:
		err = d.mount(ctx, args[0], args[1])
	case verb == "unmount" && len(args) == 1:
		err = d.unmount(ctx, args[0])
	case verb == "expandfs" && len(args) == 5:
		err = d.expand(ctx, args[0], args[2], args[3])
	case slices.Contains([]string{"", "getvolumename", "mount", "unmount", "expandfs"}, verb):
		err = errors.New("usage: install [PLUGIN_DIR] | init | getvolumename OPTIONS | mount DIR OPTIONS | unmount DIR | expandfs OPTIONS DEVICE DIR NEW_BYTES OLD_BYTES")
	default:
		r.Status = statusNotSupported
	}
	return r, err
}
