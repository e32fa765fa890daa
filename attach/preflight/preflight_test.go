package preflight_test

import (
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/attach/preflight"
	"github.com/blockdock/blockdock/blockdocktest"
)

func requireCheck(t *testing.T, report preflight.Report, name string, expected preflight.Status, substrings ...string) {
	t.Helper()
	i := slices.IndexFunc(report.Checks, func(c preflight.Check) bool { return c.Name == name })
	require.GreaterOrEqual(t, i, 0, "no check %q in %v", name, report)
	check := report.Checks[i]
	require.Equal(t, expected, check.Status, "%v", check)
	require.Equal(t, expected == preflight.Pass, check.Cure == "", "%v", check)
	for _, substring := range substrings {
		require.Contains(t, check.Seen+"; "+check.Cure, substring)
	}
}

// newHostWithFiles returns a fake host, for the kernels and runtimes that are not available to a test.
func newHostWithFiles(files map[string]string) *blockdocktest.Host {
	host := blockdocktest.New()
	for name, value := range files {
		host.SetAttribute(name, blockdocktest.Attribute{Value: value})
	}
	return host
}

func TestKernelVersions(t *testing.T) {
	for release, expected := range map[string]preflight.Status{
		"3.10.0-1160.el7.x86_64": preflight.Fail, "4.9.337": preflight.Fail, "4.18.0-553.el8": preflight.Warn, "5.4.0": preflight.Warn,
		"5.12.0": preflight.Pass, "6.1.0-13-amd64": preflight.Pass, "10.0": preflight.Pass, "unknown": preflight.Warn,
	} {
		host := newHostWithFiles(map[string]string{"/proc/sys/kernel/osrelease": release})
		requireCheck(t, preflight.Run(t.Context(), preflight.Config{Namespace: host}), "kernel", expected)
	}
}

func TestModules(t *testing.T) {
	host := newHostWithFiles(map[string]string{"/proc/sys/kernel/osrelease": "6.1.0", "/proc/filesystems": "\text4", "/sys/module/dm_mod/refcnt": "1"})
	config := preflight.Config{Namespace: host, FSTypes: []string{"xfs,btrfs"}, Modules: []string{"DM-MOD nbd", "dm_thin_pool,rbd,../block"}}
	requireCheck(t, preflight.Run(t.Context(), config), "module rbd", preflight.Warn, "module index is unreadable")

	require.NoError(t, host.WriteFile("/lib/modules/6.1.0/modules.builtin", []byte("kernel/drivers/block/nbd.ko\n")))
	require.NoError(t, host.WriteFile("/lib/modules/6.1.0/modules.dep",
		[]byte("kernel/fs/xfs/xfs.ko.xz: kernel/rbd.ko\nkernel/drivers/md/dm-thin-pool.ko.zst:\nkernel/drivers/block/drbd.ko:\n")))
	report := preflight.Run(t.Context(), config)
	requireCheck(t, report, "module dm-mod", preflight.Pass)
	requireCheck(t, report, "module nbd", preflight.Pass)
	requireCheck(t, report, "module dm_thin_pool", preflight.Warn, "modprobe dm_thin_pool")
	requireCheck(t, report, "module rbd", preflight.Fail)
	requireCheck(t, report, "module ../block", preflight.Fail, "not a module's name")
	requireCheck(t, report, "filesystem xfs", preflight.Pass)
	requireCheck(t, report, "filesystem btrfs", preflight.Fail)
}

func TestPrivilegesBeyondCapabilities(t *testing.T) {
	run := func(userRanges string, faults ...blockdocktest.Fault) preflight.Report {
		host := newHostWithFiles(map[string]string{"/proc/self/status": "CapEff:\t000001ffffffffff\nCapBnd:\t0", "/proc/self/uid_map": userRanges})
		for _, fault := range faults {
			host.Fail(fault)
		}
		return preflight.Run(t.Context(), preflight.Config{Namespace: host})
	}
	const identityUIDMap = "         0          0 4294967295"
	requireCheck(t, run(identityUIDMap), "privileges", preflight.Pass)
	requireCheck(t, run("0 100000 65536"), "privileges", preflight.Fail, "hostUsers")
	requireCheck(t, run(identityUIDMap, blockdocktest.Fault{Op: "ReadFile", Arg: "/dev/loop-control", Err: syscall.EPERM}), "privileges", preflight.Fail, "open devices")
	requireCheck(t, run(identityUIDMap, blockdocktest.Fault{Op: "NewWatch", Err: syscall.EMFILE}), "inotify", preflight.Warn, "max_user_instances")
}

func TestInvalidConfigFails(t *testing.T) {
	host := blockdocktest.New()
	report := preflight.Run(t.Context(), preflight.Config{Namespace: host, KubeletDir: "kubelet", StateDir: "state"})
	requireCheck(t, report, "kubelet directory", preflight.Fail, "not an absolute path")
	requireCheck(t, report, "records", preflight.Fail, "not an absolute path")

	require.NoError(t, host.WriteFile("/state", nil))
	requireCheck(t, preflight.Run(t.Context(), preflight.Config{Namespace: host, StateDir: "/state"}), "records", preflight.Fail, "not a directory")
}

func TestUnreadableMountTableFails(t *testing.T) {
	host := blockdocktest.New()
	host.Fail(blockdocktest.Fault{Op: "MountTable", Err: syscall.EIO})
	report := preflight.Run(t.Context(), preflight.Config{Namespace: host})
	for _, name := range []string{"devices", "kubelet directory", "records"} {
		requireCheck(t, report, name, preflight.Fail, syscall.EIO.Error())
	}
}
