package sys_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/attach/preflight"
	"github.com/blockdock/blockdock/blockdocktest"
	"github.com/blockdock/blockdock/devwatch"
	"github.com/blockdock/blockdock/internal/sys/linux"
	"github.com/blockdock/blockdock/lvm"
	"github.com/blockdock/blockdock/lvm/lvmtest"
	"github.com/blockdock/blockdock/mount"
)

type namespaceFunc func(context.Context, func() error) error

func (f namespaceFunc) Do(ctx context.Context, fn func() error) error { return f(ctx, fn) }

// decorator is the Do method of a decorator around inner.
type decorator func(ctx context.Context, inner blockdock.Namespace, fn func() error) error

func (d decorator) wrap(inner blockdock.Namespace) blockdock.Namespace {
	return namespaceFunc(func(ctx context.Context, fn func() error) error { return d(ctx, inner, fn) })
}

func captureError(ctx context.Context, inner blockdock.Namespace, fn func() error) (err error) {
	doErr := inner.Do(ctx, func() error { err = fn(); return nil })
	return errors.Join(doErr, err)
}

var supportedDecorators = map[string]decorator{
	"embedded": func(ctx context.Context, inner blockdock.Namespace, fn func() error) error {
		return struct{ attach.Namespace }{inner}.Do(ctx, fn)
	},
	"drops context": func(_ context.Context, inner blockdock.Namespace, fn func() error) error {
		return inner.Do(context.Background(), func() error {
			if err := fn(); err != nil {
				return fmt.Errorf("traced: %w", err)
			}
			return nil
		})
	},
	"swallows error": func(ctx context.Context, inner blockdock.Namespace, fn func() error) error {
		return inner.Do(ctx, func() error { _ = fn(); return nil })
	},
	"captures error": captureError,
}

func TestDecoratedFakeHostStaysFake(t *testing.T) {
	for name, decorator := range supportedDecorators {
		t.Run(name, func(t *testing.T) {
			ctx, host := t.Context(), lvmtest.NewHost()
			ns := struct{ attach.Namespace }{decorator.wrap(decorator.wrap(host))}

			dir := host.Mkdir(t.TempDir())
			require.NoError(t, mount.New(mount.Config{Namespace: ns}).Remove(ctx, dir))
			require.DirExists(t, dir)
			require.False(t, host.Exists(dir))

			disk := host.Plug(blockdocktest.DiskSpec{})
			watcher, err := devwatch.New(devwatch.Config{Namespace: ns})
			require.NoError(t, err)
			defer watcher.Close()
			_, err = watcher.Find(ctx, devwatch.Path(disk.Node()))
			require.NoError(t, err)

			stateDir, staging := t.TempDir()+"/state", host.Mkdir(t.TempDir())
			node, err := attach.New(attach.Config{Namespace: ns, StateDir: stateDir})
			require.NoError(t, err)
			defer node.Close()
			require.NoError(t, node.Stage(ctx, attach.Volume{ID: "pvc-1", Source: attach.Path(disk.Node())}, staging))
			require.True(t, host.Exists(stateDir))
			require.NoDirExists(t, stateDir)
			require.NoError(t, node.Unstage(ctx, "pvc-1", staging))

			lvmtest.AddGroup(host, "blockdock-decorated", 1<<30)
			group, err := lvm.Open(ctx, "blockdock-decorated", lvm.Config{Namespace: ns})
			require.NoError(t, err)
			_, err = group.Create(ctx, lvm.Spec{Name: "data", Size: 8 << 20})
			require.NoError(t, err)

			require.Equal(t, preflight.Run(ctx, preflight.Config{Namespace: host}), preflight.Run(ctx, preflight.Config{Namespace: ns}))
		})
	}
}

func TestDecoratedContainerKeepsItsView(t *testing.T) {
	for name, decorator := range supportedDecorators {
		host := blockdocktest.New()
		backend := linux.BackendFor(decorator.wrap(host.Container()))
		disk := host.Plug(blockdocktest.DiskSpec{})
		_, err := backend.Stat(disk.Node())
		require.ErrorIs(t, err, syscall.ENOENT, name)
		_, err = backend.Stat("/host" + disk.Node())
		require.NoError(t, err, name)
	}
}

func TestOpaqueDecoratorFails(t *testing.T) {
	for name, decorator := range map[string]decorator{
		"drops context and swallows error": func(_ context.Context, inner blockdock.Namespace, fn func() error) error {
			return inner.Do(context.Background(), func() error { _ = fn(); return nil })
		},
		"drops context and captures error": func(_ context.Context, inner blockdock.Namespace, fn func() error) error {
			return captureError(context.Background(), inner, fn)
		},
		"never calls fn": func(context.Context, blockdock.Namespace, func() error) error { return nil },
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			err := mount.New(mount.Config{Namespace: decorator.wrap(blockdocktest.New())}).Remove(t.Context(), dir)
			require.ErrorIs(t, err, blockdock.ErrInvalid)
			require.ErrorContains(t, err, "cannot identify the host behind Namespace sys_test.namespaceFunc")
			require.DirExists(t, dir)
		})
	}
}

func TestDiscoveryIsLazyAndRetried(t *testing.T) {
	var callCount atomic.Int32
	host := blockdocktest.New()
	dir := host.Mkdir("/only-on-the-fake")
	backend := linux.BackendFor(namespaceFunc(func(ctx context.Context, fn func() error) error {
		if callCount.Add(1) == 1 {
			return syscall.EAGAIN
		}
		return host.Do(ctx, fn)
	}))
	require.Zero(t, callCount.Load())
	_, err := backend.Stat(dir)
	require.ErrorIs(t, err, syscall.EAGAIN)
	for range 2 {
		_, err = backend.Stat(dir)
		require.NoError(t, err)
	}
	require.EqualValues(t, 4, callCount.Load(), "two discoveries and two primitives")
}
