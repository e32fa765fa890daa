package sys

import "github.com/blockdock/blockdock"

// Mapper accesses device-mapper.
type Mapper interface {
	// MapOpeners counts the mounts, processes and devices that have a device-mapper device open. It fails with ENXIO if
	// no map has the name.
	MapOpeners(name string) (int, error)
	// MapStatus fails with ENXIO if no map has the name, and with errors.ErrUnsupported without device-mapper.
	MapStatus(name string) (MapStatus, error)
	// ListMaps returns the names of all maps.
	ListMaps() ([]string, error)
	// CreateMap creates a map without a table.
	CreateMap(name, uuid string) error
	// LoadMap claims the devices of a table. It fails with errors.ErrUnsupported if the kernel lacks the target.
	LoadMap(name string, table MapTable) error
	// ActivateMap makes the loaded table live and returns the map's node, which it creates if devtmpfs has not. udev
	// is told not to probe the map or create symlinks to it.
	ActivateMap(name string) (node string, err error)
	// ProtectMap write-protects the node of a map, without a reload.
	ProtectMap(node string) error
	// RemoveMap removes a map now or, if it is open, after its last user closes it.
	RemoveMap(name string) error
}

// MapStatus describes a map.
type MapStatus struct {
	Number    blockdock.Number
	UUID      string
	OpenCount int
	// RemovalDeferred is true if RemoveMap was called while the map was open.
	RemovalDeferred bool
}

// MapTable is a table with one target.
type MapTable struct {
	Target, Parameters string
	// Size is in bytes.
	Size int64
}

func (m interceptedBackend) MapOpeners(name string) (int, error) {
	return interceptResult(m.interceptor, newReadCall("MapOpeners", name), func() (int, error) { return m.inner.MapOpeners(name) })
}

func (m interceptedBackend) MapStatus(name string) (MapStatus, error) {
	return interceptResult(m.interceptor, newReadCall("MapStatus", name), func() (MapStatus, error) { return m.inner.MapStatus(name) })
}

func (m interceptedBackend) ListMaps() ([]string, error) {
	return interceptResult(m.interceptor, newReadCall("ListMaps"), func() ([]string, error) { return m.inner.ListMaps() })
}

func (m interceptedBackend) CreateMap(name, uuid string) error {
	return m.interceptor(newMutatingCall("CreateMap", name), func() error { return m.inner.CreateMap(name, uuid) })
}

func (m interceptedBackend) LoadMap(name string, table MapTable) error {
	return m.interceptor(newMutatingCall("LoadMap", name), func() error { return m.inner.LoadMap(name, table) })
}

func (m interceptedBackend) ActivateMap(name string) (string, error) {
	return interceptResult(m.interceptor, newMutatingCall("ActivateMap", name), func() (string, error) { return m.inner.ActivateMap(name) })
}

func (m interceptedBackend) ProtectMap(node string) error {
	return m.interceptor(newMutatingCall("ProtectMap", node), func() error { return m.inner.ProtectMap(node) })
}

func (m interceptedBackend) RemoveMap(name string) error {
	return m.interceptor(newMutatingCall("RemoveMap", name), func() error { return m.inner.RemoveMap(name) })
}
