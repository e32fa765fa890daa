//go:build guest

package testenv

import "testing"

// GuestHost returns the guest itself as a Sandbox, in which to start pods.
func GuestHost(t testing.TB) *Sandbox {
	t.Helper()
	host := &Sandbox{Proc: "/proc/1"}
	host.open(t)
	return host
}
