package formatmarker_test

import (
	"context"
	"fmt"
	"syscall"
	"testing"
	"uuid"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/ondisk/formatmarker"
	"github.com/blockdock/blockdock/internal/ondisk/superblock"
)

// recordingDisk records the calls of the protocol. It is its own lock.
type recordingDisk struct {
	blockdock.Disk
	calls []string
}

func (d *recordingDisk) record(call string, err error) error {
	d.calls = append(d.calls, call)
	return err
}

func (d *recordingDisk) Info() blockdock.DiskInfo         { return blockdock.DiskInfo{Path: "/dev/test"} }
func (d *recordingDisk) TryLock() (blockdock.Lock, error) { return d, d.record("lock", nil) }
func (d *recordingDisk) Unlock()                          { _ = d.record("unlock", nil) }
func (d *recordingDisk) Sync() error                      { return d.record("sync", nil) }

func (d *recordingDisk) WriteAt(block []byte, offset int64) error {
	if _, isMarker := superblock.ParseMarker(block, offset); isMarker {
		return d.record(fmt.Sprint("mark ", offset), nil)
	}
	return d.record(fmt.Sprint("clear ", offset), nil)
}

func TestFormatCallOrder(t *testing.T) {
	for name, test := range map[string]struct {
		claimErr, toolErr, expectedErr error
		obsolete                       []int64
		expectedCalls                  string
	}{
		"success":      {obsolete: []int64{8192}, expectedCalls: "[lock check mark 4096 mark 8192 sync tool clear 8192 sync unlock]"},
		"tool failure": {toolErr: syscall.EIO, expectedErr: syscall.EIO, expectedCalls: "[lock check mark 4096 mark 8192 sync tool unlock]"},
		"claimed disk": {claimErr: syscall.EBUSY, expectedErr: syscall.EBUSY, obsolete: []int64{8192}, expectedCalls: "[lock check unlock]"},
	} {
		t.Run(name, func(t *testing.T) {
			disk := &recordingDisk{}
			checkUnclaimed := func() error { return disk.record("check", test.claimErr) }
			runTool := func() error { return disk.record("tool", test.toolErr) }
			err := formatmarker.WithLock(t.Context(), disk, checkUnclaimed, func(_ context.Context, markers *formatmarker.Writer) error {
				return markers.Format([]int64{4096, 8192}, uuid.UUID{1}, runTool, func(error) []int64 { return test.obsolete })
			})
			require.ErrorIs(t, err, test.expectedErr)
			require.Equal(t, test.expectedCalls, fmt.Sprint(disk.calls))
		})
	}
}
