package blockdock

import (
	"fmt"
	"syscall"
)

// Command describes one execution of a program.
type Command struct {
	// Name is looked up on the host's tool path, unless it is absolute.
	Name string
	Args []string
	// Env holds additional environment variables, as "NAME=value".
	Env []string
	// Stdin is the program's standard input. Pass secrets here, not in Args.
	Stdin []byte
	// Secrets are redacted from errors.
	Secrets []string
	// Interruptible makes context cancellation kill the program. Set it only where that cannot corrupt data. Otherwise
	// the program always runs to completion, and keeps the caller's locks even if the caller dies.
	Interruptible bool
	// OnOutput, if set, receives new standard output about once a second.
	OnOutput func(added []byte)
}

// Output is what a program printed.
type Output struct{ Stdout, Stderr []byte }

// ToolError reports a program that exited with a non-zero status or was terminated by a signal.
type ToolError struct {
	// Command is the command line, and Message the program's truncated output, both with secrets redacted.
	Command, Message string
	// Status is the exit status, or -1 after a signal.
	Status int
	Signal syscall.Signal
}

func (e *ToolError) Error() string {
	if e.Signal != 0 {
		return fmt.Sprintf("%s: ended by signal %d (%v); if the OOM killer sent the signal, raise the memory limit: %s", e.Command, e.Signal, e.Signal, e.Message)
	}
	return fmt.Sprintf("%s: exit status %d: %s", e.Command, e.Status, e.Message)
}

// Unwrap makes a killed program match [ErrToolKilled].
func (e *ToolError) Unwrap() error {
	if e.Signal != 0 {
		return ErrToolKilled
	}
	return nil
}
