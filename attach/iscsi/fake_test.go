package iscsi_test

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/attach/attachtest"
	"github.com/blockdock/blockdock/attach/iscsi"
	"github.com/blockdock/blockdock/attach/iscsi/iscsitest"
	"github.com/blockdock/blockdock/attach/luks/lukstest"
	"github.com/blockdock/blockdock/devwatch"
	"github.com/blockdock/blockdock/internal/fake"
	"github.com/blockdock/blockdock/internal/testutil/crash"
	"github.com/blockdock/blockdock/internal/testutil/nodefixture"
)

// runOnFake runs a subtest on a fake host with a fake clock, so that timeouts take no real time.
func runOnFake(t *testing.T, name string, test func(*testing.T, *fixture, *attachtest.Host)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			rig := attachtest.FakeRig(t)
			host := rig.Namespace.(*attachtest.Host)
			lukstest.Install(host)
			f := newFixture(t, rig, iscsitest.Serve(host, targetName, portals...))
			f.stackMap = func(device, name string) func() {
				return host.Plug(attachtest.DiskSpec{Prefix: "dm-", Over: host.Disk(device), Attributes: map[string]string{"dm/name": name}}).Unplug
			}
			test(t, f, host)
		})
	})
}

func TestScenarios(t *testing.T) {
	for _, scenarios := range []map[string]func(*testing.T, *fixture){basicScenarios, extendedScenarios} {
		for name, scenario := range scenarios {
			runOnFake(t, name, func(t *testing.T, f *fixture, _ *attachtest.Host) { scenario(t, f) })
		}
	}
}

func TestContract(t *testing.T) {
	for name, paths := range map[string]int{"single disk": 1, "map": 2} {
		t.Run(name, func(t *testing.T) {
			attachtest.TestSource(t, func(t *testing.T) attachtest.SourceRig {
				rig := attachtest.FakeRig(t)
				return newSourceRig(rig, iscsitest.Serve(rig.Namespace.(*attachtest.Host), targetName, portals...), paths)
			})
		})
	}
}

func TestKillAtEachStep(t *testing.T) {
	runOnFake(t, "map", func(t *testing.T, f *fixture, _ *attachtest.Host) {
		volume := f.createBlockVolume("a", 1, 2)
		volume.Block = false
		f.KillAtEachStep(volume, func() {
			synctest.Wait()
			f.requireNoLeaks()
		})
	})
}

func TestSlowPortals(t *testing.T) {
	runOnFake(t, "path is added after Stage returns", func(t *testing.T, f *fixture, host *attachtest.Host) {
		release := host.Hang(attachtest.Fault{Op: "iscsiadm", Arg: portals[1]})
		require.NoError(t, f.node.Stage(f.ContextWithTimeout(time.Second), f.createBlockVolume("a", 1, 2), f.Mkdir("a")))
		require.Equal(t, resourceCounts{sessions: 1, disks: 1, maps: 1, records: 2}, f.countResources())
		release()
		synctest.Wait()
		require.Equal(t, resourceCounts{sessions: 2, disks: 2, maps: 1, records: 2}, f.countResources())
		f.unstage("a")
	})
	runOnFake(t, "retry waits for pending login", func(t *testing.T, f *fixture, host *attachtest.Host) {
		release := host.Hang(attachtest.Fault{Op: "iscsiadm", Arg: "--login", Times: 1})
		err := f.node.Stage(f.ContextWithTimeout(time.Second), f.createBlockVolume("a", 1, 1), f.Mkdir("a"))
		require.ErrorIs(t, err, attach.ErrUnreachable)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.ErrorIs(t, f.node.Unstage(f.ContextWithTimeout(time.Second), "a", f.Path("a")), attach.ErrInProgress)
		f.stage(newBlockVolume("b", f.CreateAt(2, lunSize), portals[1]))
		release()
		f.unstage("a", "b")
	})
	runOnFake(t, "no queueing behind unresponsive portal", func(t *testing.T, f *fixture, host *attachtest.Host) {
		release := host.Hang(attachtest.Fault{Op: "iscsiadm", Arg: "--login"})
		first, done := f.createBlockVolume("a", 1, 1), make(chan error)
		go func() { done <- f.tryStage(first) }()
		synctest.Wait()
		err := f.tryStage(f.createBlockVolume("b", 2, 1))
		require.ErrorIs(t, err, attach.ErrUnreachable)
		release()
		require.NoError(t, <-done)
		f.unstage("a", "b")
	})
}

func TestFailures(t *testing.T) {
	runOnFake(t, "logout failure is reported", func(t *testing.T, f *fixture, host *attachtest.Host) {
		f.stage(f.createBlockVolume("a", 1, 1))
		stop := host.Fail(attachtest.Fault{Op: "iscsiadm", Arg: "--logout"})
		require.ErrorContains(t, f.node.Unstage(t.Context(), "a", f.Path("a")), "log out of "+portals[0])
		stop()
		f.unstage("a")
	})
	runOnFake(t, "aborted login is retried", func(t *testing.T, f *fixture, host *attachtest.Host) {
		host.Fail(attachtest.Fault{Op: "iscsiadm", Arg: "--login", Times: 2, Err: &attach.ToolError{Status: 5}})
		require.Len(t, f.listMapPaths(f.stage(f.createBlockVolume("a", 1, 2))), 2)
		f.unstage("a")
	})
	runOnFake(t, "login succeeds despite database error", func(t *testing.T, f *fixture, host *attachtest.Host) {
		host.Fail(attachtest.Fault{Op: "iscsiadm", Arg: "--login", Times: 1, After: true, Err: &attach.ToolError{Status: 6}})
		f.stage(f.createBlockVolume("a", 1, 1))
		f.unstage("a")
	})
	runOnFake(t, "no iscsid", func(t *testing.T, f *fixture, host *attachtest.Host) {
		defer host.Fail(attachtest.Fault{Op: "iscsiadm", Arg: "--login", Err: &attach.ToolError{Status: 20}})()
		require.ErrorIs(t, f.tryStage(f.createBlockVolume("a", 1, 1)), attach.ErrNotSetUp)
	})
	for name, multipathd := range map[string]attachtest.Program{
		"multipathd is missing": nil,
		"multipathd is stopped": func(*attachtest.Process) int { return 1 },
		"multipathd blacklists": func(p *attachtest.Process) int {
			if p.Args[0] == "add" {
				p.Stdout.WriteString("blacklisted\n")
			}
			return 0
		},
	} {
		runOnFake(t, name, func(t *testing.T, f *fixture, host *attachtest.Host) {
			host.Install("multipathd", multipathd)
			require.ErrorIs(t, f.tryStage(f.createBlockVolume("a", 1, 2)), attach.ErrNotSetUp)
			f.requireNoLeaks()
			f.stage(f.createBlockVolume("a", 1, 1))
			f.unstage("a")
		})
	}
	runOnFake(t, "LUN not resized on target", func(t *testing.T, f *fixture, _ *attachtest.Host) {
		f.stage(f.createBlockVolume("a", 1, 2))
		expansion := attach.Expansion{ID: "a", Path: f.Path("a"), Size: 2 * lunSize}
		_, err := f.node.Expand(f.ContextWithTimeout(time.Second), expansion)
		require.ErrorIs(t, err, devwatch.ErrTooSmall)
		time.AfterFunc(time.Second, func() { f.Resize(iscsi.Volume{LUN: 1}, 2*lunSize) })
		size, err := f.node.Expand(t.Context(), expansion)
		require.NoError(t, err)
		require.Equal(t, 2*lunSize, size)
		f.unstage("a")
	})
}

func TestFlushOrderAndSecretRedaction(t *testing.T) {
	runOnFake(t, "queueing is disabled before flush", func(t *testing.T, f *fixture, host *attachtest.Host) {
		f.RequireCHAP(chap)
		volume := f.createBlockVolume("a", 1, 2)
		volume.Secrets = chap
		f.stage(volume)
		require.NotContains(t, strings.Join(host.Calls(), "\n"), "s3cr3t")
		release, done := host.Hang(attachtest.Fault{Op: "DiskSync", Arg: "dm-"}), make(chan error)
		go func() { done <- f.node.Unstage(t.Context(), "a", f.Path("a")) }()
		synctest.Wait()
		require.Contains(t, strings.Join(host.Calls(), "\n"), "multipathd disablequeueing map")
		require.Equal(t, resourceCounts{sessions: 2, disks: 2, maps: 1, records: 2}, f.countResources(), "before the flush has ended")
		release()
		require.NoError(t, <-done)
	})
}

func TestReboot(t *testing.T) {
	host := attachtest.NewHost()
	target := iscsitest.Serve(host, targetName, portals...)
	volume := attach.Volume{ID: "a", Source: target.Create(lunSize)}
	node, _ := attachtest.New(t, attach.Config{Namespace: host, Kinds: kinds})
	require.NoError(t, node.Stage(t.Context(), volume, "/tmp/a"))
	require.NoError(t, host.WriteFile("/tmp/a/file", []byte("text")))
	host.Reboot()
	require.Empty(t, target.Sessions())

	node, _ = attachtest.New(t, attach.Config{Namespace: host, Kinds: kinds})
	require.NoError(t, node.Stage(t.Context(), volume, "/tmp/a"))
	require.True(t, host.Exists("/tmp/a/file"))
	require.NoError(t, fake.ModelOf(host).AppendFile(recordsDir+"/::1,3260", []byte("node.startup = automatic\n")))
	host.Reboot()
	require.Equal(t, portals[2:], target.Sessions(), "the fake must log in at boot if node.startup is automatic")
}

func TestNoLoginAfterKillAndReboot(t *testing.T) {
	runOnFake(t, "single disk", func(t *testing.T, f *fixture, host *attachtest.Host) {
		volume := f.createBlockVolume("a", 1, 1)
		for step, killed := 0, true; killed; step++ {
			killed = f.KillStage(volume, crash.AfterChanges(step))
			synctest.Wait()
			host.Reboot()
			f.Fixture = nodefixture.NewWithConfig(t, f.Rig, f.Config)
			require.Zero(t, f.countResources().sessions, "after a kill at step %d", step)
			f.Unstage(volume)
			f.requireNoLeaks()
		}
	})
}

func TestMultiplePortsOnOneHost(t *testing.T) {
	node, host := attachtest.New(t, attach.Config{Kinds: kinds})
	target := iscsitest.Serve(host, targetName, "127.0.0.1:3260", "127.0.0.1:3261", "127.0.0.1:3262")
	volume := attach.Volume{ID: "a", Source: target.Create(lunSize), Block: true}
	for range 20 {
		require.NoError(t, node.Stage(t.Context(), volume, "/tmp/a"))
		require.Len(t, target.Sessions(), 3)
		require.NoError(t, node.Unstage(t.Context(), "a", "/tmp/a"))
	}
}

func TestStageWaitsForCurrentUdevEntry(t *testing.T) {
	const entry, serial = "/run/udev/data/b8:0", "E:ID_SERIAL=3"
	for name, stale := range map[string]func(wwid string) string{
		"another disk":  func(string) string { return serial + strings.Repeat("f", 32) + "\n" },
		"the same disk": func(wwid string) string { return "S:disk/by-diskseq/0\n" + serial + wwid + "\n" },
	} {
		runOnFake(t, name, func(t *testing.T, f *fixture, host *attachtest.Host) {
			source := f.CreateAt(1, lunSize)
			wwid := strings.TrimPrefix(source.WWID, "naa.")
			host.Mkdir("/run/udev/data")
			f.WriteFile("/run/udev/control", "")
			f.WriteFile(entry, stale(wwid))
			time.AfterFunc(time.Minute, func() {
				f.WriteFile(entry+".new", "S:disk/by-diskseq/"+f.ReadFile("/sys/block/sda/diskseq")+serial+wwid+"\n")
				assert.NoError(t, f.Backend.Rename(entry+".new", entry))
			})
			start := time.Now()
			f.stage(newBlockVolume("a", source, portals[0]))
			require.Equal(t, time.Minute, time.Since(start), "the event must end the wait")
			f.unstage("a")
		})
	}
}

func TestInvalidInput(t *testing.T) {
	nodefixture.CheckInvalidFields(t, iscsi.Volume{Target: targetName, Portals: portals}, map[string][]func(*iscsi.Volume){
		"Target": {
			func(v *iscsi.Volume) { v.Target = "" },
			func(v *iscsi.Volume) { v.Target = "--help" },
			func(v *iscsi.Volume) { v.Target += "/../x" },
			func(v *iscsi.Volume) { v.Target += "\nnode.startup = automatic" },
			func(v *iscsi.Volume) { v.Target += strings.Repeat("x", 223) },
		},
		"Portals": {
			func(v *iscsi.Volume) { v.Portals = nil },
			func(v *iscsi.Volume) { v.Portals = make([]string, 65) },
			func(v *iscsi.Volume) { v.Portals = []string{"127.0.0.1,127.0.0.2"} },
			func(v *iscsi.Volume) { v.Portals = []string{"127.0.0.1:0"} },
			func(v *iscsi.Volume) { v.Portals = []string{"127.0.0.300"} },
			func(v *iscsi.Volume) { v.Portals = []string{"-o"} },
		},
		"LUN": {func(v *iscsi.Volume) { v.LUN = -1 }},
	})
	runOnFake(t, "secrets", func(t *testing.T, f *fixture, host *attachtest.Host) {
		volume := f.createBlockVolume("a", 1, 1)
		for _, volume.Secrets = range []attach.Secrets{
			{iscsi.PasswordSecret: "s3cr3t"},
			{iscsi.UserSecret: "node"},
			{iscsi.TargetUserSecret: "array", iscsi.TargetPasswordSecret: "s3cr3t"},
			{iscsi.UserSecret: "node", iscsi.PasswordSecret: "s3cr3t\nnode.startup = automatic"},
			{iscsi.UserSecret: "node", iscsi.PasswordSecret: strings.Repeat("s3cr3t", 64)},
		} {
			err := f.tryStage(volume)
			require.ErrorIs(t, err, attach.ErrInvalid)
			require.NotContains(t, err.Error(), "s3cr3t")
		}
		require.Empty(t, host.Calls())

		f.RequireCHAP(chap)
		volume.Secrets = attach.Secrets{iscsi.UserSecret: "\ufeffnode-1 ", iscsi.PasswordSecret: chap[iscsi.PasswordSecret] + "\n"}
		f.stage(volume)
		f.unstage("a")
	})
}
