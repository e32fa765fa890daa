package luks_test

import (
	"context"
	"crypto/sha256"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/attach/luks"
	"github.com/blockdock/blockdock/attach/luks/lukstest"
	"github.com/blockdock/blockdock/blockdocktest"
	"github.com/blockdock/blockdock/devwatch"
	"github.com/blockdock/blockdock/internal/ondisk/luksheader"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/testutil/contract"
	"github.com/blockdock/blockdock/mount"
)

// newRequest returns the Request that the Node would pass to a LUKS layer on the device at path.
func (f fixture) newRequest(t *testing.T, path string) attach.Request {
	lower, err := f.NewNode().Host().Devices().Find(t.Context(), devwatch.Path(path))
	require.NoError(t, err)
	return attach.Request{ID: f.volume.ID, Secrets: f.volume.Secrets, Lower: attach.Attachment{Device: lower}}
}

// stageWithHook stages the volume, and calls hook before the first backend call that matches.
func (f fixture) stageWithHook(t *testing.T, matches func(sys.Call) bool, hook func()) error {
	called := false
	err := f.NewInterceptedNode(func(call sys.Call, do func() error) error {
		if matches(call) && !called {
			called = true
			hook()
		}
		return do()
	}).Stage(t.Context(), f.volume, f.Staging(f.volume))
	require.True(t, called)
	return err
}

// interruptFormat leaves the disk as a kill at the end of luksFormat does: with a header and the marker.
func (f fixture) interruptFormat(t *testing.T) {
	formatted := false
	require.True(t, f.KillStage(f.volume, func(call sys.Call) bool {
		isFatal := formatted
		formatted = formatted || matchCommand("luksFormat")(call)
		return isFatal
	}))
	f.Unstage(f.volume)
}

func (f fixture) requireRefused(t *testing.T, kind error) {
	t.Helper()
	f.requireUnchanged(t, func() { require.ErrorIs(t, f.TryStage(f.volume, time.Minute), kind) })
}

// safetyTests run on both the fake and the real cryptsetup.
var safetyTests = map[string]func(*testing.T, fixture){
	"RefusesReusedNumber": func(t *testing.T, f fixture) {
		request := f.newRequest(t, f.disk.Path)
		request.Lower.Device.Sequence++
		f.requireUnchanged(t, func() {
			_, err := luks.Encrypted{}.Attach(t.Context(), f.NewNode().Host(), request)
			require.ErrorIs(t, err, attach.ErrNotFound)
		})
	},
	"RefusesStaleNode": func(t *testing.T, f fixture) {
		request := f.newRequest(t, f.NewDisk(diskSize).Path)
		request.Lower.Device.Path = f.disk.Path
		f.requireUnchanged(t, func() {
			_, err := luks.Encrypted{}.Attach(t.Context(), f.NewNode().Host(), request)
			require.ErrorIs(t, err, attach.ErrNotFound)
		})
	},
	"PreservesForeignMapping": func(t *testing.T, f fixture) {
		f.volume.Block = true
		f.Stage(f.volume)
		host, request := f.NewNode().Host(), f.newRequest(t, f.NewDisk(diskSize).Path)
		_, err := luks.Encrypted{}.Attach(t.Context(), host, request)
		require.ErrorIs(t, err, attach.ErrConflict)
		_, err = luks.Encrypted{}.Find(t.Context(), host, request)
		require.ErrorIs(t, err, attach.ErrNotFound)
		require.NoError(t, luks.Encrypted{}.Detach(t.Context(), host, request))
		require.Len(t, f.listHolders(t), 1)

		require.ErrorIs(t, f.TryStage(withKey(f.volume, "wrong"), time.Minute), attach.ErrRefused, "the key must be checked even if the volume is open")
		f.Unstage(f.volume)
	},
	"FlushErrorFailsUnstage": func(t *testing.T, f fixture) {
		f.volume.Block = true
		f.CheckFailedFlush(f.volume)
	},
	"RefusesClaimedOrReadOnlyDisk": func(t *testing.T, f fixture) {
		f.volume.NeverFormat = true
		f.requireRefused(t, mount.ErrNoFilesystem)
		readOnly := f.Attach(f.disk.Image, true)
		require.ErrorIs(t, f.TryStage(newVolumeOn(readOnly, "read-only"), time.Minute), mount.ErrNoFilesystem)
		f.volume.NeverFormat = false
		f.OpenExclusive(f.disk)
		f.requireRefused(t, attach.ErrBusy)
	},
}

func TestSafetyChecks(t *testing.T) { contract.Run(t, newFakeFixture, safetyTests) }

func TestOpenRefusesClaimedDisk(t *testing.T) {
	f := newFakeFixture(t)
	f.populateVolume(t)
	f.OpenExclusive(f.disk)
	f.requireRefused(t, attach.ErrBusy)
}

func TestRefusesOversizedKey(t *testing.T) {
	f := newFakeFixture(t)
	f.volume = withKey(f.volume, strings.Repeat("k", 1<<20+1))
	f.requireRefused(t, attach.ErrInvalid)
}

func TestProbesAgainUnderLock(t *testing.T) {
	f := newFakeFixture(t)
	var readOnce bool
	err := f.stageWithHook(t, func(call sys.Call) bool {
		readOnce = readOnce || call.Op == "DiskRead"
		return readOnce && call.Op == "OpenDisk"
	}, func() {
		f.FakeHost.Disk(f.disk.Path).Put(0, append(luksheader.Encode("of-another-node", ""), "{}"...))
	})
	require.ErrorIs(t, err, attach.ErrRefused)
	require.Contains(t, f.ReadBlock(f.disk.Path, 0), "of-another-node")
}

func TestMarkerDoesNotMaskForeignData(t *testing.T) {
	for name, write := range map[string]struct {
		offset int64
		data   string
	}{
		"data among the key slots":    {512 << 10, "a database's page"},
		"random bytes in the payload": {diskSize - 4096, randomBlock()},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFakeFixture(t)
			f.interruptFormat(t)
			f.FakeHost.Disk(f.disk.Path).Put(0, make([]byte, luksheader.Size))
			f.WriteBlock(f.disk.Path, write.offset, write.data)
			f.requireRefused(t, attach.ErrOccupied)
		})
	}
	t.Run("a header with another UUID", func(t *testing.T) {
		f := newFakeFixture(t)
		f.interruptFormat(t)
		f.WriteBlock(f.disk.Path, 0, string(luksheader.Encode("of-another-node", "")))
		f.WriteBlock(f.disk.Path, luksheader.Block, "{}")
		f.requireRefused(t, attach.ErrRefused)
	})
}

func TestPartialFormatKeepsMarker(t *testing.T) {
	f := newFakeFixture(t)
	err := f.NewInterceptedNode(func(call sys.Call, do func() error) error {
		if !matchCommand("luksFormat")(call) {
			return do()
		}
		f.WriteBlock(f.disk.Path, 2*luksheader.Size, randomBlock())
		return &attach.ToolError{Status: 1}
	}).Stage(t.Context(), f.volume, f.Staging(f.volume))
	require.Error(t, err)
	f.populateVolume(t)()
}

func TestSyncErrorStopsFormat(t *testing.T) {
	for device, forbidden := range map[string]string{"/dev/loop": "luksFormat", "/dev/dm-": "cryptsetup config"} {
		f := newFakeFixture(t)
		stop := f.FakeHost.Fail(blockdocktest.Fault{Op: "DiskSync", Arg: device, Times: 1})
		require.ErrorIs(t, f.TryStage(f.volume, time.Minute), syscall.EIO)
		require.NotContains(t, strings.Join(f.FakeHost.Calls(), "\n"), forbidden)
		stop()
		f.populateVolume(t)()
	}
}

func TestZeroingPreservesExternalWrites(t *testing.T) {
	f := newFakeFixture(t)
	f.volume.Block = true
	require.True(t, f.KillStage(f.volume, func(call sys.Call) bool { return call.Op == "DiskZero" }))
	mapping := "/dev/" + f.listHolders(t)[0]
	f.WriteBlock(mapping, 0, "a database's page")
	f.Stage(f.volume)
	require.Equal(t, "a database's page", f.ReadBlock("/dev/"+f.listHolders(t)[0], 0))
	f.Unstage(f.volume)
}

func TestReadOnlySkipsZeroing(t *testing.T) {
	f := newFakeFixture(t)
	require.True(t, f.KillStage(f.volume, matchCommand("open")))
	f.Unstage(f.volume)
	f.volume.Block, f.volume.Access = true, attach.SingleNodeReaderOnly
	f.requireUnchanged(t, func() {
		f.Stage(f.volume)
		f.Unstage(f.volume)
	})
}

func TestRawDataIsOccupiedAfterResize(t *testing.T) {
	f := newFakeFixture(t)
	block := f.volume
	block.Block = true
	f.Stage(block)
	f.WriteBlock("/dev/"+f.listHolders(t)[0], 0, randomBlock())
	f.Unstage(block)
	f.disk.Resize(2 * diskSize)
	require.ErrorIs(t, f.TryStage(f.volume, time.Minute), attach.ErrOccupied)
}

func TestUnlabeledHeaderIsOccupied(t *testing.T) {
	f := newFakeFixture(t)
	require.True(t, f.KillStage(f.volume, matchCommand("config")))
	f.WriteBlock("/dev/"+f.listHolders(t)[0], 0, randomBlock())
	f.Unstage(f.volume)
	_, err := f.Backend.Run(t.Context(), blockdock.Command{Name: "cryptsetup", Args: []string{"config", "--subsystem=", f.disk.Path}})
	require.NoError(t, err)
	f.requireRefused(t, attach.ErrOccupied)
}

func TestDiscardsDisabledByDefault(t *testing.T) {
	f := newFakeFixture(t)
	f.populateVolume(t)
	require.NotContains(t, strings.Join(f.FakeHost.Calls(), "\n"), "--allow-discards")
}

func TestAttachFailsWithoutMapping(t *testing.T) {
	f := newFakeFixture(t)
	err := f.NewInterceptedNode(func(call sys.Call, do func() error) error {
		if matchCommand("open")(call) {
			return nil
		}
		return do()
	}).Stage(t.Context(), f.volume, f.Staging(f.volume))
	require.ErrorContains(t, err, "no mapping")
}

func TestRemovesMappingWithoutTable(t *testing.T) {
	f := newFakeFixture(t)
	f.volume.Block = true
	require.True(t, f.KillStage(f.volume, matchCommand("config")))
	incomplete := f.FakeHost.Disk("/dev/" + f.listHolders(t)[0])
	incomplete.Resize(0)
	f.FakeHost.Install("dmsetup", func(p *blockdocktest.Process) int {
		if p.Args[0] != "remove" || incomplete.Remove() != nil {
			return 1
		}
		return 0
	})
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
	defer cancel()
	request := f.newRequest(t, f.disk.Path)
	attachment, err := luks.Encrypted{}.Attach(ctx, f.NewNode().Host(), request)
	require.NoError(t, err)
	require.EqualValues(t, diskSize-luks.HeaderSize, attachment.Device.Size)
	f.Unstage(f.volume)
}

func TestExpandDoesNotShrink(t *testing.T) {
	f := newFakeFixture(t)
	f.volume.Block = true
	f.Stage(f.volume)
	f.disk.Resize(diskSize - contract.MiB)
	f.Expand(f.volume, 0)
	require.False(t, slices.ContainsFunc(f.FakeHost.Calls(), func(call string) bool { return strings.Contains(call, "cryptsetup resize") }))
	f.Unstage(f.volume)
}

func TestUnalignedOpenRefusesUnknownFeatures(t *testing.T) {
	const segment = `"type":"crypt","offset":"16777216","size":"dynamic","sector_size":4096,"encryption":"aes-xts-plain64"`
	for name, metadata := range map[string]string{
		"integrity":    `{"segments":{"0":{` + segment + `,"integrity":{"type":"hmac(sha256)"}}}}`,
		"requirements": `{"segments":{"0":{` + segment + `}},"config":{"requirements":{"mandatory":["opal"]}}}`,
	} {
		t.Run(name, func(t *testing.T) {
			f := newFakeFixture(t)
			f.disk.Resize(diskSize + 512)
			f.FakeHost.Disk(f.disk.Path).Put(0, encodeHeader(metadata))
			defer f.FakeHost.Fail(blockdocktest.Fault{Op: "cryptsetup"})()
			require.ErrorContains(t, f.TryStage(f.volume, time.Minute), "only cryptsetup can map")
		})
	}
}

// encodeHeader returns a LUKS2 header with a valid checksum.
func encodeHeader(metadata string) []byte {
	header := make([]byte, luksheader.Size)
	copy(header, append(luksheader.Encode("uuid", ""), metadata...))
	checksum := sha256.Sum256(header)
	copy(header[448:], checksum[:])
	return header
}

func TestUnstageAfterUnplug(t *testing.T) {
	f := newFakeFixture(t)
	disk := f.FakeHost.Plug(blockdocktest.DiskSpec{Size: diskSize})
	volume := newVolumeOn(&contract.Disk{Path: disk.Node()}, "unplugged")
	volume.Block = true
	f.CheckLostDevice(volume, disk.Unplug)
	require.Empty(t, lukstest.Install(f.FakeHost).Mappings())
}
