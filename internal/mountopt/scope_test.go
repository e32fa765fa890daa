package mountopt_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/mountopt"
	"github.com/blockdock/blockdock/internal/sys"
)

func TestParseReadOnlyVariants(t *testing.T) {
	for _, option := range []string{"ro=fs", "ro=vfs", "RO = Recursive", `ro="vfs,recursive"`, "rw,ro=fs", "ro=fs,ro=vfs"} {
		options := parse(t, option)
		require.True(t, options.Has(sys.ReadOnly), option)
		require.Empty(t, options.Data, option)
		require.Contains(t, options.HelperTokens(), "ro", option)
		require.Equal(t, options, parse(t, options.Tokens...), option)
	}
}

func TestUnknownFlagArgumentsAreRefused(t *testing.T) {
	for _, option := range []string{"ro=", "ro=1", "noexec=fs", "sync=recursive", "bind=x", "ro,rw=vfs", "ro=vfs,rw=fs"} {
		_, err := mountopt.Parse([]string{option})
		require.ErrorIs(t, err, blockdock.ErrInvalid, option)
	}
	require.Equal(t, []string{"user=alice", "group=staff"}, parse(t, "user=alice,group=staff").HelperTokens())
}

func TestLabelsAreNormalized(t *testing.T) {
	expected := parse(t, `context="u:r:container_file_t:s0:c1.c3,c10"`).Labels()
	require.Equal(t, expected, parse(t, "context=u:r:svirt_sandbox_file_t:s0:c10,c3,c2,c1").Labels())
	require.NotEqual(t, expected, parse(t, "context=u:r:container_file_t:s0:c1,c3,c10").Labels())
	require.NotEqual(t, expected, parse(t, `fscontext="u:r:container_file_t:s0:c1.c3,c10"`).Labels())
}

func TestForBindRemovesOnlyAppliedFilesystemOptions(t *testing.T) {
	staged := parse(t, "noexec,sync,data=ordered,commit=5")
	require.Equal(t, []string{"noexec", "commit=6", "lazytime"}, parse(t, "noexec,sync,DATA=ordered,commit=6,lazytime").ForBind(staged))
}
