//go:build guest && full

package lvm_test

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/sys/linux"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
	"github.com/blockdock/blockdock/lvm"
)

var (
	mapChangePattern   = regexp.MustCompile(`DM_(DEV_CREATE|TABLE_LOAD|DEV_SUSPEND|DEV_REMOVE|TARGET_MSG)`)
	poolMessagePattern = regexp.MustCompile(`DM_TARGET_MSG`)
)

const (
	createPendingThin     = "lvcreate --addtag blockdock:pending --virtualsize 4m --name s VG/pool"
	createPendingSnapshot = "lvcreate --addtag blockdock:pending --snapshot --name s VG/thin"
)

// killFixture has a pool with the volume "thin", and the volume "thick".
type killFixture struct {
	*fixture
	trace string
}

func newKillFixture(t *testing.T) killFixture {
	f := killFixture{newGuestFixture(t, 10), t.TempDir() + "/trace"}
	require.NoError(t, discardResult(f.CreatePool(t.Context(), lvm.PoolSpec{Name: "pool", Size: 4 * extent})))
	f.Fill(f.CreateVolume(lvm.Spec{Name: "thin", Size: 1, Layout: lvm.Layout{Pool: "pool"}}).Path, 'A', 0, extent)
	f.Fill(f.CreateVolume(lvm.Spec{Name: "thick", Size: 2 * extent}).Path, 'A', 0, extent)
	return f
}

func (f killFixture) splitCommand(command string) []string {
	return strings.Fields(strings.ReplaceAll(command, "VG", f.Name()))
}

// run runs lvm and, unless killAt is zero, kills it on entry to the ioctl with that sequence number.
func (f killFixture) run(command string, killAt int) error {
	options := []string{"-o", f.trace, "-e", "trace=ioctl", "-e", "verbose=none"}
	if killAt > 0 {
		options = append(options, "-e", fmt.Sprint("inject=ioctl:signal=KILL:when=", killAt))
	}
	_, err := linux.BackendFor(nil).Run(f.T.Context(), blockdock.Command{
		Name: "strace", Env: []string{"LVM_SYSTEM_DIR=" + f.Config.SystemDir}, Args: slices.Concat(options, []string{"lvm"}, f.splitCommand(command)),
	})
	return err
}

// findIoctls returns the sequence numbers of the last run's ioctls that match pattern.
func (f killFixture) findIoctls(pattern *regexp.Regexp) (numbers []int) {
	calls, err := os.ReadFile(f.trace)
	require.NoError(f.T, err)
	for i, call := range strings.Split(string(calls), "\n") {
		if pattern.MatchString(call) {
			numbers = append(numbers, i+1)
		}
	}
	return numbers
}

// An lvm that is killed between two device-mapper ioctls leaves maps without a table or with an inactive one, or a pool
// with an uncommitted transaction.
func TestGuestRemoveAfterKillAtEachIoctl(t *testing.T) {
	for name, c := range map[string]struct{ origin, prepare, killed string }{
		"thick snapshot":  {origin: "thick", killed: "lvcreate --yes --snapshot --extents 1 --name s VG/thick"},
		"thin activation": {origin: "thin", prepare: "lvcreate --snapshot --name s VG/thin", killed: "lvchange --activate y -K VG/s"},
		"thin snapshot":   {origin: "thin", killed: createPendingSnapshot},
		"thin volume":     {origin: "thin", killed: createPendingThin},
		"thin removal":    {origin: "thin", prepare: createPendingThin, killed: "lvremove --yes VG/s"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f, ctx := newKillFixture(t), t.Context()
			origin := f.FindVolume(c.origin).Path
			tables := func() []string {
				all := strings.Split(testenv.RunTool(t, "dmsetup", "table"), "\n")
				return slices.DeleteFunc(all, func(line string) bool { return !strings.HasPrefix(line, strings.ReplaceAll(f.Name(), "-", "--")) })
			}
			data, valid := f.ReadDevice(origin), tables()
			attempt := func(killAt int) error {
				if c.prepare != "" {
					f.RunLVM(f.splitCommand(c.prepare)...)
				}
				outcome := f.run(c.killed, killAt)
				require.NoError(t, f.Remove(ctx, "s"), killAt)
				require.NoError(t, f.FinishRemovals(ctx), killAt)
				require.ElementsMatch(t, valid, tables(), killAt)
				require.True(t, slices.Equal(data, f.ReadDevice(origin)), "the origin's data has changed after a kill at %d", killAt)
				return outcome
			}
			require.NoError(t, attempt(0))
			var kills int
			for _, killAt := range f.findIoctls(mapChangePattern) {
				if attempt(killAt) != nil {
					kills++
				}
			}
			t.Logf("%d kills", kills)
			require.GreaterOrEqual(t, kills, 3)
		})
	}
}

func TestGuestUnblockPool(t *testing.T) {
	blockPool := func(f killFixture, command string) {
		require.NoError(f.T, f.run(command, 0))
		f.RunLVM("lvremove", "--yes", f.QualifiedName("s"))
		messages := f.findIoctls(poolMessagePattern)
		require.Len(f.T, messages, 2)
		require.Error(f.T, f.run(command, messages[1]))
	}
	other := lvm.Spec{Name: "other", Size: 1, Layout: lvm.Layout{Pool: "pool"}}
	for name, run := range map[string]func(f killFixture){
		"create": func(f killFixture) {
			blockPool(f, createPendingSnapshot)
			f.RequireBlank(f.CreateVolume(other))
		},
		"remove": func(f killFixture) {
			f.CreateVolume(other)
			blockPool(f, createPendingSnapshot)
			require.NoError(f.T, f.Remove(f.T.Context(), "other"))
		},
		"create after a restart": func(f killFixture) {
			blockPool(f, createPendingSnapshot)
			testenv.RunTool(f.T, "dmsetup", "resume", f.FindVolume("thin").Path)
			f.RunLVM("vgchange", "--activate", "n", f.Name())
			f.CreateVolume(other)
			require.NoError(f.T, discardResult(f.Activate(f.T.Context(), "thin")))
		},
		"foreign volume": func(f killFixture) {
			f.RunLVM(f.splitCommand(strings.Replace(createPendingThin, "--name s", "--name bystander", 1))...)
			blockPool(f, strings.Replace(createPendingSnapshot, "blockdock:pending", "theirs", 1))
			require.ErrorContains(f.T, discardResult(f.Create(f.T.Context(), other)), "already contain thin device")
			require.Equal(f.T, lvm.Ready, f.FindVolume("s").State)
			require.Equal(f.T, lvm.Pending, f.FindVolume("bystander").State)
			f.RunLVM("lvremove", "--yes", "--force", "--force", f.QualifiedName("s"))
			require.NoError(f.T, f.FinishRemovals(f.T.Context()))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newKillFixture(t)
			run(f)
			require.ErrorIs(t, discardResult(f.Volume(t.Context(), "s")), lvm.ErrNotFound)
			f.RequireFilled(f.FindVolume("thin").Path, 'A', 0, extent)
			// A leaked thin device would keep its ID and its blocks.
			f.CreateVolume(lvm.Spec{Name: "last", Size: 1, Layout: lvm.Layout{Pool: "pool"}})
			require.NoError(t, f.Remove(t.Context(), "thin"))
			pool, err := f.Pool(t.Context(), "pool")
			require.NoError(t, err)
			require.Zero(t, pool.DataPercent)
		})
	}
}
