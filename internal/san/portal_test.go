package san_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/san"
)

// A portal is inserted into command lines and kernel option lists, where it must remain a single value.
func FuzzPortal(f *testing.F) {
	for _, seed := range []string{"192.0.2.1", " Array.Example.com:3260,1", "[2001:DB8::1]:4420", "fe80::1%eth0", "-x", "a,b=c"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, input string) {
		portals, err := san.ParsePortals([]string{input}, 3260)
		if err != nil {
			require.ErrorIs(t, err, blockdock.ErrInvalid)
			return
		}
		require.Regexp(t, `^[^-][\w.:%\[\]-]*$`, portals[0].String())
		reparsed, err := san.ParsePortals([]string{portals[0].String()}, 1)
		require.NoError(t, err)
		require.Equal(t, portals, reparsed)
	})
}
