package contract

import (
	"os"

	"golang.org/x/sys/unix"
)

func shutDownFilesystem(dir string) error {
	const fiFreeze, fiThaw, fsIocShutdown, flushLog = 0xc0045877, 0xc0045878, 0x8004587d, 1
	handle, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer handle.Close()
	// A freeze checkpoints the journal, so that a mount without replay also sees every write.
	for _, request := range []uint{fiFreeze, fiThaw} {
		if err := unix.IoctlSetInt(int(handle.Fd()), request, 0); err != nil {
			return err
		}
	}
	return unix.IoctlSetPointerInt(int(handle.Fd()), fsIocShutdown, flushLog)
}
