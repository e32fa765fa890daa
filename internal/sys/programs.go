package sys

import (
	"context"
	"slices"
	"strings"
	"syscall"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/errdefs"
)

// Programs runs the host's tools.
type Programs interface {
	// Run starts a program, with no shell and in the C locale, and waits for it. A program that is not found
	// gives blockdock.ErrToolMissing, and one that fails gives its Output and a *ToolError.
	Run(ctx context.Context, cmd blockdock.Command) (blockdock.Output, error)
	// LookPath returns the path of the program that Run would start.
	LookPath(name string) (string, error)
	// ToolBackend returns the Backend whose files the program name sees, which is the container's for a tool in
	// nsenter's OwnTools. isOwn reports that the program runs in the calling process's namespaces and environment.
	ToolBackend(name string) (backend Backend, isOwn bool, err error)
}

// maxMessageBytes keeps an error within what a gRPC status and a Kubernetes event can carry.
const maxMessageBytes = 2000

// NewToolError describes a failed run of cmd.
func NewToolError(cmd blockdock.Command, out blockdock.Output, status int, signal syscall.Signal) *blockdock.ToolError {
	message := strings.TrimSpace(string(out.Stderr))
	if cmd.OnOutput != nil || message == "" {
		message = strings.TrimSpace(string(out.Stdout) + "\n" + message)
	}
	message = errdefs.Redact(message, cmd.Secrets)
	if len(message) > maxMessageBytes {
		message = message[:maxMessageBytes/2] + " [...] " + message[len(message)-maxMessageBytes/2:]
	}
	return &blockdock.ToolError{
		Command: errdefs.Redact(strings.Join(slices.Concat([]string{cmd.Name}, cmd.Args), " "), cmd.Secrets),
		Message: strings.ToValidUTF8(message, "?"), Status: status, Signal: signal,
	}
}

// ToolLocator is a Namespace that decides where a program is found and run. Its Do calls AnswerDiscovery.
type ToolLocator interface {
	// PlaceTool returns the namespace to run name in (nil for the caller's own) and the directories to search there.
	PlaceTool(name string) (blockdock.Namespace, []string)
}

// HostToolPath returns the directories in which Debian, RHEL, Talos and NixOS keep their programs.
func HostToolPath() []string {
	return []string{
		"/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin",
		"/run/wrappers/bin", "/run/current-system/sw/bin",
	}
}

func newRunCall(cmd blockdock.Command) Call {
	return newMutatingCall("Run", slices.Concat([]string{cmd.Name}, cmd.Args)...)
}

func (m interceptedBackend) Run(ctx context.Context, cmd blockdock.Command) (blockdock.Output, error) {
	return interceptResult(m.interceptor, newRunCall(cmd), func() (blockdock.Output, error) { return m.inner.Run(ctx, cmd) })
}

func (m interceptedBackend) LookPath(name string) (string, error) {
	return interceptResult(m.interceptor, newReadCall("LookPath", name), func() (string, error) { return m.inner.LookPath(name) })
}

func (m interceptedBackend) ToolBackend(name string) (backend Backend, isOwn bool, err error) {
	err = m.interceptor(Call{Op: "ToolBackend", Args: []string{name}, UsesDescriptor: true}, func() (err error) {
		backend, isOwn, err = m.inner.ToolBackend(name)
		return err
	})
	if err != nil {
		return nil, false, err
	}
	return Intercept(backend, m.interceptor), isOwn, nil
}
