package superblock_test

import (
	"encoding/hex"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/internal/ondisk/superblock"
)

// Disks hold this block, so every later release must read it.
const markerVersion1 = "626c6f636b646f636b20666f726d617420756e66696e69736865642076310a00000102030405060708090a0b0c0d0e0f00f07f0000000000" +
	"4a5f55d1aebbbdd747646cb0fbfef84f18658fd10a280e0434a0e36a0e529e42"

func TestParseMarkerVersion1(t *testing.T) {
	const offset = 8<<20 - 4096
	block := make([]byte, 4096)
	_, err := hex.Decode(block, []byte(markerVersion1))
	require.NoError(t, err)

	id, found := superblock.ParseMarker(block, offset)
	require.True(t, found)
	require.Equal(t, "00010203-0405-0607-0809-0a0b0c0d0e0f", id.String())

	_, found = superblock.ParseMarker(block, offset+4096)
	require.False(t, found)
	for i := range block {
		block[i] ^= 1
		_, found = superblock.ParseMarker(block, offset)
		require.False(t, found, "byte %d", i)
		block[i] ^= 1
	}
}
