package mount

import (
	"context"
	"errors"
	"slices"
	"strings"

	mountutils "k8s.io/mount-utils"

	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/mountopt"
)

// FormatAndMount is [System.MountDevice] with the arguments of mount-utils' method. It formats only a device that it
// has read and found blank, and refuses one that is missing, unreadable, damaged or full of unknown data.
//
// Where mount-utils has a MountErrorType for a failure, the error is a MountError of that type.
func (k *KubeMounter) FormatAndMount(source, target, fsType string, options []string) error {
	return k.FormatAndMountSensitive(source, target, fsType, options, nil)
}

// FormatAndMountSensitive is FormatAndMount with more options, which stay out of errors.
func (k *KubeMounter) FormatAndMountSensitive(source, target, fsType string, options, sensitiveOptions []string) error {
	return k.FormatAndMountSensitiveWithFormatOptions(source, target, fsType, options, sensitiveOptions, nil)
}

// FormatAndMountSensitiveWithFormatOptions is FormatAndMountSensitive with more arguments for mkfs.
func (k *KubeMounter) FormatAndMountSensitiveWithFormatOptions(source, target, fsType string, options, sensitiveOptions, formatOptions []string) error {
	_, err := k.system.MountDevice(context.Background(), Filesystem{
		Device: source, Target: target, FSType: fsType,
		Options: slices.Concat(options, sensitiveOptions), Format: FormatOptions{Extra: formatOptions}, likeMount8: true,
	})
	if err == nil {
		return nil
	}
	// Errors contain options in their parsed form. Flags such as "ro" are not secret.
	sensitive, _ := mountopt.Parse(sensitiveOptions)
	message := errdefs.Redact(err.Error(), request{Secrets: slices.Concat(sensitive.Data, sensitive.KernelData())}.listSecrets())
	if kind := toMountErrorType(err); kind != mountutils.UnknownMountError || message != err.Error() {
		// It is not wrapped, since callers assert its type.
		return mountutils.MountError{Type: kind, Message: message}
	}
	return toOSError(err)
}

func toMountErrorType(err error) mountutils.MountErrorType {
	var tool *ToolError
	switch {
	case errors.Is(err, ErrOccupied):
		return mountutils.FilesystemMismatch
	case errors.Is(err, ErrCorrupt):
		return mountutils.HasFilesystemErrors
	case errors.Is(err, ErrNoFilesystem):
		return mountutils.UnformattedReadOnly
	case errors.Is(err, ErrUnreadable):
		return mountutils.GetDiskFormatFailed
	case errors.Is(err, ErrTooSmall), errors.As(err, &tool) && strings.HasPrefix(tool.Command, "mkfs."):
		return mountutils.FormatFailed
	}
	return mountutils.UnknownMountError
}

// GetDiskFormat returns the type of what a device holds, or a description if that has no type. It returns "" only
// for a device that it has read and found blank, or on which FormatAndMount has an interrupted format to finish.
func (k *KubeMounter) GetDiskFormat(disk string) (string, error) {
	contents, err := k.system.Probe(context.Background(), disk)
	if err != nil || contents.Verdict == Blank || contents.Unfinished {
		return "", toOSError(err)
	}
	return contents.String(), nil
}
