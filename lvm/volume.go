package lvm

import (
	"context"
	"encoding/base64"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/sys"
)

// Volume describes a logical volume or a snapshot at one moment.
type Volume struct {
	Name, UUID string
	// Label is the caller's own name for it, from Spec.Label.
	Label string
	// Size is the device's size in bytes. StoreSize is the size of a thick snapshot's copy-on-write store.
	Size, StoreSize int64
	// Path is the device node in the group's namespace, and Active reports that it resolves to the volume. A pool has
	// none.
	Path   string
	Active bool
	Layout Layout
	State  State
	// IsSnapshot distinguishes a snapshot from a volume. Source names the origin of a snapshot, clone or restored
	// volume, which may no longer exist.
	IsSnapshot bool
	Source     string
	Tags       []string
	Created    time.Time
	// FilesystemOnly reports that the volume, or its source, was created with Spec.FilesystemOnly. Its unwritten extents
	// may hold data of other volumes, so it must not be used as a raw block volume.
	FilesystemOnly bool
}

// State reports whether a volume's creation or removal is incomplete. An incomplete volume counts as used space.
type State string

// The states of a volume.
const (
	Ready State = "ready"
	// Pending ends with a retry of the call that created the volume, or with Remove.
	Pending State = "pending"
	// Erasing ends with Remove or FinishRemovals.
	Erasing State = "erasing"
)

// State tags are the LVM tags in which this package stores its own state, so that it changes atomically with the
// metadata.
const (
	stateTagPrefix = "blockdock:"
	tagPending     = stateTagPrefix + "pending"
	// tagErasing is followed by the number of bytes that are durably erased.
	tagErasing = stateTagPrefix + "erasing="
	// tagGrowing is followed by the size that a blank volume had before its new space was zeroed.
	tagGrowing = stateTagPrefix + "growing="
	// tagFilesystemOnly records Spec.FilesystemOnly.
	tagFilesystemOnly = stateTagPrefix + "filesystem-only"
	// tagNoDevice marks a volume that was created with activation disabled.
	tagNoDevice   = stateTagPrefix + "no-device"
	tagLabel      = stateTagPrefix + "label="
	tagSnapshotOf = stateTagPrefix + "snapshot-of="
	tagCopyOf     = stateTagPrefix + "copy-of="
)

var labelEncoding = base64.RawURLEncoding

// volumeRecord is a volume as parsed from a report.
type volumeRecord struct {
	Volume
	origin, pool string
	stateTags    []string
	// imageCount is the number of stripes, mirrors and parity devices of the last segment.
	imageCount int
	// thinID is the device ID of a thin volume in its pool.
	thinID int64
	// chunkSize and zeroes belong to a pool.
	chunkSize int64
	zeroes    bool
}

func (v *volumeRecord) readTags(tags []string) {
	for _, tag := range tags {
		if strings.HasPrefix(tag, stateTagPrefix) {
			v.stateTags = append(v.stateTags, tag)
		} else {
			v.Tags = append(v.Tags, tag)
		}
	}
	slices.Sort(v.Tags)
	v.State, v.Source, v.IsSnapshot = Ready, v.origin, v.origin != ""
	v.FilesystemOnly = slices.Contains(v.stateTags, tagFilesystemOnly)
	if slices.Contains(v.stateTags, tagPending) {
		v.State = Pending
	}
	if _, erasing := v.findStateTag(tagErasing); erasing {
		v.State = Erasing
	}
	if source, found := v.findStateTag(tagSnapshotOf); found {
		v.Source, v.IsSnapshot = source, true
	} else if source, found := v.findStateTag(tagCopyOf); found {
		v.Source, v.IsSnapshot = source, false
	}
	if encoded, found := v.findStateTag(tagLabel); found {
		if label, err := labelEncoding.DecodeString(encoded); err == nil {
			v.Label = string(label)
		}
	}
}

func (v *volumeRecord) findStateTag(key string) (value string, found bool) {
	for _, tag := range v.stateTags {
		if value, found = strings.CutPrefix(tag, key); found {
			return value, true
		}
	}
	return "", false
}

// parseOffsetTag returns the offset in the state tag with that key, if it is an integer within the volume.
func (v *volumeRecord) parseOffsetTag(key string) (int64, bool) {
	value, _ := v.findStateTag(key)
	offset, err := strconv.ParseInt(value, 10, 64)
	if err != nil || offset < 0 || offset > v.Size {
		return 0, false
	}
	return offset, true
}

func (v *volumeRecord) checkReady() error {
	switch v.State {
	case Pending:
		return errdefs.Errorf(ErrNotReady, "the creation of volume %s is incomplete; retry that call, or remove the volume", v.Name)
	case Erasing:
		return errdefs.Errorf(ErrNotReady, "volume %s is being erased; Remove finishes that", v.Name)
	}
	return nil
}

// export returns a copy that the caller may change.
func (v *volumeRecord) export() Volume {
	volume := v.Volume
	volume.Tags = slices.Clone(volume.Tags)
	return volume
}

// describeVolume returns the exported volume, with Active read from the kernel.
func (g *Group) describeVolume(s *groupState, v *volumeRecord) (Volume, error) {
	volume := v.export()
	node, err := g.findDeviceNumber(s, v.Name, v.Path)
	volume.Active = !node.IsZero()
	return volume, err
}

// Volume looks up a volume, snapshot or pool, in any State. It fails with ErrNotFound.
func (g *Group) Volume(ctx context.Context, name string) (Volume, error) {
	name, err := cleanName("volume", name)
	if err != nil {
		return Volume{}, err
	}
	return g.query(ctx, "lookup", name, func(_ context.Context, s *groupState) (Volume, error) {
		v, err := s.findVolume(name)
		if err != nil {
			return Volume{}, err
		}
		return g.describeVolume(s, v)
	})
}

// List returns the volumes that have all of the given tags, sorted by name. It includes incomplete volumes, and excludes
// snapshots and pools.
func (g *Group) List(ctx context.Context, tags ...string) ([]Volume, error) {
	return g.listVolumes(ctx, tags, func(v *volumeRecord) bool { return !v.IsSnapshot && v.Layout.Type != ThinPool })
}

// Snapshots is List for snapshots.
func (g *Group) Snapshots(ctx context.Context, tags ...string) ([]Volume, error) {
	return g.listVolumes(ctx, tags, func(v *volumeRecord) bool { return v.IsSnapshot })
}

func (g *Group) listVolumes(ctx context.Context, tags []string, matches func(*volumeRecord) bool) ([]Volume, error) {
	tags, err := cleanTags(tags)
	if err != nil {
		return nil, err
	}
	return g.query(ctx, "list", g.name, func(_ context.Context, s *groupState) ([]Volume, error) {
		var dir string
		var nodes []string // One ReadDir avoids a Stat for each inactive volume.
		volumes := make([]Volume, 0, len(s.volumes))
		for _, v := range s.volumes {
			if !matches(v) || len(findMissingTags(v.Tags, tags)) > 0 {
				continue
			}
			if volumeDir := strings.TrimSuffix(v.Path, v.Name); volumeDir != dir {
				if nodes, err = g.host.backend.ReadDir(volumeDir); err != nil && !sys.IsAbsent(err) {
					return nil, err
				}
				dir = volumeDir
			}
			volume := v.export()
			if _, present := slices.BinarySearch(nodes, v.Name); present {
				if volume, err = g.describeVolume(s, v); err != nil {
					return nil, err
				}
			}
			volumes = append(volumes, volume)
		}
		return volumes, nil
	})
}

// Rename gives a volume, snapshot or pool a new name. It succeeds if only the new name exists, and fails with
// ErrConflict if both do.
func (g *Group) Rename(ctx context.Context, from, to string) (Volume, error) {
	from, err := cleanName("volume", from)
	if err != nil {
		return Volume{}, err
	}
	if to, err = g.cleanNewName(to, ""); err != nil {
		return Volume{}, err
	}
	return g.withVolumeLocks(ctx, "rename", []string{from, to}, func(ctx context.Context, s *groupState) (Volume, error) {
		taken := s.byName[to] != nil
		if taken && (from == to || s.byName[from] == nil) {
			v, err := g.findUsableVolume(s, to)
			if err != nil {
				return Volume{}, err
			}
			return g.describeVolume(s, v)
		}
		if _, err := g.findUsableVolume(s, from); err != nil {
			return Volume{}, err
		}
		if taken {
			return Volume{}, errdefs.Errorf(ErrConflict, "cannot rename %s: volume %s exists", s.qualifiedName(from), to)
		}
		if err := g.runChange(ctx, s, renameVolume(g.name, from, to)); err != nil {
			return Volume{}, err
		}
		return g.describeCurrentVolume(ctx, to)
	})
}
