package pvheader

import (
	"bytes"
	"errors"
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func parseImage(image []byte) (Headers, error) {
	return parse(int64(len(image)), true, func(offset, length int64) ([]byte, error) {
		return image[offset:min(offset+length, int64(len(image)))], nil
	})
}

// readRealImage returns the start of a device on which lvm2 2.03.16 made a group.
func readRealImage(t testing.TB) []byte {
	image, err := os.ReadFile("testdata/member")
	require.NoError(t, err)
	return image
}

func TestParseDetectsCorruption(t *testing.T) {
	image := readRealImage(t)
	expected, err := parseImage(image)
	require.NoError(t, err)
	assert.True(t, expected.Tracks)
	for _, start := range []int{sectorSize, blockSize} {
		for i := start; i < start+sectorSize; i++ {
			image[i] ^= 0x10
			_, err := parseImage(image)
			assert.Error(t, err, "byte %d", i)
			image[i] ^= 0x10
		}
	}
}

func TestEncodedRevisionsDiffer(t *testing.T) {
	var fingerprints [][]byte
	for revision := range uint32(3) {
		headers, err := parseImage(Encode("uuid", revision))
		require.NoError(t, err)
		assert.Equal(t, revision > 0, headers.Tracks)
		assert.NotContains(t, fingerprints, headers.Fingerprint)
		fingerprints = append(fingerprints, headers.Fingerprint)
	}
}

func TestRevision(t *testing.T) {
	for metadata, expected := range map[string]uint64{
		"vg0 {\nid = \"a-b\"\nseqno = 12\nformat": 12,
		"vg0 {\nid = \"a-b\"\nseqno = 12":         0,
		"vg0 {\nid = \"a-b\"\nother = 12\n":       0,
	} {
		image := Encode("uuid", 1)
		copy(image[blockSize+sectorSize:], metadata)
		headers, err := parseImage(image)
		require.NoError(t, err)
		assert.Equal(t, expected, headers.Revision, metadata)
	}
}

func TestReadErrorIsNotErrNoLabel(t *testing.T) {
	_, err := parseImage(make([]byte, headSize))
	require.ErrorIs(t, err, ErrNoLabel)
	_, err = parse(headSize, false, func(int64, int64) ([]byte, error) { return nil, syscall.EIO })
	require.ErrorIs(t, err, syscall.EIO)
	require.NotErrorIs(t, err, ErrNoLabel)
}

// FuzzHeaders repairs the checksums, or no mutation would get past them.
func FuzzHeaders(f *testing.F) {
	for _, image := range [][]byte{readRealImage(f), Encode("", 0), make([]byte, headSize)} {
		f.Add(image[sectorSize:2*sectorSize], image[blockSize:blockSize+sectorSize], uint16(0))
	}
	f.Fuzz(func(t *testing.T, label, area []byte, extraSize uint16) {
		image := make([]byte, headSize+int(extraSize))
		for _, offset := range []int{blockSize, (len(image) - sectorSize) / sectorSize * sectorSize} {
			copy(image[offset:][:sectorSize], area)
			le.PutUint32(image[offset:], computeChecksum(image[offset+4:offset+sectorSize]))
		}
		copy(image[sectorSize:][:sectorSize], label)
		le.PutUint32(image[sectorSize+16:], computeChecksum(image[sectorSize+20:2*sectorSize]))

		headers, err := parseImage(image)
		if err != nil {
			require.True(t, errors.Is(err, ErrNoLabel) || errors.Is(err, ErrDamaged), err)
			require.Zero(t, headers)
			return
		}
		require.True(t, bytes.Contains(headers.Fingerprint, image[sectorSize:2*sectorSize]))
		require.True(t, !headers.Tracks || bytes.Contains(headers.Fingerprint, []byte(areaMagic)))
	})
}
