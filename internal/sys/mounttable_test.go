package sys_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/sys"
)

func TestHolder(t *testing.T) {
	table := []blockdock.MountEntry{
		{ID: 2, Parent: 1, Target: "/"},
		{ID: 3, Parent: 2, Target: "/var/lib"},
		{ID: 4, Parent: 2, Target: "/var"}, // Overmounts 3.
		{ID: 6, Parent: 5, Target: "/run"}, // Stacked on 5.
		{ID: 5, Parent: 2, Target: "/run"},
		{ID: 7, Parent: 6, Target: "/run/lock"},
	}
	for name, expected := range map[string]int{"/": 2, "/variable": 2, "/var/lib/kubelet": 4, "/run": 6, "/run/lock/lvm": 7} {
		top, found := sys.Holder(table, name)
		assert.True(t, found, name)
		assert.Equal(t, expected, top.ID, name)
	}
	_, found := sys.Holder(table[3:], "/etc")
	assert.False(t, found, "a chroot's table may lack its root")
}
