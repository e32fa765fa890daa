package superblock_test

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/internal/ondisk/superblock"
)

func TestRandomSectorsAreNoise(t *testing.T) {
	rng, sector := rand.NewChaCha8([32]byte{}), make([]byte, 512)
	for i := range 100_000 {
		_, _ = rng.Read(sector)
		if !superblock.IsNoise(sector) {
			t.Fatalf("random sector %d is not noise: %x", i, sector)
		}
	}
}

func TestStructuredDataIsNotNoise(t *testing.T) {
	generate := func(getByte func(index int) int) []byte {
		sector := make([]byte, 512)
		for i := range sector {
			sector[i] = byte(getByte(i))
		}
		return sector
	}
	rng := rand.New(rand.NewPCG(1, 0))
	first, second := rng.Perm(256), rng.Perm(256)
	var words, quadwords []byte
	for i := range uint32(128) {
		words = binary.LittleEndian.AppendUint32(words, i*2654435761)
		quadwords = binary.BigEndian.AppendUint64(quadwords, uint64(i)*0x9e3779b97f4a7c15)
	}
	for name, sector := range map[string][]byte{
		"descending":           generate(func(i int) int { return -i }),
		"ascending in steps":   generate(func(i int) int { return 7 * i }),
		"a cycle of 251":       generate(func(i int) int { return i % 251 }),
		"a cycle of 200":       generate(func(i int) int { return i % 200 }),
		"a triangle":           generate(func(i int) int { return min(i, 400-i%400) }),
		"two permutations":     generate(func(i int) int { return append(first, second...)[i] }),
		"a 32-bit progression": words,
		"a 64-bit progression": quadwords[:512],
		"7-bit random bytes":   generate(func(int) int { return rng.IntN(128) }),
		"text":                 bytes.Repeat([]byte("a row of a table"), 32),
	} {
		require.False(t, superblock.IsNoise(sector), name)
	}
}
