package guest

import (
	"path/filepath"
	"testing"

	"github.com/blockdock/blockdock/internal/testutil/guest/protocol"
)

// FromHost runs a shell script on the host, in the package's directory, with args as $1, $2, ...
// The script fills the empty directory $OUT, which is returned. It may keep files between runs in
// $CACHE and symlink to them. The guest sees both read-only at the host's paths, so nothing is copied.
func FromHost(tb testing.TB, script string, args ...string) string {
	tb.Helper()
	return sendRequest(tb, protocol.Request{Script: &protocol.Script{Text: script, Args: args}}).Dir
}

// Build compiles a main package for the guest and returns the path of the program.
// The package is named as "go build" would take it in the test's directory.
func Build(tb testing.TB, pkg string) string {
	tb.Helper()
	const script = `CGO_ENABLED=0 GOOS=linux GOARCH=amd64 go build -ldflags=-s -o "$OUT/program" "$1"`
	return filepath.Join(FromHost(tb, script, pkg), "program")
}

// Conda installs conda-forge packages, such as "etcd" or "kubernetes-node=1.34", into the host's
// cache with micromamba, once, and returns the directory that holds their programs.
func Conda(tb testing.TB, packages ...string) string {
	tb.Helper()
	const script = `
		prefix=$CACHE/conda-$(printf '%s\n' "$@" | sha256sum | cut -c-12)
		exec 9>"$prefix.lock"
		flock 9
		if [ ! -e "$prefix/complete" ]; then
			rm -rf "$prefix"
			micromamba create -y -q -p "$prefix" --platform linux-64 --override-channels -c conda-forge "$@"
			touch "$prefix/complete"
		fi
		ln -s "$prefix/bin" "$OUT/bin"`
	return filepath.Join(FromHost(tb, script, packages...), "bin")
}
