package cloud_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/attach/cloud"
	"github.com/blockdock/blockdock/blockdocktest"
)

func TestAzureAttachRescansSlot(t *testing.T) {
	runOnFake(t, func(t *testing.T, fake *blockdocktest.Host, host attach.Host) {
		diskSpec := newHyperVSpec(azureController, 1)
		disk := fake.Plug(diskSpec)
		fake.SetAttribute(diskSpec.Parent+"/rescan", blockdocktest.Attribute{Write: func(string) error {
			disk.Resize(2 << 30)
			return nil
		}})
		attachment, err := cloud.Azure{LUN: "1"}.Attach(t.Context(), host, attach.Request{})
		require.NoError(t, err)
		require.EqualValues(t, 2<<30, attachment.Device.Size)
	})
}

func TestGCEIgnoresForeignSymlink(t *testing.T) {
	runOnFake(t, func(t *testing.T, fake *blockdocktest.Host, host attach.Host) {
		diskSpec := newNVMeSpec("Other Model", "1", "1")
		diskSpec.Links = []string{"/dev/disk/by-id/google-pvc-1"}
		fake.Plug(diskSpec)
		_, err := cloud.GCE{DeviceName: "pvc-1"}.Find(t.Context(), host, attach.Request{})
		require.ErrorIs(t, err, attach.ErrNotFound)
	})
}

func TestCallsSeparatesOperations(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls cloud.Calls[string]
		go calls.Do(t.Context(), "pvc-1", "attach", func(context.Context) (string, error) { //nolint:errcheck // It cannot fail.
			time.Sleep(time.Second)
			return "attached", nil
		})
		synctest.Wait()
		result, err := calls.Do(t.Context(), "pvc-1", "detach", func(context.Context) (string, error) { return "detached", nil })
		require.NoError(t, err)
		require.Equal(t, "detached", result)
	})
}
