package differential

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/testutil/contract"
)

// pickTreePath returns a path of one or two components. No symlink leads out of the directory, since symlink targets
// are also such paths.
func (f *baseFixture) pickTreePath(rng *recordingRNG) string {
	return f.pickPath(rng, "a", "a", "a", "b", "b", "b", "c", "c", "c", "d", "d", "a/a", "a/b", "b/a", "c/a")
}

// pickReadPath is pickTreePath with suffixes that are valid only for a read.
func (f *baseFixture) pickReadPath(rng *recordingRNG) string {
	return f.pickTreePath(rng) + pick(rng, "", "", "", "/", "/.", "/../a")
}

func pickFlags(rng *recordingRNG) sys.Flags {
	return pick(rng, 0, 0, 0, sys.ReadOnly, sys.NoSuid|sys.NoAtime, sys.StrictAtime, sys.NoDirAtime|sys.NoExec)
}

func TestPrimitives(t *testing.T) {
	newFixture := func(_ *testing.T, base *contract.Fixture) *baseFixture {
		return newBaseFixture(base, base.NewFormattedDisk("ext4"), base.NewFormattedDisk("xfs"), base.Attach(base.NewFormattedDisk("ext3").Image, true), base.NewDisk(contract.MiB))
	}
	compare(t, newFixture, map[string]operation[*baseFixture]{
		"Mkdir": {8, func(f *baseFixture, rng *recordingRNG) (string, error) {
			return "", f.Backend.Mkdir(f.pickTreePath(rng), 0o755)
		}},
		"WriteFile": {2, func(f *baseFixture, rng *recordingRNG) (string, error) {
			return "", f.Backend.WriteFile(f.pickTreePath(rng), []byte("text"))
		}},
		"Append": {1, func(f *baseFixture, rng *recordingRNG) (string, error) {
			return "", f.Backend.AppendFile(f.pickTreePath(rng), []byte("+"))
		}},
		"Truncate": {2, func(f *baseFixture, rng *recordingRNG) (string, error) {
			return "", f.Backend.Truncate(f.pickTreePath(rng), pick[int64](rng, 0, 2, 6))
		}},
		"Symlink": {2, func(f *baseFixture, rng *recordingRNG) (string, error) {
			return "", f.Backend.Symlink(strings.TrimPrefix(f.pickTreePath(rng), f.Path(pick(rng, "w/", "elsewhere"))), f.pickTreePath(rng))
		}},
		"Rename": {3, func(f *baseFixture, rng *recordingRNG) (string, error) {
			return "", f.Backend.Rename(f.pickTreePath(rng), f.pickTreePath(rng))
		}},
		"Remove": {5, func(f *baseFixture, rng *recordingRNG) (string, error) {
			return "", f.Backend.Remove(f.pickTreePath(rng))
		}},
		"ReadLink": {2, func(f *baseFixture, rng *recordingRNG) (string, error) {
			return f.Backend.ReadLink(f.pickReadPath(rng))
		}},
		"Resolve": {2, func(f *baseFixture, rng *recordingRNG) (string, error) { return f.Backend.Resolve(f.pickReadPath(rng)) }},
		"StatMount": {2, func(f *baseFixture, rng *recordingRNG) (string, error) {
			mountStat, err := f.Backend.StatMount(f.pickReadPath(rng))
			return fmt.Sprint(mountStat.Type, mountStat.Mounted, mountStat.Filesystem), err
		}},
		"StatFS": {2, func(f *baseFixture, rng *recordingRNG) (string, error) {
			c, err := f.statFS(f.pickReadPath(rng))
			return fmt.Sprint(c.Device, c.Flags), err
		}},
		"OpenDisk": {1, func(f *baseFixture, rng *recordingRNG) (string, error) {
			disk, err := f.Backend.OpenDisk(f.pickDisk(rng).Path, pick(rng, 0, blockdock.DiskExclusive, blockdock.DiskUnclaimed|blockdock.DiskWrite))
			if err != nil {
				return "", err
			}
			info := disk.Info()
			info.Sequence = 0 // The kernel counts other tests' disks too.
			return fmt.Sprint(info), disk.Close()
		}},
		"Mount": {10, func(f *baseFixture, rng *recordingRNG) (string, error) {
			r := sys.MountRequest{Source: f.pickDisk(rng).Path, Target: f.pickTreePath(rng), FSType: pick(rng, "ext4", "ext4", "ext3", "xfs", "xfs", "tmpfs", "none"), Flags: pickFlags(rng)}
			r.Data = pick(rng, nil, nil, nil, nil, []string{"discard"}, []string{"unknown"})
			return "", f.Backend.Mount(r)
		}},
		"Bind": {3, func(f *baseFixture, rng *recordingRNG) (string, error) {
			if len(f.Mounts()) > 20 { // Each recursive bind can double the number of mounts.
				return skipped, nil
			}
			return "", f.Backend.Bind(f.pickTreePath(rng), f.pickTreePath(rng), pick(rng, false, false, true), pickFlags(rng))
		}},
		"Remount": {3, func(f *baseFixture, rng *recordingRNG) (string, error) {
			target, flags := f.pickTreePath(rng), pickFlags(rng)|pick(rng, 0, sys.Bind)
			if c, err := f.statFS(target); err == nil && c.Device.IsZero() { // It may be the tmpfs that holds the disks.
				flags |= sys.Bind
			}
			return "", f.Backend.Remount(target, flags, "")
		}},
		"Propagate": {1, func(f *baseFixture, rng *recordingRNG) (string, error) {
			return "", f.Backend.Propagate(f.pickTreePath(rng), pick(rng, sys.Private, sys.Unbindable, sys.Private|sys.Recursive))
		}},
		"Unmount": {6, func(f *baseFixture, rng *recordingRNG) (string, error) {
			return "", f.Backend.Unmount(f.pickTreePath(rng), pick(rng, 0, 0, 0, sys.UnmountLazy))
		}},
		"Hold": {1, func(f *baseFixture, rng *recordingRNG) (string, error) { return f.holdOpen(f.pickTreePath(rng)) }},
	})
}

// The loop device that the kernel allocates depends on other processes, and must not affect the comparison.
func TestStateIgnoresLoopNumbers(t *testing.T) {
	describeStack := func(lower, upper int) []string {
		fixture := contract.New(t, contract.NewFakeRig(t))
		disks := []*contract.Disk{fixture.NewFormattedDisk("ext4"), fixture.NewFormattedDisk("ext4")}
		f := newBaseFixture(fixture, disks[lower], disks[upper])
		for i, disk := range f.disks {
			request := sys.MountRequest{Source: disk.Path, Target: f.Path("w"), FSType: "ext4", Flags: []sys.Flags{0, sys.NoExec}[i]}
			require.NoError(t, f.Backend.Mount(request))
		}
		return f.describeState()
	}
	require.Equal(t, describeStack(0, 1), describeStack(1, 0))
}
