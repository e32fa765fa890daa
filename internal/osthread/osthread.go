// Package osthread runs functions that change their OS thread irreversibly, such as by entering a namespace.
package osthread

import "runtime"

// Go runs fn on a dedicated OS thread, which exits when fn returns.
func Go(fn func()) {
	go func() {
		runtime.LockOSThread()
		if !isMainThread() {
			fn()
			return
		}
		// The main thread never exits, and /proc/self shows its namespaces. Keep it locked until another thread runs fn.
		moved := make(chan struct{})
		Go(func() {
			close(moved)
			fn()
		})
		<-moved
		runtime.UnlockOSThread()
	}()
}
