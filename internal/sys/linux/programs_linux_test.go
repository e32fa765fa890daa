package linux

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/sys"
)

func TestToolKeepsLocksAfterClosingFDs(t *testing.T) {
	for count := int64(1); count <= 3; count++ {
		dir, ctx, m := t.TempDir(), t.Context(), BackendFor(nil)
		file, pipe := filepath.Join(dir, "locks"), filepath.Join(dir, "pipe")
		require.NoError(t, syscall.Mkfifo(pipe, 0o600))
		for slot := range count {
			lock, err := m.TryLock(file, slot)
			require.NoError(t, err)
			ctx = sys.WithLock(ctx, lock)
		}
		finished := make(chan blockdock.Output)
		go func() {
			out, err := m.Run(ctx, blockdock.Command{Name: "sh", Args: []string{"-c", `exec 3<&- 4<&- 5<&-; cat "$0" -`, pipe}})
			assert.NoError(t, err)
			finished <- out
		}()
		pipeWriter, err := os.OpenFile(pipe, os.O_WRONLY, 0) // This returns once the tool reads.
		require.NoError(t, err)
		for slot, lock := range sys.HeldLocks(ctx) {
			require.NoError(t, syscall.Close(lock.(slotLock).fd)) // Simulates the exit of this process.
			_, err := m.TryLock(file, int64(slot))
			assert.ErrorIs(t, err, syscall.EAGAIN, "lock %d of %d", slot+1, count)
		}
		require.NoError(t, pipeWriter.Close())
		assert.Empty(t, (<-finished).Stdout, "stdin must be empty")
		for slot := range count {
			lock, err := m.TryLock(file, slot)
			require.NoError(t, err)
			lock.Unlock()
		}
	}
}
