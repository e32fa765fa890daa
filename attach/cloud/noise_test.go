package cloud_test

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/attach/attachtest"
	"github.com/blockdock/blockdock/attach/cloud"
)

func TestRandomDataRequiresNoiseOption(t *testing.T) {
	ciphertext := make([]byte, 32<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(ciphertext)
	for source, diskSpec := range map[attach.Source]spec{
		cloud.EBS{VolumeID: ebsID}:       newNVMeSpec("Amazon Elastic Block Store", "vol0123456789abcdef0", "1"),
		cloud.Cinder{VolumeID: cinderID}: {Prefix: "vd", Serial: cinderID[:20]},
	} {
		t.Run(source.Kind(), func(t *testing.T) {
			node, fake := attachtest.New(t, attach.Config{Kinds: kinds})
			diskSpec.Size = int64(len(ciphertext))
			disk := fake.Plug(diskSpec)
			disk.Put(0, ciphertext)
			volume := attach.Volume{ID: "v", Source: source}
			err := node.Stage(t.Context(), volume, "/staging")
			require.ErrorIs(t, err, attach.ErrOccupied)
			require.ErrorContains(t, err, "Noise")
			require.True(t, bytes.Equal(ciphertext, disk.Bytes(0, diskSpec.Size)), "the disk has changed")

			volume.Format.Noise = true
			require.NoError(t, node.Stage(t.Context(), volume, "/staging"))
			require.NoError(t, node.Unstage(t.Context(), "v", "/staging"))
		})
	}
}
