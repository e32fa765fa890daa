package mounttable_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/mounttable"
)

var table = []blockdock.MountEntry{
	{ID: 1, Parent: 1, Root: "/", Target: "/"},
	{ID: 2, Parent: 1, Root: "/", Target: "/data/volume"},
	{ID: 3, Parent: 2, Root: "/", Target: "/data/volume"},
	{ID: 4, Parent: 1, Root: "/data", Target: "/peer"},
	{ID: 5, Parent: 4, Root: "/", Target: "/peer/volume"},
	{ID: 6, Parent: 1, Root: "/", Target: "/covered/volume"},
	{ID: 7, Parent: 1, Root: "/", Target: "/covered"},
}

func TestFindTopMount(t *testing.T) {
	for target, expectedID := range map[string]int{"/": 1, "/data/volume": 3, "/data": 0, "/data/volume/file": 0, "/covered/volume": 0} {
		top, found := mounttable.FindTopMount(table, target)
		require.Equal(t, expectedID, top.ID, target)
		require.Equal(t, expectedID != 0, found, target)
	}
}

func TestPropagatedCopiesShareMountPoint(t *testing.T) {
	index := mounttable.NewIndex(table)
	require.Equal(t, index.MountPoint(index[2]), index.MountPoint(index[5]))
	require.NotEqual(t, index.MountPoint(index[2]), index.MountPoint(index[6]))
}
