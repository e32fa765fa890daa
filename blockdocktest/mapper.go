package blockdocktest

import (
	"errors"
	"syscall"

	"github.com/blockdock/blockdock/internal/sys"
)

func (v *namespaceView) MapOpeners(name string) (int, error) {
	for _, d := range v.m.Disks() {
		if mapped, err := sys.ReadAttribute(v, d.Folder()+"/dm/name"); err == nil && mapped == name {
			defer v.m.lock()()
			return d.useCount, nil
		}
	}
	return 0, pathError("status of map", name, syscall.ENXIO)
}

// errNoMapper is the result of every call that creates or manages a map: only the fake tools can do that.
var errNoMapper = pathError("open", "/dev/mapper/control", errors.ErrUnsupported)

func (*namespaceView) MapStatus(string) (sys.MapStatus, error) { return sys.MapStatus{}, errNoMapper }
func (*namespaceView) ListMaps() ([]string, error)             { return nil, errNoMapper }
func (*namespaceView) CreateMap(_, _ string) error             { return errNoMapper }
func (*namespaceView) LoadMap(string, sys.MapTable) error      { return errNoMapper }
func (*namespaceView) ActivateMap(string) (string, error)      { return "", errNoMapper }
func (*namespaceView) ProtectMap(string) error                 { return errNoMapper }
func (*namespaceView) RemoveMap(string) error                  { return errNoMapper }
