package devwatchtest_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/devwatch"
	"github.com/blockdock/blockdock/devwatch/devwatchtest"
	"github.com/blockdock/blockdock/internal/testutil/rigs"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestContract(t *testing.T) { rigs.Each(t, devwatchtest.TestWatcher) }

func Example() {
	host := devwatchtest.NewHost()
	w, _ := devwatch.New(devwatch.Config{Namespace: host})
	defer w.Close()

	go host.Plug(devwatchtest.Virtio("vol-1", 1<<30))
	device, err := w.Wait(context.Background(), devwatch.Path("/dev/disk/by-id/virtio-vol-1"))
	fmt.Println(device.Path, device.Size, device.ID, err)
	// Output: /dev/vda 1073741824 serial:vol-1 <nil>
}

func newWatcher(t *testing.T, config devwatch.Config) *devwatch.Watcher {
	w, err := devwatch.New(config)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, w.Close()) })
	return w
}

func TestDiskSpecs(t *testing.T) {
	const volume = "0f4a2c9e-5b1d-4e7a-9c3f-8d6b2a1e0c45"
	host := devwatchtest.NewHost()
	w := newWatcher(t, devwatch.Config{Namespace: host})
	for node, kind := range map[string]struct {
		spec devwatchtest.DiskSpec
		name devwatch.Selector
	}{
		"/dev/vda":     {devwatchtest.Virtio(volume, 1<<30), devwatch.Serial(volume)},
		"/dev/sda":     {devwatchtest.SCSI("0x5000C500A1B2C3D4", 1<<30), devwatch.WWID("35000c500a1b2c3d4")},
		"/dev/nvme0n1": {devwatchtest.NVMe("Amazon Elastic Block Store", "vol0123", 1<<30), devwatch.Serial("vol0123")},
	} {
		disk := host.Plug(kind.spec)
		for _, selector := range []devwatch.Selector{kind.name, devwatch.Path(disk.Path()), devwatch.Path(kind.spec.Links[len(kind.spec.Links)-1])} {
			device, err := w.Find(t.Context(), selector)
			require.NoError(t, err)
			require.Equal(t, node, device.Path)
		}
		host.Plug(devwatchtest.DiskSpec{Over: disk, Partition: 2, Offset: 1 << 20})
		partition, err := w.Find(t.Context(), kind.name.Partition(2))
		require.NoError(t, err)
		require.EqualValues(t, 1<<30-1<<20, partition.Size)
	}
}

func TestStaticDevTimeoutOnFakeClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := devwatchtest.NewHost()
		container := host.Container()
		spec := devwatchtest.Virtio("vol-1", 1<<30)
		time.AfterFunc(time.Minute, func() { host.Plug(spec) })

		start := time.Now()
		_, err := newWatcher(t, devwatch.Config{Namespace: container}).Wait(t.Context(), devwatch.Path(spec.Links[0]))
		require.ErrorIs(t, err, devwatch.ErrNotFound)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.Equal(t, 2*time.Minute, time.Since(start))

		device, err := newWatcher(t, devwatch.Config{Namespace: container, Root: "/host/dev"}).Wait(t.Context(), devwatch.Path(spec.Links[0]))
		require.NoError(t, err)
		require.Equal(t, "/host/dev/vda", device.Path)
	})
}
