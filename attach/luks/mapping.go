package luks

import (
	"context"
	"errors"
	"fmt"
	"syscall"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/validate"
)

// volume holds the parameters of one call on an encrypted volume.
type volume struct {
	host    attach.Host
	request attach.Request
	lower   attach.Device
	// mapName is the device-mapper name. It is derived from the volume ID, so the mapping can be found without a
	// record.
	mapName string
}

func newVolume(host attach.Host, request attach.Request) volume {
	return volume{host, request, request.Lower.Device, "luks-blockdock-" + validate.Digest(request.ID)}
}

// withDisk calls use with the verified open device. If the device is claimed, the error lists its holders.
func (v volume) withDisk(device attach.Device, mode blockdock.DiskMode, use func(blockdock.Disk) error) error {
	disk, err := v.host.OpenDisk(device, mode)
	if errors.Is(err, syscall.EBUSY) {
		return v.host.NewBusyError(device, err)
	} else if err != nil {
		return err
	}
	defer disk.Close()
	return use(disk)
}

func (v volume) requireUnclaimed() error {
	return v.withDisk(v.lower, blockdock.DiskUnclaimed, func(blockdock.Disk) error { return nil })
}

type mappingState int

const (
	mappingAbsent mappingState = iota
	mappingUsable
	// mappingIncomplete is a mapping that cryptsetup did not finish, or whose lower device is gone.
	mappingIncomplete
	// mappingForeign is a mapping of the same name on another device.
	mappingForeign
)

// mapping is the device-mapper device that has the volume's name.
type mapping struct {
	state  mappingState
	device attach.Device
}

func (v volume) findMapping() (mapping, error) {
	number, err := v.host.FindMap(v.mapName, v.lower.Number)
	if err != nil || number.IsZero() {
		return mapping{}, err
	}
	device, err := v.host.Describe(number)
	if err != nil {
		return mapping{}, err
	}
	lowerNumbers, err := v.host.LowerDevices(number)
	if err != nil {
		return mapping{}, err
	}
	m := mapping{mappingIncomplete, device}
	for _, lowerNumber := range lowerNumbers {
		switch {
		case lowerNumber != v.lower.Number && number != v.request.Device.Number:
			m.state = mappingForeign
		case device.Size > 0:
			m.state = mappingUsable
		}
	}
	return m, nil
}

// Exit statuses of cryptsetup that need specific handling.
const (
	statusWrongKey = 2
	statusBusy     = 5
)

func exitStatus(err error) int {
	if toolErr, ok := errors.AsType[*attach.ToolError](err); ok {
		return toolErr.Status
	}
	return 0
}

func (v volume) runTool(ctx context.Context, cmd blockdock.Command) error {
	_, err := v.captureOutput(ctx, cmd)
	return err
}

func (v volume) captureOutput(ctx context.Context, cmd blockdock.Command) (blockdock.Output, error) {
	// udev synchronization hangs in a container that does not share the host's IPC namespace.
	cmd.Env = []string{"DM_DISABLE_UDEV=1"}
	// close and resize run no key derivation, and Unstage must not queue behind the fsck of other volumes.
	if cmd.Name == "cryptsetup" && cmd.Args[0] != "close" && cmd.Args[0] != "resize" {
		release, err := v.host.AcquireToolSlot(ctx, cmd.Name)
		if err != nil {
			return blockdock.Output{}, err
		}
		defer release()
	}
	return v.host.Run(ctx, cmd)
}

func (v volume) runCryptsetup(ctx context.Context, key []byte, args ...string) error {
	return v.runTool(ctx, blockdock.Command{Name: "cryptsetup", Args: args, Stdin: key})
}

func (v volume) isReadOnly() bool { return v.request.ReadOnly || v.lower.ReadOnly }

func (v volume) runCryptsetupOpen(ctx context.Context, key []byte, args ...string) error {
	err := v.runCryptsetup(ctx, key, append([]string{"open", "--type=luks", "--key-file=-"}, args...)...)
	if exitStatus(err) == statusWrongKey {
		return errdefs.Errorf(attach.ErrRefused, "wrong key for %s: %w; check the secret, including any trailing newline", v.lower.Path, err)
	}
	return err
}

func (v volume) testKey(ctx context.Context, key []byte) error {
	return v.runCryptsetupOpen(ctx, key, "--test-passphrase", v.lower.Path)
}

func (v volume) openMapping(ctx context.Context, key []byte, allowDiscards bool) error {
	if err := v.requireUnclaimed(); err != nil {
		return err
	}
	// With the volume key in the kernel's keyring, resizing would need the passphrase, which CSI may not send.
	args := []string{"--disable-keyring"}
	if v.isReadOnly() {
		args = append(args, "--readonly")
	}
	if allowDiscards {
		args = append(args, "--allow-discards")
	}
	err := v.runCryptsetupOpen(ctx, key, append(args, v.lower.Path, v.mapName)...)
	if status := exitStatus(err); status <= 0 || status == statusWrongKey {
		return err
	}
	if g, geometryErr := v.readGeometry(); geometryErr != nil || g.isAligned() {
		return err
	} else if alignErr := v.openWholeSectors(ctx, key, g, allowDiscards); alignErr != nil {
		return fmt.Errorf("%s has %d bytes, which is not a multiple of the sector size %d: %w; resize it to a multiple", v.lower.Path, g.lowerSize, g.sectorSize, alignErr)
	}
	return nil
}

func (v volume) closeMapping(ctx context.Context, m mapping) error {
	if m.device.Size == 0 { // cryptsetup was killed before it activated the table, and cannot close such a mapping.
		return v.runTool(ctx, blockdock.Command{Name: "dmsetup", Args: []string{"remove", "--retry", v.mapName}})
	}
	err := v.runCryptsetup(ctx, nil, "close", v.mapName)
	if exitStatus(err) == statusBusy {
		return v.host.NewBusyError(m.device, err)
	}
	return err
}
