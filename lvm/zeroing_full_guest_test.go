//go:build guest && full

package lvm_test

import "testing"

func TestGuestFullOnlineExtendOtherLayouts(t *testing.T) {
	t.Run("raid0", func(t *testing.T) { requireOnlineExtendShowsZeros(t, 2, 2, "--type", "raid0", "--stripes", "2") })
	t.Run("mirror", func(t *testing.T) {
		requireOnlineExtendShowsZeros(t, 2, 1, "--type", "mirror", "--mirrors", "1", "--mirrorlog", "core")
	})
	t.Run("raid1", func(t *testing.T) { requireOnlineExtendShowsZeros(t, 3, 1, "--type", "raid1") })
	t.Run("raid5", func(t *testing.T) { requireOnlineExtendShowsZeros(t, 4, 2, "--type", "raid5", "--stripes", "2") })
	t.Run("raid6", func(t *testing.T) { requireOnlineExtendShowsZeros(t, 5, 3, "--type", "raid6", "--stripes", "3") })
	t.Run("raid10", func(t *testing.T) { requireOnlineExtendShowsZeros(t, 4, 2, "--type", "raid10", "--stripes", "2") })
}
