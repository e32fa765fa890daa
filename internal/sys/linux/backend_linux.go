package linux

import (
	"sync"

	"golang.org/x/sys/unix"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/sys"
)

// threadBackend makes system calls in the calling thread's current namespaces.
type threadBackend struct{}

// namespaceBackend is the backend of a real Namespace. Its Backend enters ns for each primitive. Programs are the exception,
// since locator, if set, chooses a namespace for each.
type namespaceBackend struct {
	sys.Backend
	ns      blockdock.Namespace
	locator sys.ToolLocator
}

// newBackend returns the real host as seen from ns. Both arguments may be nil.
func newBackend(ns blockdock.Namespace, locator sys.ToolLocator) sys.Backend {
	if ns == nil {
		return threadBackend{}
	}
	return namespaceBackend{Backend: sys.Intercept(threadBackend{}, newEnterInterceptor(ns)), ns: ns, locator: locator}
}

// getOwnProcFD returns a descriptor of this process's /proc, since another namespace's /proc may not show this process.
var getOwnProcFD = sync.OnceValues(func() (int, error) { return open(unix.AT_FDCWD, "/proc", unix.O_PATH|unix.O_DIRECTORY, 0) })

// OpenProc opens this process's /proc for later use. It must be called before a thread enters another mount namespace.
// A failure is reported by the primitives that need /proc.
func OpenProc() { _, _ = getOwnProcFD() }
