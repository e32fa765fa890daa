package attach

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/blockdock/blockdock/internal/blockdev/diskname"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/mount"
)

// identity is what the last successful Stage found. After a reboot, a path such as /dev/sdb can resolve to another
// disk, so it constrains each later Stage until Unstage. It only forbids, and never authorizes a format.
type identity struct {
	// UUID is the filesystem's. It is empty for raw block.
	UUID     string `json:"uuid,omitempty"`
	DeviceID string `json:"deviceID,omitempty"`
}

// expectedIdentity returns the zero value unless a Stage has succeeded since the last Unstage. r may be nil.
func (r *record) expectedIdentity(requested []layerRecord) identity {
	if r == nil {
		return identity{}
	}
	expected := r.Expected
	if expected == (identity{}) && (r.Staged || r.UUID != "") {
		expected.UUID = r.UUID
		if top := r.topAttachment(); top != nil {
			expected.DeviceID = top.Device.ID
		}
	}
	// Raw block has no UUID that could follow the volume to another Source.
	if expected.UUID == "" && !equalSpecs(r.Layers, requested) {
		return identity{}
	}
	return expected
}

func equalSpecs(a, b []layerRecord) bool {
	return slices.EqualFunc(a, b, func(a, b layerRecord) bool { return a.Kind == b.Kind && bytes.Equal(a.Spec, b.Spec) })
}

// constrain forbids a format, and a filesystem with another UUID unless device is provably the same disk: on that,
// another node may have restored a backup or changed the UUID.
func (expected identity) constrain(filesystem *mount.Filesystem, device Device) {
	if expected.UUID == "" {
		return
	}
	filesystem.NeverFormat = true
	if !diskname.SameID(expected.DeviceID, device.ID) {
		filesystem.UUID = expected.UUID
	}
}

// verifyRawDevice refuses a raw device that is provably another disk.
func (expected identity) verifyRawDevice(device Device) error {
	if expected.DeviceID == "" || device.ID == "" || diskname.SameID(expected.DeviceID, device.ID) {
		return nil
	}
	return errdefs.Errorf(ErrOccupied, "device ID mismatch: expected %q, but %s has %q", expected.DeviceID, device.Path, device.ID)
}

// explainMismatch adds the cause and the remedy to a refusal that may be due to the record.
func (v *volume) explainMismatch(expected identity, err error) error {
	if expected == (identity{}) || !errors.Is(err, ErrOccupied) && !errors.Is(err, mount.ErrNoFilesystem) {
		return err
	}
	contents := "raw block data"
	if expected.UUID != "" {
		contents = "filesystem " + expected.UUID
	}
	return fmt.Errorf("%w; the volume held %s on device ID %q when it was last staged here, so the source may resolve to another disk; "+
		"if the volume was replaced on purpose, call Unstage or delete %s", err, contents, expected.DeviceID, v.recordFile)
}

// verifySameDevice checks that a device which Publish attached again is the one that the previous record names.
func verifySameDevice(previous *record, layer int, device Device) error {
	var before Device
	if attachment := previous.Layers[layer].Attachment; attachment != nil {
		before = attachment.Device
	}
	// For a disk without an ID, mountFilesystem verifies the filesystem's UUID instead.
	if diskname.SameID(before.ID, device.ID) || before.ID == "" && !previous.Block {
		return nil
	}
	return errdefs.Errorf(ErrNotStaged, "device ID is missing or differs: expected %q, but %s has %q; call Stage again", before.ID, device.Path, device.ID)
}
