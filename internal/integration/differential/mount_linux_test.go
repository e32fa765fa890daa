package differential

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/blockdock/blockdock/internal/testutil/contract"
	"github.com/blockdock/blockdock/mount"
)

type mountFixture struct {
	*baseFixture
	ctx    context.Context
	system *mount.System
}

func newMountFixture(t *testing.T, base *contract.Fixture) mountFixture {
	occupied := base.NewDisk(8 * contract.MiB)
	base.WriteBlock(occupied.Path, 0, "a database")
	f := mountFixture{
		baseFixture: newBaseFixture(base, base.NewDisk(contract.DiskSize), base.NewDisk(contract.DiskSize), base.NewDisk(64*contract.MiB), base.Attach(base.NewFormattedDisk("ext4").Image, true), occupied),
		ctx:         t.Context(),
	}
	f.system = mount.New(mount.Config{Namespace: faultNamespace{f.baseFixture}})
	base.Mkdir("w/a")
	base.Mkdir("w/b")
	base.Mkdir("w/c c")
	base.WriteFile(base.Path("w/file"), "")
	base.Symlink("a", base.Path("w/link"))
	return f
}

func (f mountFixture) pickTarget(rng *recordingRNG) string {
	return f.pickPath(rng, "a", "a", "a/", "link", "b", "b", "b", "c c", "c c", "c c", "file", "absent")
}

func (f mountFixture) pickDevice(rng *recordingRNG) string {
	if pick(rng, true, true, true, true, true, true, true, true, true, false) {
		return f.pickDisk(rng).Path
	}
	return f.pickPath(rng, "absent", "a")
}

func pickOptions(rng *recordingRNG) []string {
	return strings.Fields(pick(rng, "", "", "", "", "", "ro", "ro", "rw", "noatime,nosuid", "nodev ro", "strictatime", "discard", "unknown"))
}

func pickFSType(rng *recordingRNG) string {
	return pick(rng, "", "", "", "ext4", "ext4", "xfs", "xfs", "btrfs", "ext3", "ext2")
}

func pickCheckPolicy(rng *recordingRNG) mount.CheckPolicy {
	return pick(rng, mount.CheckIfNeeded, mount.CheckIfNeeded, mount.CheckIfNeeded, mount.CheckAlways, mount.CheckNever)
}

func describeContents(c mount.Contents) string {
	return fmt.Sprint(c.Verdict, c.Type, c.Label, c.Backup, c.Unfinished)
}

func TestMount(t *testing.T) {
	type fixture = mountFixture
	compare(t, newMountFixture, map[string]operation[fixture]{
		"MountDevice": {12, func(f fixture, rng *recordingRNG) (string, error) {
			result, err := f.system.MountDevice(f.ctx, mount.Filesystem{
				Device: f.pickDevice(rng), Target: f.pickTarget(rng), FSType: pickFSType(rng), Options: pickOptions(rng), Check: pickCheckPolicy(rng), NeverFormat: pick(rng, false, false, true),
			})
			return fmt.Sprint(describeContents(result.Contents), result.ReadOnly, result.Formatted, result.Checked), err
		}},
		"Mount": {5, func(f fixture, rng *recordingRNG) (string, error) {
			spec := mount.Spec{Source: f.pickDisk(rng).Path, Target: f.pickTarget(rng), FSType: pick(rng, "", "", "ext4", "xfs", "btrfs", "tmpfs"), Options: pickOptions(rng)}
			if spec.FSType == "tmpfs" {
				spec.Source = "tmpfs"
			}
			return "", f.system.Mount(f.ctx, spec)
		}},
		"Bind": {4, func(f fixture, rng *recordingRNG) (string, error) {
			return "", f.system.Bind(f.ctx, f.pickTarget(rng), f.pickTarget(rng), pickOptions(rng)...)
		}},
		"BindNode": {1, func(f fixture, rng *recordingRNG) (string, error) {
			return "", f.system.Bind(f.ctx, f.pickDisk(rng).Path, f.pickPath(rng, "file", "file", "a"), pickOptions(rng)...)
		}},
		"Remount": {3, func(f fixture, rng *recordingRNG) (string, error) {
			target, options := f.pickTarget(rng), append(pickOptions(rng), pick(rng, "", "bind"))
			// A filesystem without a device is the machine's /dev, or the tmpfs that holds the disks.
			if c, err := f.statFS(target); err == nil && c.Device.IsZero() {
				options = append(options, "bind")
			}
			return "", f.system.Remount(f.ctx, target, options...)
		}},
		"Propagate": {1, func(f fixture, rng *recordingRNG) (string, error) {
			return "", f.system.Propagate(f.ctx, f.pickTarget(rng), pick(rng, mount.Private, mount.RPrivate, mount.Unbindable, "public"))
		}},
		"Unmount": {8, func(f fixture, rng *recordingRNG) (string, error) {
			return "", f.system.Unmount(f.ctx, f.pickTarget(rng))
		}},
		"Remove": {1, func(f fixture, rng *recordingRNG) (string, error) {
			return "", f.system.Remove(f.ctx, f.pickPath(rng, "b", "c c", "absent"))
		}},
		"Mkdir": {2, func(f fixture, rng *recordingRNG) (string, error) {
			return "", f.Backend.Mkdir(f.pickPath(rng, "b", "c c"), 0o755)
		}},
		"Inspect": {3, func(f fixture, rng *recordingRNG) (string, error) {
			info, err := f.system.Inspect(f.ctx, f.pickTarget(rng))
			return fmt.Sprintln(info.State, info.Device, info.Block, info.FSType, info.ReadOnly, classifyError(info.Cause)), err
		}},
		"Usage": {1, func(f fixture, rng *recordingRNG) (string, error) {
			usage, err := f.system.Usage(f.ctx, f.pickTarget(rng))
			return fmt.Sprint(usage.TotalBytes > 0, usage.TotalInodes > 0), err
		}},
		"Probe": {2, func(f fixture, rng *recordingRNG) (string, error) {
			result, err := f.system.Probe(f.ctx, f.pickDevice(rng))
			return describeContents(result), err
		}},
		"Format": {1, func(f fixture, rng *recordingRNG) (string, error) {
			return "", f.system.Format(f.ctx, f.pickDevice(rng), pickFSType(rng), mount.FormatOptions{Label: pick(rng, "", "data", "fifteen letters")})
		}},
		"Check": {1, func(f fixture, rng *recordingRNG) (string, error) {
			return "", f.system.Check(f.ctx, f.pickDevice(rng), pickCheckPolicy(rng))
		}},
		"Grow": {2, func(f fixture, rng *recordingRNG) (string, error) {
			grew, err := f.system.Grow(f.ctx, f.pickTarget(rng))
			return fmt.Sprint(grew), err
		}},
		"SetGroup": {1, func(f fixture, rng *recordingRNG) (string, error) {
			target, group := f.pickTarget(rng), mount.Group{ID: pick[int64](rng, 1000, 2000, -1), Always: pick(rng, false, true)}
			if f.isBroken(target) {
				return skipped, nil
			}
			return "", f.system.SetGroup(f.ctx, target, group)
		}},
		"Enlarge": {1, func(f fixture, rng *recordingRNG) (string, error) {
			f.disks[pick(rng, 0, 1)].Enlarge(64 * contract.MiB)
			return "", nil
		}},
		"Fault":    {1, fixture.armFault},
		"Write":    {4, func(f fixture, rng *recordingRNG) (string, error) { return f.writeRandomFile(rng, f.pickTarget(rng)) }},
		"Hold":     {1, func(f fixture, rng *recordingRNG) (string, error) { return f.holdOpen(f.pickTarget(rng)) }},
		"Release":  {1, func(f fixture, _ *recordingRNG) (string, error) { return f.holdOpen(f.Dir) }},
		"ShutDown": {1, func(f fixture, rng *recordingRNG) (string, error) { return f.shutDownIfWritable(f.pickTarget(rng)) }},
	})
}
