package bench

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
	"github.com/blockdock/blockdock/nsenter"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// forEachMountCount runs body once with few mounts in the table, and once with many.
func forEachMountCount(b *testing.B, body func(*testing.B)) {
	testenv.NeedRoot(b)
	for _, mounts := range []int{50, 10_000} {
		b.Run(fmt.Sprint("mounts=", mounts), func(b *testing.B) {
			testenv.AddMounts(b, mounts)
			body(b)
		})
	}
}

// openOwnNamespace opens the benchmark's own namespaces as it would a host's, so that all variants can share one
// volume.
func openOwnNamespace(b *testing.B) *nsenter.Namespace {
	ns, err := nsenter.Open("/proc/self")
	require.NoError(b, err)
	b.Cleanup(func() { require.NoError(b, ns.Close()) })
	return ns
}

func forEachNamespace(b *testing.B, body func(variant string, ns attach.Namespace)) {
	body("blockdock", nil)
	body("namespace", openOwnNamespace(b))
}
