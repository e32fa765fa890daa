package lvmfixture

import (
	"context"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/lvm"
)

// Group is the method set of *lvm.Group, so that a contract suite can substitute its caller's implementation.
type Group interface {
	lvm.Finder
	lvm.Provisioner
	lvm.Activator
	lvm.Namer
	lvm.Snapshotter
	lvm.PoolManager
	lvm.DeviceManager
	Name() string
	Info(context.Context) (lvm.GroupInfo, error)
	Pools(context.Context) ([]lvm.Pool, error)
	FinishRemovals(context.Context) error
	AdoptGroup(context.Context) error
	TagGroup(context.Context, lvm.TagChange) error
	TagDevice(context.Context, string, lvm.TagChange) error
}

// NewHost returns an lvm.Host with the fixture's Config.
func (f *Fixture) NewHost() *lvm.Host {
	f.T.Helper()
	host, err := lvm.NewHost(f.Config)
	require.NoError(f.T, err)
	return host
}

// GroupSpec describes the group on the first deviceCount of DevicePaths.
func (f *Fixture) GroupSpec(deviceCount int) lvm.GroupSpec {
	return lvm.GroupSpec{Name: f.GroupName, ExtentSize: f.ExtentSize, Devices: f.DevicePaths[:deviceCount:deviceCount]}
}

// CreateGroup creates the group on the first deviceCount of DevicePaths, stores it in f.Group, and returns it.
func (f *Fixture) CreateGroup(deviceCount int) *lvm.Group {
	f.T.Helper()
	group, err := f.NewHost().CreateGroup(f.T.Context(), f.GroupSpec(deviceCount))
	require.NoError(f.T, err)
	f.Group = group
	return group
}

// Reopen opens the group as another process would. adjust, unless nil, edits a copy of Config first.
func (f *Fixture) Reopen(adjust func(*lvm.Config)) *lvm.Group {
	f.T.Helper()
	config := f.Config
	if adjust != nil {
		adjust(&config)
	}
	group, err := lvm.Open(f.T.Context(), f.GroupName, config)
	require.NoError(f.T, err)
	return group
}

// QualifiedName returns "group/name", the form in which lvm takes a volume.
func (f *Fixture) QualifiedName(name string) string { return f.GroupName + "/" + name }

// CreateVolume creates a volume in f.Group.
func (f *Fixture) CreateVolume(spec lvm.Spec) lvm.Volume {
	f.T.Helper()
	volume, err := f.Create(f.T.Context(), spec)
	require.NoError(f.T, err)
	return volume
}

// FindVolume returns an existing volume of f.Group.
func (f *Fixture) FindVolume(name string) lvm.Volume {
	f.T.Helper()
	volume, err := f.Volume(f.T.Context(), name)
	require.NoError(f.T, err)
	return volume
}

// ListNames returns the names of the volumes that have all of tags.
func (f *Fixture) ListNames(tags ...string) (names []string) {
	f.T.Helper()
	volumes, err := f.List(f.T.Context(), tags...)
	require.NoError(f.T, err)
	for _, volume := range volumes {
		names = append(names, volume.Name)
	}
	return names
}

// LargestSize returns the size of the largest volume with layout that can be created.
func (f *Fixture) LargestSize(layout lvm.Layout) int64 {
	f.T.Helper()
	capacity, err := f.Capacity(f.T.Context(), layout)
	require.NoError(f.T, err)
	return capacity.Largest
}
