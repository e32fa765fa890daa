package mount

import (
	"cmp"
	"context"
	"log/slog"
	"time"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/blockdev"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/sys/linux"
	"github.com/blockdock/blockdock/internal/task"
	"github.com/blockdock/blockdock/internal/task/toollimit"
)

type (
	// Namespace runs a function in other Linux namespaces. nsenter.Open returns one, and so do the fakes.
	Namespace = blockdock.Namespace
	// Device is a block device as devwatch describes it.
	Device = blockdock.Device
	// Number is a device number.
	Number = blockdock.Number
	// Progress describes long work while it runs.
	Progress = blockdock.Progress
)

// Config configures a System. The zero value works.
type Config struct {
	// Namespace is where all system calls and programs run. Nil means the caller's own.
	Namespace Namespace
	// Logger receives a record of each format, repair and growth.
	Logger *slog.Logger
	// Timeout bounds a call whose context has no deadline. The default is two minutes.
	Timeout time.Duration
	// AnswerTimeout is how long a mounted filesystem may take to respond before it counts as broken. The default is two
	// seconds.
	AnswerTimeout time.Duration
	// MaxTools limits the number of concurrent mkfs and fsck processes. The default is 4. A process stops counting
	// after a minute, so that stuck disks cannot block the others.
	MaxTools int
	// Progress, if set, is called during a check or a change of ownership, perhaps from several goroutines.
	Progress func(Progress)
}

// Mounter changes the mount tree.
type Mounter interface {
	Mount(ctx context.Context, spec Spec) error
	Bind(ctx context.Context, source, target string, options ...string) error
	Remount(ctx context.Context, target string, options ...string) error
	Propagate(ctx context.Context, target string, propagation Propagation) error
	Unmount(ctx context.Context, target string) error
	ForceUnmount(ctx context.Context, target string) error
	Remove(ctx context.Context, target string) error
}

// Inspector reads the mount tree.
type Inspector interface {
	Inspect(ctx context.Context, path string) (Info, error)
	Usage(ctx context.Context, path string) (Usage, error)
	List(ctx context.Context) ([]Entry, error)
}

// Formatter works on a device that is not mounted.
type Formatter interface {
	Probe(ctx context.Context, device string) (Contents, error)
	Format(ctx context.Context, device, fsType string, options FormatOptions) error
	AbandonFormat(ctx context.Context, device string) error
	Check(ctx context.Context, device string, policy CheckPolicy) error
}

// Filesystems mounts and grows a device's filesystem, and sets the group of its files.
type Filesystems interface {
	MountDevice(ctx context.Context, filesystem Filesystem) (Mounted, error)
	Grow(ctx context.Context, path string) (grew bool, err error)
	SetGroup(ctx context.Context, path string, group Group) error
}

// Interface is everything that a System does.
type Interface interface {
	Mounter
	Inspector
	Formatter
	Filesystems
}

// System works on one host's mounts and filesystems. It is safe for concurrent use and needs no closing.
type System struct {
	config      Config
	backend     sys.Backend
	tools       *toollimit.Limiter
	deviceSlots deviceSlots
	// pendingStats holds the running statfs of each network or FUSE mount.
	pendingStats task.SingleFlight[sys.MountStat, sys.FSStat]
}

var _ Interface = (*System)(nil)

// New returns a System. It makes no system calls.
func New(config Config) *System {
	if config.Logger == nil {
		config.Logger = slog.New(slog.DiscardHandler)
	}
	if config.Progress == nil {
		config.Progress = func(Progress) {}
	}
	config.AnswerTimeout = cmp.Or(max(0, config.AnswerTimeout), 2*time.Second)
	return &System{
		config:  config,
		backend: linux.BackendFor(config.Namespace),
		tools:   toollimit.New(config.MaxTools),
	}
}

func (s *System) sysfs() blockdev.Sysfs { return blockdev.Sysfs{Backend: s.backend} }
