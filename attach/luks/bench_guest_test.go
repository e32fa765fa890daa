//go:build guest

package luks_test

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/attach/luks"
	"github.com/blockdock/blockdock/internal/integration/bench"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
)

// BenchmarkGuestLUKS stages raw volumes, to exclude filesystem time. Both sides use PBKDF2 with 1000 iterations.
func BenchmarkGuestLUKS(b *testing.B) {
	ctx, dir, device := b.Context(), testenv.NewTmpfsDir(b), testenv.NewLoop(b, bench.GiB)
	node, err := attach.New(attach.Config{StateDir: dir + "/state", Kinds: []attach.Source{luks.Encrypted{}}})
	require.NoError(b, err)
	defer node.Close()
	volume := attach.Volume{ID: "v", Block: true, Source: luks.Encrypted{Source: attach.Path(device), RandomKey: true}, Secrets: attach.Secrets{"passphrase": testPassphrase}}
	erase := bench.Untimed(bench.ProgramFunc("udevadm", "settle"), bench.ProgramFunc("blkdiscard", "--force", device))
	stage, unstage := func() error { return node.Stage(ctx, volume, dir+"/staging") }, func() error { return node.Unstage(ctx, volume.ID, dir+"/staging") }
	bench.RunScript(b, "blockdock", []bench.Step{
		erase, bench.Timed("format", stage), bench.Untimed(unstage), bench.Timed("open", stage), bench.Timed("close", unstage),
	})

	require.NoError(b, os.WriteFile(dir+"/key", []byte(testPassphrase), 0o600))
	open, closeMapping := bench.ProgramFunc("cryptsetup", "open", "--key-file", dir+"/key", device, "peer"), bench.ProgramFunc("cryptsetup", "close", "peer")
	bench.RunScript(b, "commands", []bench.Step{
		erase, bench.Timed("format", bench.ProgramFunc("cryptsetup", "luksFormat", "--batch-mode", "--pbkdf=pbkdf2", "--pbkdf-force-iterations=1000", device, dir+"/key"), open),
		bench.Untimed(closeMapping), bench.Timed("open", bench.ProgramFunc("cryptsetup", "isLuks", device), open), bench.Timed("close", closeMapping),
	})
}
