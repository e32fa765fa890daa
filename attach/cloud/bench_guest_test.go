//go:build guest

package cloud_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/internal/integration/bench"
	"github.com/blockdock/blockdock/internal/testutil/guest"
)

// BenchmarkGuestCloud times each Source on an attached disk, and one udevadm query of that disk as the baseline.
func BenchmarkGuestCloud(b *testing.B) {
	for name, e := range listEmulatedDisks() {
		b.Run(strings.ReplaceAll(name, " ", "-"), func(b *testing.B) {
			node, _ := newNode(b)
			ctx, host, disk := b.Context(), node.Host(), e.plug(b)
			guest.Settle(b)
			attachment, err := e.source.Attach(ctx, host, attach.Request{})
			require.NoError(b, err)
			request := attach.Request{Device: attachment.Device}
			bench.RunScript(b, "blockdock", []bench.Step{
				bench.Timed("attach", func() error { return bench.ErrorOf(e.source.Attach(ctx, host, request)) }),
				bench.Timed("find", func() error { return bench.ErrorOf(e.source.Find(ctx, host, request)) }),
				bench.Timed("expand", func() error { return e.source.Expand(ctx, host, request, diskSize) }),
				bench.Timed("detach", func() error { return e.source.Detach(ctx, host, request) }),
			})
			bench.RunScript(b, "udevadm", []bench.Step{bench.Timed("attach", bench.ProgramFunc("udevadm", "info", "--query=property", disk.Path()))})
		})
	}
}
