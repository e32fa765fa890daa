//go:build guest && full

package mount_test

import "testing"

// An older kernel has other errnos and messages.
func TestGuestPermanentMountFailures(t *testing.T) { TestPermanentMountFailures(t) }
