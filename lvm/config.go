package lvm

import (
	"cmp"
	"log/slog"
	"time"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/validate"
)

type (
	// Namespace runs a function in other Linux namespaces, as nsenter.Open provides.
	Namespace = blockdock.Namespace
	// Step describes one finished call, or one lvm command within it.
	Step = blockdock.Step
	// Progress describes an "erase" or a "copy", in bytes.
	Progress = blockdock.Progress
)

// Config holds the settings. The zero value works, and is the safe choice.
type Config struct {
	// Namespace is where lvm runs and devices are opened. Nil means the caller's own.
	Namespace Namespace
	// Owner is a tag added to everything created. An object without it is never changed until it is adopted.
	Owner string
	// NoErase lets Remove free a volume without erasing it, and allows thin pools that do not zero new blocks.
	NoErase bool

	// Overcommit is the maximum ratio of the total size of a thin pool's volumes and snapshots to its own size. Zero
	// means 1.
	Overcommit float64
	// MaxDataPercent and MaxMetadataPercent are the usage at which a thin pool refuses new volumes, snapshots and
	// extensions. Zero means 95 and 80.
	MaxDataPercent, MaxMetadataPercent float64

	// NoUdev makes lvm create device nodes itself and not wait for udev. It is implied where udev is not running, and in
	// a process outside the host's IPC namespace, where the wait would never end.
	NoUdev bool
	// AsyncIO keeps lvm's asynchronous I/O enabled, although its teardown takes most of a command's time. By default
	// only groups of more than 16 devices use it.
	AsyncIO bool
	// SystemDir holds lvm.conf. It defaults to $LVM_SYSTEM_DIR in the caller's own namespace, or else /etc/lvm.
	SystemDir string
	// RunDir holds a few small files that need not survive a reboot. It defaults to /run/blockdock/lvm, and must be
	// writable only by root.
	RunDir string

	// Timeout bounds a call whose context has no deadline. Zero means two minutes.
	Timeout time.Duration
	Logger  *slog.Logger
	// Observe and Progress, if set, may be called from several goroutines at once.
	Observe  func(Step)
	Progress func(Progress)
}

const maxOvercommit = 1000

func (c Config) withDefaults() (Config, error) {
	c.Owner = validate.Trim(c.Owner)
	c.Overcommit = cmp.Or(c.Overcommit, 1)
	c.MaxDataPercent = cmp.Or(c.MaxDataPercent, 95)
	c.MaxMetadataPercent = cmp.Or(c.MaxMetadataPercent, 80)
	c.RunDir = cmp.Or(c.RunDir, "/run/blockdock/lvm")
	c.Logger = cmp.Or(c.Logger, slog.New(slog.DiscardHandler))
	if c.Progress == nil {
		c.Progress = func(Progress) {}
	}
	inRange := func(value, maxCount float64) bool { return value > 0 && value <= maxCount } // False for NaN.
	if !inRange(c.Overcommit, maxOvercommit) {
		return c, errdefs.Errorf(ErrInvalid, "Config.Overcommit %v must be above 0 and at most %d", c.Overcommit, maxOvercommit)
	}
	if !inRange(c.MaxDataPercent, 100) || !inRange(c.MaxMetadataPercent, 100) {
		return c, errdefs.Errorf(ErrInvalid, "Config.MaxDataPercent %v and Config.MaxMetadataPercent %v must each be above 0 and at most 100",
			c.MaxDataPercent, c.MaxMetadataPercent)
	}
	if c.Owner != "" {
		if err := validateTag(c.Owner); err != nil {
			return c, err
		}
	}
	if err := validate.Path("SystemDir", cmp.Or(c.SystemDir, "/")); err != nil {
		return c, err
	}
	return c, validate.Path("RunDir", c.RunDir)
}
