package lvm

import "context"

// These interfaces are subsets of the methods of Group and Host. Package lvmtest has a contract suite for each.

// Finder queries volumes.
type Finder interface {
	Volume(ctx context.Context, name string) (Volume, error)
	List(ctx context.Context, tags ...string) ([]Volume, error)
	Capacity(ctx context.Context, layout Layout) (Capacity, error)
	Status(ctx context.Context, name string) (Status, error)
	Statuses(ctx context.Context) (map[string]Status, error)
}

// Provisioner creates, grows and removes volumes.
type Provisioner interface {
	Create(ctx context.Context, spec Spec) (Volume, error)
	Extend(ctx context.Context, name string, size, limit int64) (Volume, error)
	Remove(ctx context.Context, name string) error
}

// Activator creates and removes the devices of volumes.
type Activator interface {
	Activate(ctx context.Context, name string) (Volume, error)
	Deactivate(ctx context.Context, name string) error
}

// Namer changes the names, tags and ownership of volumes.
type Namer interface {
	Rename(ctx context.Context, from, to string) (Volume, error)
	Tag(ctx context.Context, name string, change TagChange) error
	Adopt(ctx context.Context, name string) error
}

// Snapshotter takes, lists and removes snapshots.
type Snapshotter interface {
	Snapshot(ctx context.Context, spec SnapshotSpec) (Volume, error)
	Snapshots(ctx context.Context, tags ...string) ([]Volume, error)
	Remove(ctx context.Context, name string) error
}

// PoolManager manages thin pools.
type PoolManager interface {
	CreatePool(ctx context.Context, spec PoolSpec) (Pool, error)
	ExtendPool(ctx context.Context, spec PoolSpec) (Pool, error)
	Pool(ctx context.Context, name string) (Pool, error)
	Remove(ctx context.Context, name string) error
}

// DeviceManager manages the devices of a group.
type DeviceManager interface {
	Devices(ctx context.Context) ([]PhysicalVolume, error)
	AddDevice(ctx context.Context, path string) error
	ResizeDevice(ctx context.Context, path string) error
	RemoveDevice(ctx context.Context, path string) error
}

// GroupManager manages the groups of a host.
type GroupManager interface {
	Groups(ctx context.Context) ([]GroupInfo, error)
	CreateGroup(ctx context.Context, spec GroupSpec) (*Group, error)
	RemoveGroup(ctx context.Context, name string) error
}

var (
	_ interface {
		Finder
		Provisioner
		Activator
		Namer
		Snapshotter
		PoolManager
		DeviceManager
	} = (*Group)(nil)
	_ GroupManager = (*Host)(nil)
)
