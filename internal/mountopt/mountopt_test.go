package mountopt_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/mountopt"
	"github.com/blockdock/blockdock/internal/sys"
)

func parse(t *testing.T, elements ...string) mountopt.Options {
	t.Helper()
	options, err := mountopt.Parse(elements)
	require.NoError(t, err)
	return options
}

func TestParseNormalizesOptions(t *testing.T) {
	for _, input := range [][]string{
		{"ro", "noatime", "commit=5"}, {"ro,noatime,commit=5"}, {" ro , noatime ", "commit = 5\r\n"}, {"\uFEFFRO", "NoAtime", "COMMIT=5"},
		{"", "ro,,noatime,", "commit=5"}, {"rw", "defaults", "ro", "noatime", "commit=5", "_netdev", "x-systemd.automount"},
	} {
		options := parse(t, input...)
		require.Equal(t, sys.ReadOnly|sys.NoAtime, options.Set, input)
		require.Equal(t, []string{"commit=5"}, options.KernelData(), input)
	}
}

func TestParseKeepsSELinuxContextIntact(t *testing.T) {
	const context = `context="system_u:object_r:container_file_t:s0:c1,c2"`
	for _, input := range []string{context + ",ro", strings.ReplaceAll(context, `"`, "") + ",ro"} {
		options := parse(t, input)
		require.Equal(t, []string{context}, options.Data)
		require.True(t, options.Has(sys.ReadOnly))
	}
}

func TestParseErrorsOmitValues(t *testing.T) {
	for input, cause := range map[string]string{
		`password="hunter2`: "no closing quote", "ro noatime": "separate options with commas", "-o ro": "leave out -o",
		"=hunter2": "not a name", "a=hunter2\x00": "NUL", strings.Repeat("a", mountopt.MaxBytes+1): "limit is 4095",
	} {
		_, err := mountopt.Parse([]string{input})
		require.ErrorIs(t, err, blockdock.ErrInvalid)
		require.ErrorContains(t, err, cause)
		require.NotContains(t, err.Error(), "hunter2")
	}
}

// A record stores Tokens, and a helper gets them joined, so both forms must parse to the same Options.
func FuzzOptions(f *testing.F) {
	for _, seed := range []string{"ro,noatime", `context="a:b:c:s0:c1,c2",rw`, "context=a:b:c:s0:c1,c2", " RO ,, x = 1", `a="`, "rbind,rslave", "password=x"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, input string) {
		first, err := mountopt.Parse([]string{input})
		if err != nil {
			require.ErrorIs(t, err, blockdock.ErrInvalid)
			return
		}
		joined := strings.Join(first.Tokens, ",")
		if len(joined) <= mountopt.MaxBytes {
			require.Equal(t, first, parse(t, first.Tokens...))
			require.Equal(t, first, parse(t, joined))
		}
	})
}
