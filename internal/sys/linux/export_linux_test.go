package linux

import (
	"golang.org/x/sys/unix"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/sys"
)

// These serve the external test package, which must be external because testenv imports this one.

func StatMountFromProc(path string, mountStat sys.MountStat) (sys.MountStat, error) {
	return threadBackend{}.statMountFromProc(path, mountStat)
}

func IsMountRoot(dir int, name string, st *unix.Statx_t) (bool, error) {
	return isMountRoot(dir, name, st)
}

func QueryMultipathd(sockets, args []string) (string, error) { return queryMultipathd(sockets, args) }

func ParseMountTable(data []byte) ([]blockdock.MountEntry, error) { return parseMountTable(data) }
