package cloud

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/devwatch"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/validate"
)

// diskLocator finds and rescans a disk. Each cloud's Source builds one from its fields.
type diskLocator struct {
	wholeDisk devwatch.Selector
	partition int
	// scanner selects the controllers to scan for a disk that was attached without a hot-plug event.
	scanner busScanner
	// isSlot means that the disk is selected by its address, for which the kernel may have cached a previous disk's
	// data.
	isSlot bool
}

func newInvalidLocator(format string, args ...any) diskLocator {
	return diskLocator{wholeDisk: devwatch.Invalid(fmt.Errorf(format, args...))}
}

func (locator diskLocator) selector() devwatch.Selector {
	return locator.wholeDisk.Partition(locator.partition)
}

func (locator diskLocator) waitForDevice(ctx context.Context, host attach.Host) (attach.Attachment, error) {
	if locator.isSlot {
		_ = locator.rescanDevice(ctx, host) // The wait reports a disk that is absent or unreadable.
	}
	stop := locator.scanner.startScanning(ctx, host, locator.wholeDisk)
	device, err := host.Devices().Wait(ctx, locator.selector())
	if scanErr := stop(); err != nil && scanErr != nil {
		err = fmt.Errorf("%w; the bus scan also failed: %v", err, scanErr) //nolint:errorlint // The wait's error decides the kind.
	}
	return attach.Attachment{Device: device, Borrowed: true}, err
}

// rescanInterval is the delay between rescans of a disk that does not report its new size yet.
const rescanInterval = time.Second

func (locator diskLocator) waitForSize(ctx context.Context, host attach.Host, size int64) error {
	if locator.partition != 0 {
		return locator.checkPartitionSize(ctx, host, size)
	}
	for {
		if device, err := host.Devices().Find(ctx, locator.wholeDisk); err != nil || size > 0 && device.Size >= size {
			return err
		}
		if err := locator.rescanDevice(ctx, host); err != nil {
			return err
		}
		attemptCtx, cancel := context.WithTimeout(ctx, rescanInterval)
		_, err := host.Devices().WaitSize(attemptCtx, locator.wholeDisk, size)
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil {
			return err
		}
	}
}

// checkPartitionSize does not resize the partition: the partition table is the volume's data.
func (locator diskLocator) checkPartitionSize(ctx context.Context, host attach.Host, size int64) error {
	if err := locator.rescanDevice(ctx, host); err != nil {
		return err
	}
	device, err := host.Devices().Find(ctx, locator.selector())
	if err == nil && device.Size < size {
		// A retry cannot succeed, and after a non-final code kubelet fails every later mount of the volume.
		return errdefs.WithCode(blockdock.CodeOutOfRange, errdefs.Errorf(devwatch.ErrTooSmall,
			"expand %s: the partition has %d bytes, not %d; grow it first, as growpart does", device.Path, device.Size, size))
	}
	return err
}

var (
	uuidDigits     = regexp.MustCompile(`^[0-9a-f]{32}$`)
	uuidSeparators = strings.NewReplacer("-", "", " ", "", "{", "", "}", "")
)

// parseUUID returns the 32 digits of a UUID that may have one of several prefixes.
func parseUUID(value string, prefixes ...string) (digits string, ok bool) {
	value = validate.Normalize(value)
	for _, prefix := range prefixes {
		value = strings.TrimPrefix(value, prefix)
	}
	digits = uuidSeparators.Replace(value)
	return digits, uuidDigits.MatchString(digits)
}
