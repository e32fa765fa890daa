package task

import "runtime"

// growStack grows a new goroutine's stack to the size that a call needs, while there is nothing on it to copy.
// Incremental growth takes a fifth of a life cycle's CPU time.
//
//go:noinline
func growStack() {
	var padding [17 << 10]byte
	runtime.KeepAlive(&padding)
}
