package nsenter_test

import (
	"context"
	"errors"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/internal/integration/bench"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
	"github.com/blockdock/blockdock/nsenter"
)

func BenchmarkHostBindAndUnmount(b *testing.B) {
	host, ns := newHost(b, testenv.Layout{})
	host.Mkdir(b, "/source", "/target")
	m := nsenter.NewMounter(ns)
	bench.Repeat(b, "blockdock", func() error {
		return errors.Join(m.Mount("/source", "/target", "", []string{"bind"}), m.Unmount("/target"))
	})
	enter := "--mount=" + host.Proc + "/ns/mnt"
	bench.Repeat(b, "nsenter-program", func() error {
		return errors.Join(
			exec.Command("nsenter", enter, "--", "/bin/mount", "-o", "bind", "/source", "/target").Run(),
			exec.Command("nsenter", enter, "--", "/bin/umount", "/target").Run())
	})
	b.Run("floor", func(b *testing.B) {
		host.Do(b, func() (err error) {
			for b.Loop() {
				err = errors.Join(err, unix.Mount("/source", "/target", "", unix.MS_BIND, ""), unix.Unmount("/target", 0))
			}
			return err
		})
	})
	require.Empty(b, host.Mounts(b, "/target"))
}

func BenchmarkDo(b *testing.B) {
	_, ns := newHost(b, testenv.Layout{})
	bench.Repeat(b, "blockdock", func() error { return ns.Do(context.Background(), func() error { return nil }) })
}

func BenchmarkExec(b *testing.B) {
	host, ns := newHost(b, testenv.Layout{})
	bench.Repeat(b, "blockdock", func() error { return nsenter.NewExec(ns).Command("true").Run() })
	bench.Repeat(b, "nsenter-program", bench.ProgramFunc("nsenter", "--mount="+host.Proc+"/ns/mnt", "--", "/bin/true"))
	bench.Repeat(b, "floor", bench.ProgramFunc("/bin/true"))
}

func BenchmarkOpen(b *testing.B) {
	host := testenv.NewHost(b, testenv.Layout{})
	bench.Repeat(b, "blockdock", func() error {
		ns, err := nsenter.Open(host.Proc)
		if err != nil {
			return err
		}
		return ns.Close()
	})
}

// The baseline here is blockdock itself, without a namespace.
func BenchmarkLifeCycleThroughANamespace(b *testing.B) {
	dir, device := testenv.NewTmpfsDir(b), testenv.NewLoop(b, 64<<20)
	testenv.RunTool(b, "mkfs.ext4", "-q", device)
	_, ns := newHost(b, testenv.Layout{Volumes: []testenv.Volume{{From: dir, To: dir}, {From: "/dev", To: "/dev"}}})
	volume := attach.Volume{ID: "pvc-1", Source: attach.Path(device)}
	publication := attach.Publication{ID: volume.ID, Staging: testenv.Mkdir(b, dir, "staging"), Target: dir + "/target"}
	for _, side := range []struct {
		name string
		ns   attach.Namespace
	}{{"blockdock", ns}, {"direct", nil}} {
		node, err := attach.New(attach.Config{Namespace: side.ns, StateDir: dir + "/" + side.name})
		require.NoError(b, err)
		ctx := b.Context()
		bench.Repeat(b, side.name, func() error {
			return errors.Join(node.Stage(ctx, volume, publication.Staging), node.Publish(ctx, publication),
				node.Unpublish(ctx, volume.ID, publication.Target), node.Unstage(ctx, volume.ID, publication.Staging))
		})
		require.NoError(b, node.Close())
	}
}
