package luks_test

import (
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/attach/luks"
)

func TestRandomDataRequiresNoiseOption(t *testing.T) {
	for _, block := range []bool{false, true} {
		f := newFakeFixture(t)
		ciphertext := make([]byte, diskSize)
		_, _ = rand.NewChaCha8([32]byte{2}).Read(ciphertext)
		f.FakeHost.Disk(f.disk.Path).Put(0, ciphertext)
		f.volume.Block = block
		f.requireUnchanged(t, func() {
			err := f.TryStage(f.volume, time.Minute)
			require.ErrorIs(t, err, attach.ErrOccupied)
			require.ErrorContains(t, err, ".Noise")
		})
		f.volume.Format.Noise = true
		f.Stage(f.volume)
		f.Unstage(f.volume)
	}
}

func TestLabelSelectsZeroedRanges(t *testing.T) {
	const betweenSamples = 1<<20 + 64<<10
	f := newFakeFixture(t)
	block := f.volume
	block.Block = true
	f.Stage(block)
	f.WriteBlock("/dev/"+f.listHolders(t)[0], betweenSamples, randomBlock())
	f.Unstage(block)
	f.requireRefused(t, attach.ErrOccupied)

	label := "--subsystem=blockdock zeroed " + strconv.FormatInt(diskSize-luks.HeaderSize, 10)
	_, err := f.Backend.Run(t.Context(), blockdock.Command{Name: "cryptsetup", Args: []string{"config", label, f.disk.Path}})
	require.NoError(t, err)
	f.populateVolume(t)()
}
