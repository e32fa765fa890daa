package rbd

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"syscall"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/san"
)

// attach returns the host's single mapping of the image, creating it if necessary.
//
// Matching names do not prove that another program's mapping is of this image: clusters share names, and images are
// renamed. So a temporary read-only probe mapping is created first, which gives the image ID and verifies the key.
func (v *volume) attach(ctx context.Context, kernel mapper) (mapping, error) {
	if err := v.unmapMatching(ctx, v.isProbe); err != nil {
		return mapping{}, err
	}
	candidates, err := v.listMappings(func(m mapping) bool { return m.imageSpec == v.imageSpec || v.isRecorded(m) })
	if err != nil {
		return mapping{}, err
	}
	if i := slices.IndexFunc(candidates, v.isRecorded); i >= 0 {
		return v.validateMapping(candidates[i])
	}
	if i := slices.IndexFunc(candidates, v.isOwned); i >= 0 {
		return v.preferExistingMapping(ctx, candidates[i])
	}
	if len(candidates) > 0 {
		probe, err := kernel.addMapping(ctx, v.probeTag())
		if err != nil {
			return mapping{}, err
		}
		duplicates, err := v.listDuplicates(probe)
		if err = cmp.Or(err, v.unmap(ctx, probe)); err != nil {
			return mapping{}, err
		}
		if len(duplicates) > 0 {
			return v.validateMapping(duplicates[0])
		}
	}
	created, err := kernel.addMapping(ctx, v.volumeTag())
	if err != nil {
		return mapping{}, err
	}
	return v.preferExistingMapping(ctx, created)
}

// listDuplicates returns the other mappings of the same image, except probe mappings.
func (v *volume) listDuplicates(m mapping) ([]mapping, error) {
	return v.listMappings(func(other mapping) bool {
		return other.device.ID == m.device.ID && m.device.ID != "" && other.device.Number != m.device.Number && !strings.HasSuffix(other.tag, probeTagSuffix)
	})
}

// preferExistingMapping unmaps a new mapping if the host has already mapped the image under an earlier name. With two
// mappings, a filesystem could be mounted twice.
func (v *volume) preferExistingMapping(ctx context.Context, created mapping) (mapping, error) {
	duplicates, err := v.listDuplicates(created)
	if err != nil {
		return mapping{}, err
	}
	if len(duplicates) == 0 {
		return v.validateMapping(created)
	}
	if err := v.unmap(ctx, created); err != nil {
		return mapping{}, err
	}
	return v.validateMapping(duplicates[0])
}

func (v *volume) validateMapping(m mapping) (mapping, error) {
	switch {
	case m.device.ReadOnly && !v.isReadOnly():
		return m, errdefs.Errorf(attach.ErrConflict, "%s is mapped read-only as %s, but read-write was requested; unmap that device first", v, m.device.Path)
	case !m.device.ReadOnly && v.isReadOnly():
		return m, errdefs.Errorf(attach.ErrConflict, "%s is mapped read-write as %s, but read-only was requested; unmap that device first", v, m.device.Path)
	case m.device.Size == 0:
		return m, errdefs.Errorf(attach.ErrNotFound, "%s has size zero; resize it in the cluster", v)
	}
	return m, nil
}

// mapper creates mappings through sysfs.
type mapper struct {
	*volume
	user  credentials
	group *san.PortalGroup
}

// mountTimeoutOption bounds the kernel's wait for a monitor, during which it maps nothing else. It is constant, since
// mappings share a connection only if their options are equal.
const mountTimeoutOption = "mount_timeout=20"

func (m mapper) addMapping(ctx context.Context, tag string) (mapping, error) {
	controlFile, err := m.ensureKernelSupport(ctx)
	if err != nil {
		return mapping{}, err
	}
	addresses, protocol, err := m.probeMonitors(ctx)
	if err != nil {
		return mapping{}, err
	}
	key := blockdock.KernelKey{Type: "ceph", Description: "blockdock-" + rand.Text(), Payload: m.user.key}
	options := slices.Concat(m.buildMapOptions(key, tag), protocol)
	request := strings.Join([]string{strings.Join(addresses, ","), strings.Join(options, ","), m.pool, m.image, cmp.Or(m.snapshot, noSnapshot), tag}, " ")
	const pageSize = 4096 // sysfs would pass the remainder as a second request.
	if len(request) >= pageSize {
		return mapping{}, errdefs.Errorf(attach.ErrInvalid, "Monitors and Options produce a map request of %d bytes, but the kernel limit is %d; specify fewer", len(request), pageSize-1)
	}
	result := make(chan error, 1)
	m.group.Go(func() {
		if key.Payload == nil {
			result <- m.host.WriteAttribute(controlFile, request)
		} else {
			result <- m.host.WriteAttributeWithKey(controlFile, request, key)
		}
	})
	select {
	case <-ctx.Done():
		return mapping{}, errdefs.ContextErrorf(ctx, attach.ErrUnreachable, "a monitor responds, but mapping %s has not completed; check \"ceph health\", and that this node reaches the OSDs", m)
	case err = <-result:
	}
	if err != nil {
		return mapping{}, m.wrapMapError(err)
	}
	added, err := m.listMappings(func(other mapping) bool { return other.tag == tag && other.imageSpec == m.imageSpec })
	if err != nil || len(added) == 0 {
		return mapping{}, cmp.Or(err, errdefs.Errorf(attach.ErrNotFound, "%s was mapped, but %s does not list it; check that nothing else unmaps it", m, devicesDir))
	}
	return added[0], nil
}

func (m mapper) buildMapOptions(key blockdock.KernelKey, tag string) []string {
	options := []string{"name=" + m.user.name, mountTimeoutOption}
	if key.Payload != nil {
		options = append(options, "key="+key.Description)
	}
	if m.namespace != "" {
		options = append(options, "_pool_ns="+m.namespace)
	}
	readOnly := m.isReadOnly() || tag == m.probeTag()
	if readOnly {
		options = append(options, "ro")
	}
	for _, option := range m.options {
		if !readOnly || option != "exclusive" && option != "lock_on_read" { // A reader takes no lock.
			options = append(options, option)
		}
	}
	return options
}

func (m mapper) ensureKernelSupport(ctx context.Context) (controlFile string, err error) {
	err = san.EnsureModule(ctx, m.host, "rbd", "load the module rbd on the host", func() (err error) {
		controlFile, err = m.findControlFile("add")
		return err
	})
	return controlFile, err
}

func (m mapper) wrapMapError(err error) error {
	errno, _ := errors.AsType[syscall.Errno](err)
	// A denial by the cluster has the same errno, but comes from the write.
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok && pathErr.Op == "open" && errors.Is(err, fs.ErrPermission) {
		return errdefs.Errorf(attach.ErrNotPrivileged, "map %s: %w; this needs root (in a pod, securityContext.privileged: true)", m, err)
	}
	if errno == syscall.EINVAL && m.user.key == nil {
		// The kernel returns EINVAL both for an unknown option and for a cluster that requires a key.
		kind := attach.ErrRefused
		if len(m.options) > 0 {
			kind = attach.ErrNotSetUp
		}
		return errdefs.Errorf(kind, "map %s without a key: %w; if the cluster uses cephx, set the secrets %q and %q; otherwise see the kernel log", m, err, UserSecret, KeySecret)
	}
	switch errno {
	case syscall.ENOENT:
		return errdefs.Errorf(attach.ErrNotFound, "the cluster has no %s: %w; check each name and its letter case", m, err)
	case syscall.EPERM, syscall.EACCES, syscall.EOPNOTSUPP:
		return errdefs.Errorf(attach.ErrRefused, "access to %s is denied: %w; check the secrets %q and %q, that user's capabilities, and that the pod is privileged",
			m, err, UserSecret, KeySecret)
	case syscall.ETIMEDOUT, syscall.ECONNREFUSED, syscall.EHOSTUNREACH, syscall.ENETUNREACH, syscall.ESHUTDOWN:
		return errdefs.Errorf(attach.ErrUnreachable, "map %s: the cluster is unreachable: %w; check \"ceph health\" and the kernel log", m, err)
	case syscall.ENXIO:
		return errdefs.Errorf(attach.ErrNotSetUp, "this kernel lacks a feature of %s: %w; the kernel log names the feature, and \"rbd feature disable\" disables it", m, err)
	case syscall.EINVAL:
		return errdefs.Errorf(attach.ErrNotSetUp, "the kernel rejected the map request for %s with options %q: %w; see the kernel log", m, m.options, err)
	case syscall.EROFS, syscall.EBUSY:
		if slices.Contains(m.options, "exclusive") {
			return errdefs.Errorf(attach.ErrBusy, "cannot acquire the exclusive lock of %s: %w; unmap it on the node that \"rbd lock list\" names", m, err)
		}
	}
	return fmt.Errorf("map %s: %w; see the kernel log, and check that /sys is writable", m, err)
}
