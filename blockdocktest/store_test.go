package blockdocktest_test

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/blockdocktest"
)

func TestStoreMatchesSlice(t *testing.T) {
	const size = 5 * 4096
	rng, store, expected := rand.New(rand.NewPCG(1, 1)), new(blockdocktest.Store), make([]byte, size)
	for step := range 5000 {
		offset := rng.Int64N(size)
		length := rng.Int64N(size-offset+1) >> rng.IntN(8)
		switch part := expected[offset:][:length]; rng.IntN(3) {
		case 0:
			copy(part, bytes.Repeat([]byte{byte(step % 3)}, len(part)))
			store.Put(offset, part)
		case 1:
			clear(part)
			store.Zero(offset, length)
		default:
			require.True(t, bytes.Equal(append(bytes.Clone(part), 0), store.Copy(offset, length).Bytes(0, length+1)), "step %d", step)
		}
		require.True(t, bytes.Equal(expected, store.Bytes(0, size)), "step %d", step)
	}
	store.Zero(0, size)
	require.Zero(t, store.Allocated(0, size))
}
