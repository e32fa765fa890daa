package lvm

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sort"
	"strings"

	"github.com/blockdock/blockdock/internal/errdefs"
)

// PoolSpec describes a thin pool. Sizes are in bytes.
type PoolSpec struct {
	Name string
	// Size is the minimum data size. Zero means all of the group's free space.
	Size int64
	// MetadataSize defaults to 64 bytes for each chunk, and at least 4 MiB. LVM keeps a spare of the same size.
	MetadataSize int64
	// ChunkSize is a power of two from 64 KiB to 1 GiB. It defaults to the smallest at which the metadata can address
	// the pool.
	ChunkSize int64
	Tags      []string
}

// Pool describes a thin pool at one moment. Sizes are in bytes.
type Pool struct {
	Name                          string
	Size, MetadataSize, ChunkSize int64
	// Free is the unallocated data space. It is zero while the pool is inactive, since usage is then unknown.
	Free int64
	// Promised is the sum of the sizes of its volumes and snapshots, and Headroom what Config.Overcommit still allows.
	Promised, Headroom int64
	// Zeroes reports that the pool zeroes each block that it allocates.
	Zeroes bool
	Tags   []string
	Status
}

const (
	minChunkSize, maxChunkSize = 64 * kib, 1024 * mib
	// maxPoolMetadata is just under what the kernel can address.
	minPoolMetadata, maxPoolMetadata = 4 * mib, 16128 * mib
	metadataPerChunk                 = 64
)

func (spec PoolSpec) clean() (_ PoolSpec, err error) {
	spec.Name, err = cleanName("pool", spec.Name)
	if err != nil {
		return spec, err
	}
	spec.Tags, err = cleanTags(spec.Tags)
	if err != nil {
		return spec, err
	}
	if spec.ChunkSize != 0 && (spec.ChunkSize < minChunkSize || spec.ChunkSize > maxChunkSize || !isPowerOfTwo(spec.ChunkSize)) {
		return spec, errdefs.Errorf(ErrInvalid, "PoolSpec.ChunkSize %d is not a power of two from 64 KiB to 1 GiB", spec.ChunkSize)
	}
	if spec.MetadataSize < 0 || spec.MetadataSize > maxPoolMetadata {
		return spec, errdefs.Errorf(ErrInvalid, "PoolSpec.MetadataSize %d is negative or above %s", spec.MetadataSize, formatSize(maxPoolMetadata))
	}
	return spec, bounds{size: spec.Size}.validate()
}

// withSizes fills in the defaults for a pool with size bytes of data space.
func (spec PoolSpec) withSizes(size, extentSize int64) PoolSpec {
	if spec.ChunkSize == 0 {
		spec.ChunkSize = minChunkSize
		for size/spec.ChunkSize*metadataPerChunk > maxPoolMetadata && spec.ChunkSize < maxChunkSize {
			spec.ChunkSize *= 2
		}
	}
	metadata := cmp.Or(spec.MetadataSize, min(maxPoolMetadata, size/spec.ChunkSize*metadataPerChunk))
	spec.Size, spec.MetadataSize = roundUp(size, max(extentSize, spec.ChunkSize)), roundUp(max(metadata, minPoolMetadata), extentSize)
	return spec
}

// poolCost returns the free space needed to create or extend a pool to spec, a result of withSizes.
func (s *groupState) poolCost(spec PoolSpec) int64 {
	var data, metadata, spare int64
	if v := s.byName[spec.Name]; v != nil {
		data, metadata = v.Size, s.metadataSize(v)
	}
	for name, v := range s.byName {
		if strings.HasSuffix(name, "_pmspare]") {
			spare = v.Size
		}
	}
	cost := max(0, spec.Size-data)
	if spec.MetadataSize > metadata {
		cost += spec.MetadataSize - metadata + max(0, spec.MetadataSize-spare)
	}
	return cost
}

func (s *groupState) metadataSize(pool *volumeRecord) int64 {
	if v := s.byName["["+pool.Name+"_tmeta]"]; v != nil {
		return v.Size
	}
	return 0
}

// largestPoolSize returns the maximum data size that a pool can be created with or extended to.
func (s *groupState) largestPoolSize(spec PoolSpec) int64 {
	free := s.largestVolumeSize(Layout{})
	extents := sort.Search(int(s.Size/s.ExtentSize), func(n int) bool {
		return s.poolCost(spec.withSizes(int64(n+1)*s.ExtentSize, s.ExtentSize)) > free
	})
	return int64(extents) * s.ExtentSize
}

func (s *groupState) checkSpaceForPool(spec PoolSpec, size int64) error {
	if sized := spec.withSizes(size, s.ExtentSize); s.poolCost(sized) > s.largestVolumeSize(Layout{}) {
		return s.newNoSpaceError(fmt.Sprintf("a pool of %s with %s of metadata and as much spare", formatSize(sized.Size), formatSize(sized.MetadataSize)), s.largestPoolSize(spec))
	}
	return nil
}

// CreatePool creates a thin pool that zeroes new blocks. An existing pool that is at least as large, with the same
// chunk size if one is given, satisfies the call. Remove removes an empty pool.
func (g *Group) CreatePool(ctx context.Context, spec PoolSpec) (Pool, error) {
	spec, err := spec.clean()
	if err == nil {
		err = ValidateName(g.name, spec.Name)
	}
	if err != nil {
		return Pool{}, err
	}
	return g.withVolumeLocks(ctx, "create-pool", []string{spec.Name}, func(ctx context.Context, s *groupState) (Pool, error) {
		s, v, err := g.findOrClearVolume(ctx, s, spec.Name, spec.checkSatisfied)
		if err != nil {
			return Pool{}, err
		}
		if v == nil {
			size := cmp.Or(spec.Size, s.largestPoolSize(spec), 1)
			sized := spec.withSizes(size, s.ExtentSize)
			err := g.runAllocation(ctx, s, func(s *groupState) error { return s.checkSpaceForPool(spec, size) },
				createPool(g.name, spec.Name, g.newTags(spec.Tags, "", tagPending), sized.Size/s.ExtentSize, sized.MetadataSize, sized.ChunkSize))
			if err == nil {
				err = g.updateStateTags(context.WithoutCancel(ctx), s, spec.Name, nil, []string{tagPending})
			}
			if err != nil {
				return Pool{}, g.rollBackCreate(ctx, spec.Name, err)
			}
		}
		return g.Pool(ctx, spec.Name)
	})
}

func (spec PoolSpec) checkSatisfied(v *volumeRecord) error {
	switch {
	case v.Layout.Type != ThinPool:
		return errdefs.Errorf(ErrConflict, "%s exists and is %s, not a thin pool", v.Name, v.Layout)
	case v.Size < spec.Size:
		return errdefs.Errorf(ErrConflict, "pool %s exists and has %s, less than %s; ExtendPool grows it", v.Name, formatSize(v.Size), formatSize(spec.Size))
	case spec.ChunkSize != 0 && spec.ChunkSize != v.chunkSize:
		return errdefs.Errorf(ErrConflict, "pool %s exists and has chunks of %s, not %s", v.Name, formatSize(v.chunkSize), formatSize(spec.ChunkSize))
	}
	return nil
}

// ExtendPool grows a pool to at least the Size and MetadataSize of spec, with the defaults of CreatePool.
func (g *Group) ExtendPool(ctx context.Context, spec PoolSpec) (Pool, error) {
	spec, err := spec.clean()
	if err != nil {
		return Pool{}, err
	}
	return g.modifyVolume(ctx, "extend-pool", spec.Name, func(ctx context.Context, s *groupState, v *volumeRecord) (Pool, error) {
		if _, err := s.findPool(v.Name); err != nil {
			return Pool{}, err
		}
		spec.ChunkSize = v.chunkSize
		size := max(v.Size, cmp.Or(spec.Size, s.largestPoolSize(spec)))
		sized := spec.withSizes(size, s.ExtentSize)
		var steps []command
		if sized.MetadataSize > s.metadataSize(v) && (size > v.Size || spec.MetadataSize > 0) {
			steps = append(steps, extendPoolMetadata(s.qualifiedName(v.Name), sized.MetadataSize))
		}
		if size > v.Size {
			steps = append(steps, extendVolume(s.qualifiedName(v.Name), sized.Size))
		}
		for _, step := range steps {
			if err := g.runAllocation(ctx, s, func(s *groupState) error { return s.checkSpaceForPool(spec, size) }, step); err != nil {
				return Pool{}, err
			}
		}
		return g.Pool(ctx, v.Name)
	})
}

// Pool returns a thin pool with its usage and health. It runs lvm.
func (g *Group) Pool(ctx context.Context, name string) (Pool, error) {
	name, err := cleanName("pool", name)
	if err != nil {
		return Pool{}, err
	}
	return g.query(ctx, "pool", name, func(ctx context.Context, s *groupState) (Pool, error) {
		v, err := s.findPool(name)
		if err != nil {
			return Pool{}, err
		}
		return g.describePool(ctx, s, v)
	})
}

// Pools returns every thin pool, sorted by name.
func (g *Group) Pools(ctx context.Context) ([]Pool, error) {
	return g.query(ctx, "pool", g.name, func(ctx context.Context, s *groupState) (pools []Pool, _ error) {
		for _, v := range s.volumes {
			if v.Layout.Type == ThinPool {
				pool, err := g.describePool(ctx, s, v)
				if err != nil {
					return nil, err
				}
				pools = append(pools, pool)
			}
		}
		return pools, nil
	})
}

func (s *groupState) findPool(name string) (*volumeRecord, error) {
	switch v := s.byName[name]; {
	case v == nil:
		return nil, errdefs.Errorf(ErrNotFound, "group %s has no thin pool %s", s.Name, name)
	case v.Layout.Type != ThinPool:
		return nil, errdefs.Errorf(ErrInvalid, "%s is %s, not a thin pool", s.qualifiedName(name), v.Layout)
	default:
		return v, nil
	}
}

func (g *Group) describePool(ctx context.Context, s *groupState, v *volumeRecord) (Pool, error) {
	status, err := g.readStatus(ctx, s, v.Name)
	if err != nil {
		return Pool{}, err
	}
	pool := Pool{
		Name: v.Name, Size: v.Size, MetadataSize: s.metadataSize(v), ChunkSize: v.chunkSize, Zeroes: v.zeroes,
		Tags: slices.Clone(v.Tags), Status: status,
	}
	for _, thin := range s.dependents(v) {
		pool.Promised += thin.Size
	}
	allowed := int64(min(float64(v.Size)*g.host.config.Overcommit, float64(maxSize)))
	pool.Headroom = max(0, allowed-pool.Promised) / s.ExtentSize * s.ExtentSize
	if status.DataPercent >= 0 {
		pool.Free = int64(float64(v.Size) * (100 - status.DataPercent) / 100)
	}
	return pool, nil
}

// runPoolAllocation runs commands that add extraBytes to a pool's provisioned size, if its limits allow that. The pool's
// lock keeps two callers, in any process, from using the same headroom.
func (g *Group) runPoolAllocation(ctx context.Context, name string, extraBytes int64, commands ...command) error {
	ctx, unlock, err := g.acquireLock(ctx, "pool", name)
	if err != nil {
		return err
	}
	defer unlock()
	s, err := g.loadCachedState(ctx)
	if err != nil {
		return err
	}
	v, err := s.findPool(name)
	if err != nil {
		return err
	}
	if err := g.repairMappings(ctx, s, name); err != nil {
		return err
	}
	pool, err := g.describePool(ctx, s, v)
	if err == nil && pool.DataPercent < 0 && pool.Problem == "" { // Only an active pool reports its usage.
		if err = g.ensureActive(ctx, s, v); err == nil {
			pool, err = g.describePool(ctx, s, v)
		}
	}
	if err == nil {
		err = g.checkPoolLimits(s, v, pool, extraBytes)
	}
	if err == nil {
		err = g.checkNoForeignDevices(ctx, s, v, pool.Status)
	}
	if err == nil && pool.DataPercent > 0 && commands[0].args[0] == "lvcreate" {
		err = g.checkNextThinID(ctx, s, v)
	}
	for _, step := range commands {
		if err == nil {
			err = g.runChange(ctx, s, step)
			ctx = context.WithoutCancel(ctx)
		}
	}
	return err
}

func (g *Group) checkPoolLimits(s *groupState, v *volumeRecord, pool Pool, extraBytes int64) error {
	if err := cmp.Or(v.checkReady(), g.checkPoolZeroing(s, v)); err != nil {
		return err
	}
	config := g.host.config
	var problem string
	switch {
	case s.isPartial():
		problem = "a device of the group is missing"
	case pool.Problem != "":
		problem = pool.Problem
	case pool.DataPercent >= config.MaxDataPercent:
		problem = fmt.Sprintf("the data space is %.2f%% full, and the limit is %v%%", pool.DataPercent, config.MaxDataPercent)
	case pool.MetadataPercent >= config.MaxMetadataPercent:
		problem = fmt.Sprintf("the metadata is %.2f%% full, and the limit is %v%%", pool.MetadataPercent, config.MaxMetadataPercent)
	case extraBytes > pool.Headroom:
		problem = fmt.Sprintf("the maximum size is %s, at an overcommit ratio of %v", formatSize(pool.Headroom), config.Overcommit)
	default:
		return nil
	}
	return errdefs.Errorf(ErrNoSpace, "pool %s has insufficient space for %s: %s (size %s, %s unwritten, %s provisioned); extend the pool or remove a volume",
		s.qualifiedName(v.Name), formatSize(extraBytes), problem, formatSize(pool.Size), formatSize(pool.Free), formatSize(pool.Promised))
}

func (g *Group) checkPoolZeroing(s *groupState, pool *volumeRecord) error {
	if pool.zeroes || g.host.config.NoErase {
		return nil
	}
	return errdefs.Errorf(ErrUnsafe, "pool %s does not zero new blocks, so one volume could read another's old data; run \"lvchange --zero y %[1]s\", or set Config.NoErase",
		s.qualifiedName(pool.Name))
}
