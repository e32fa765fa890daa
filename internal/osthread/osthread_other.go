//go:build !linux

package osthread

func isMainThread() bool { return false }
