package differential

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/devwatch"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/sys/linux"
	"github.com/blockdock/blockdock/internal/testutil/contract"
	"github.com/blockdock/blockdock/lvm"
	"github.com/blockdock/blockdock/mount"
)

var sentinelErrors = []error{
	mount.ErrInvalid, mount.ErrNotFound, mount.ErrConflict, mount.ErrBusy, mount.ErrOccupied, mount.ErrUnreadable, mount.ErrInProgress,
	mount.ErrToolMissing, mount.ErrNotMounted, mount.ErrBroken, mount.ErrNoFilesystem, mount.ErrCorrupt, mount.ErrTooSmall,
	mount.ErrReadOnly, attach.ErrNotStaged, attach.ErrPublished, attach.ErrAccess, devwatch.ErrTooSmall, blockdock.ErrNotPrivileged, context.DeadlineExceeded,
	lvm.ErrOutOfRange, lvm.ErrNoSpace, lvm.ErrHasDependants, lvm.ErrNotOwned, lvm.ErrNotReady, lvm.ErrUnsafe,
}

// baseFixture is the part that the fixtures share: disks, and a directory "w" in which all operations run.
type baseFixture struct {
	*contract.Fixture
	disks []*contract.Disk
	// release closes the path that holdOpen has opened. At most one is open.
	release func()
	// faultCountdown is the number of mutating calls up to and including the one that fails, or zero for no fault.
	faultCountdown   int
	faultAfterEffect bool
	// loopsChanged is true if a loop device may have been attached since the last scan.
	loopsChanged bool
}

// faultNamespace is the Namespace of the code under test. It injects the fault of armFault.
type faultNamespace struct{ *baseFixture }

func (ns faultNamespace) Do(ctx context.Context, fn func() error) error {
	return sys.AnswerDiscovery(ctx, ns, fn)()
}

func (ns faultNamespace) Machine() sys.Backend {
	return sys.Intercept(linux.BackendFor(ns.Namespace), func(call sys.Call, do func() error) error {
		if call.Op == "AttachLoop" {
			ns.loopsChanged = true
		}
		switch {
		case call.Op == "NewWatch": // A blocking inotify read would stop synctest's clock.
			return syscall.EMFILE
		case call.Op == "GrowFilesystem" && strings.HasPrefix(call.Args[1], "ext"): // Few containers have CAP_SYS_RESOURCE.
			return syscall.EPERM
		case !call.Mutating || ns.faultCountdown == 0:
			return do()
		case call.Op == "GrowFilesystem": // Repeated while the real superblock lags behind an earlier resize.
			return do()
		case call.Op == "Run" && call.Args[len(call.Args)-1] == "-V": // The mkfs version check depends on the kernel version.
			return do()
		case call.Op == "DiskWrite": // The number of markers to clear depends on the real mkfs. DiskSync is counted.
			return do()
		case strings.HasSuffix(call.Args[len(call.Args)-1], ".new"): // When a record is rewritten depends on the length of its paths.
			return do()
		}
		if ns.faultCountdown > 1 {
			err := do()
			if !errors.Is(err, syscall.EBUSY) { // The kernel can return a spurious EBUSY, and the call is retried.
				ns.faultCountdown--
			}
			return err
		}
		ns.faultCountdown = 0
		if ns.faultAfterEffect {
			_ = do()
		}
		return syscall.ENOMEM
	})
}

// armFault makes one of the next mutating calls fail, before or after it takes effect.
func (f *baseFixture) armFault(rng *recordingRNG) (string, error) {
	f.faultCountdown, f.faultAfterEffect = pick(rng, 1, 2, 3, 4, 5, 6, 8, 10), pick(rng, false, true)
	return "", nil
}

func newBaseFixture(base *contract.Fixture, disks ...*contract.Disk) *baseFixture {
	base.Mkdir("w")
	return &baseFixture{Fixture: base, disks: disks, release: func() {}}
}

func (f *baseFixture) pickPath(rng *recordingRNG, names ...string) string {
	return f.Path("w/" + pick(rng, names...))
}

func (f *baseFixture) pickDisk(rng *recordingRNG) *contract.Disk {
	i := rng.IntN(len(f.disks))
	rng.drawn = append(rng.drawn, fmt.Sprint("disk", i))
	return f.disks[i]
}

var loopNames = regexp.MustCompile(`/?(dev/)?loop\d+|\b[07]:\d+`)

func (f *baseFixture) normalize(output string) string {
	return loopNames.ReplaceAllStringFunc(strings.ReplaceAll(output, f.Dir, ""), func(name string) string {
		isNamed := func(d *contract.Disk) bool { return name == d.Number.String() || strings.HasSuffix(d.Path, name) }
		if i := slices.IndexFunc(f.disks, isNamed); i >= 0 {
			return fmt.Sprint("disk", i)
		}
		return "other"
	})
}

func (f *baseFixture) describeState() (lines []string) {
	for _, m := range f.Mounts() {
		if m.FSType == "devtmpfs" { // Its flags depend on the machine.
			m.Options, m.Source = m.Options[:2], ""
		}
		lines = append(lines, f.normalize(fmt.Sprintln("mount", m.Target, m.Source, m.Root, m.FSType, m.Options, m.FSOptions[:2], m.Propagation)))
	}
	slices.Sort(lines) // Sort after normalizing: the kernel numbers its loop devices in any order.
	tree := f.normalize(strings.Join(f.appendTree(nil, f.Path("w"), 3), ""))
	return append(lines, strings.Split(tree, "\n")...)
}

func (f *baseFixture) tearDown() []string { return nil }

func (f *baseFixture) appendTree(lines []string, path string, depth int) []string {
	// Which calls succeed on a failed filesystem depends on what the kernel has cached.
	if f.isBroken(path) {
		return append(lines, fmt.Sprintln(path, "broken"))
	}
	info, err := f.Backend.Lstat(path)
	var content []byte
	if err == nil && info.Mode.IsRegular() {
		content, err = f.Backend.ReadFile(path)
	}
	lines = append(lines, fmt.Sprintf("%s %v %q %s\n", path, info.Mode.Type(), content, classifyError(err)))
	if info.Mode.IsDir() && depth > 0 {
		names, err := f.Backend.ReadDir(path)
		if err != nil {
			lines = append(lines, fmt.Sprintln(path, classifyError(err)))
		}
		for _, name := range names {
			lines = f.appendTree(lines, path+"/"+name, depth-1)
		}
	}
	return lines
}

func (f *baseFixture) statFS(path string) (sys.FSStat, error) {
	mountStat, err := f.Backend.StatMount(path)
	if err != nil {
		return sys.FSStat{}, err
	}
	stat, err := f.Backend.StatFS(path, mountStat)
	if err != nil {
		return sys.FSStat{}, err
	}
	return stat, nil
}

func (f *baseFixture) isBroken(path string) bool {
	mountStat, err := f.Backend.StatMount(path)
	if err != nil || !mountStat.Mounted {
		return false
	}
	_, err = f.Backend.StatFS(path, mountStat)
	return err != nil
}

const skipped = "skipped"

// holdOpen closes the path that was open, and opens path.
func (f *baseFixture) holdOpen(path string) (string, error) {
	f.release()
	if c, err := f.statFS(path); err != nil || c.Flags&sys.NoDev != 0 {
		return skipped, nil
	}
	f.release = f.HoldOpen(path)
	return "", nil
}

func (f *baseFixture) shutDownIfWritable(path string) (string, error) {
	mountStat, _ := f.Backend.StatMount(path)
	c, err := f.statFS(path)
	if err != nil || mountStat.Type != fs.ModeDir || c.FSType != "ext4" && c.FSType != "xfs" || c.Flags&sys.ReadOnly != 0 {
		return skipped, nil
	}
	f.ShutDown(path)
	return "", nil
}

func (f *baseFixture) writeRandomFile(rng *recordingRNG, dir string) (string, error) {
	name, content := pick(rng, "/x", "/y"), pick(rng, "1", "2", "3")
	if f.isBroken(dir) {
		return skipped, nil
	}
	return "", f.Backend.WriteFile(dir+name, []byte(content))
}
