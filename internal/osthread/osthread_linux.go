package osthread

import "syscall"

func isMainThread() bool { return syscall.Gettid() == syscall.Getpid() }
