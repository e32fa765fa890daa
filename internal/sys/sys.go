// Package sys lists the primitives through which blockdock reaches a host.
//
// internal/sys/linux implements them with system calls, and blockdocktest in memory. All logic is above this interface,
// so it runs on both. A primitive is like a system call: it may block forever, so callers run under internal/task, and
// its errors wrap a syscall.Errno.
package sys

import "github.com/blockdock/blockdock"

// Backend is one host, seen from one set of namespaces.
type Backend interface {
	Files
	Locks
	Programs
	Mounts
	Resizer
	Filesystems
	Disks
	Mapper
	Loops
	Watches
	Network
	Multipathd
	Keys
}

// Reentrant is a Namespace whose Do is nearly free when called from inside Do. A decorator is not Reentrant.
type Reentrant interface {
	blockdock.Namespace
	Reentrant()
}

// Provider is a Namespace that supplies its own Backend, as the fake host does. Its Do calls AnswerDiscovery.
type Provider interface {
	blockdock.Namespace
	Machine() Backend
}
