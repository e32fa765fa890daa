package attach_test

import (
	"fmt"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/attach/attachtest"
	"github.com/blockdock/blockdock/lvm"
)

// TestStatusCodes checks each call against the error tables of the CSI specification and against kubelet.
//
// kubelet treats Canceled, DeadlineExceeded, Unavailable, ResourceExhausted and Aborted as "may be in progress", and
// calls the opposite operation only after those. For an expansion, it treats InvalidArgument, OutOfRange and NotFound
// as infeasible, which lets the user lower the request, and FailedPrecondition as "wait until the volume is unused".
func TestStatusCodes(t *testing.T) {
	const size = 128 << 20
	type call func(f *fakeFixture) error
	whenPublished := func(then call) call {
		return func(f *fakeFixture) error {
			f.StageAndPublish()
			return then(f)
		}
	}
	expand := func(f *fakeFixture) error { return lastError(f.expandAt(f.Target, size, 0)) }
	expandFailing := func(err error) call {
		return whenPublished(func(f *fakeFixture) error {
			f.expand = func(attach.Request, int64) error { return fmt.Errorf("extend: %w", err) }
			return expand(f)
		})
	}
	attachFailing := func(err error) call {
		return func(f *fakeFixture) error {
			f.attachErr = fmt.Errorf("connect: %w", err)
			return f.TryStage()
		}
	}
	publish := func(change func(*attach.Publication)) call {
		return whenPublished(func(f *fakeFixture) error {
			p := attach.Publication{ID: "v", Staging: f.Staging, Target: f.Target}
			change(&p)
			return f.Publish(f.t.Context(), p)
		})
	}
	stage := func(change func(*attach.Volume)) call {
		return func(f *fakeFixture) error {
			change(&f.Volume)
			return f.TryStage()
		}
	}
	for _, test := range []struct {
		name, expected string
		call           call
	}{
		{"Stage/repeat", "OK", whenPublished((*fakeFixture).TryStage)},
		{"Stage/no ID", "InvalidArgument", stage(func(v *attach.Volume) { v.ID = "" })},
		{"Stage/no path", "InvalidArgument", func(f *fakeFixture) error { return f.Stage(f.t.Context(), f.Volume, "") }},
		{"Stage/volume does not exist", "NotFound", attachFailing(attach.ErrNotFound)},
		{"Stage/target unreachable", "Unavailable", attachFailing(attach.ErrUnreachable)},
		{"Stage/incompatible repeat", "AlreadyExists", whenPublished(stage(func(v *attach.Volume) { v.Block = true }))},
		{"Stage/exceeds capabilities", "FailedPrecondition", stage(func(v *attach.Volume) { v.Access = attach.MultiNodeMultiWriter })},
		{"Stage/no filesystem", "FailedPrecondition", stage(func(v *attach.Volume) { v.NeverFormat = true })},
		{"Stage/rollback fails", "Unavailable", func(f *fakeFixture) error {
			f.host.Fail(attachtest.Fault{Op: "Mount", After: true, Err: syscall.EINVAL})
			f.host.Fail(attachtest.Fault{Op: "Unmount"})
			return f.TryStage()
		}},
		{"Publish/repeat", "OK", publish(func(*attach.Publication) {})},
		{"Publish/no ID", "InvalidArgument", publish(func(p *attach.Publication) { *p = attach.Publication{} })},
		{"Publish/no target", "InvalidArgument", publish(func(p *attach.Publication) { *p = attach.Publication{ID: "v"} })},
		{"Publish/no staging path", "FailedPrecondition", publish(func(p *attach.Publication) { p.Staging = "" })},
		{"Publish/not staged", "FailedPrecondition", (*fakeFixture).TryPublish},
		{"Publish/incompatible repeat", "AlreadyExists", publish(func(p *attach.Publication) { p.ReadOnly = true })},
		{"Publish/second target of a single writer", "FailedPrecondition", func(f *fakeFixture) error {
			f.Volume.Access = attach.SingleNodeSingleWriter
			return publish(func(p *attach.Publication) { p.Target += "2" })(f)
		}},
		{"Unpublish/not published", "OK", (*fakeFixture).TryUnpublish},
		{"Unpublish/no target", "InvalidArgument", func(f *fakeFixture) error { return f.Unpublish(f.t.Context(), "v", "") }},
		{"Unpublish/busy", "Unavailable", whenPublished(func(f *fakeFixture) error {
			defer f.host.Hold(f.Target)()
			return f.TryUnpublish()
		})},
		{"Unstage/not staged", "OK", (*fakeFixture).TryUnstage},
		{"Unstage/no path", "InvalidArgument", func(f *fakeFixture) error { return f.Unstage(f.t.Context(), "v", "") }},
		{"Unstage/still published", "FailedPrecondition", whenPublished((*fakeFixture).TryUnstage)},
		{"Expand/success", "OK", whenPublished(expand)},
		{"Expand/no path", "InvalidArgument", func(f *fakeFixture) error { return lastError(f.expandAt("", size, 0)) }},
		{"Expand/volume does not exist", "NotFound", expand},
		{"Expand/filesystem at another path", "NotFound", whenPublished(func(f *fakeFixture) error { return lastError(f.expandAt("/tmp", size, 0)) })},
		{"Expand/negative size", "OutOfRange", func(f *fakeFixture) error { return lastError(f.expandAt(f.Target, -1, 0)) }},
		{"Expand/above the limit", "OutOfRange", func(f *fakeFixture) error { return lastError(f.expandAt(f.Target, size, size-1)) }},
		{"Expand/group is full", "OutOfRange", expandFailing(lvm.ErrNoSpace)},
		{"Expand/ENOSPC", "OutOfRange", expandFailing(syscall.ENOSPC)},
		{"Expand/EFBIG", "OutOfRange", expandFailing(syscall.EFBIG)},
		{"Expand/EDQUOT", "OutOfRange", expandFailing(syscall.EDQUOT)},
		{"Expand/filesystem cannot be that large", "OutOfRange", whenPublished(func(f *fakeFixture) error {
			f.host.Fail(attachtest.Fault{Op: "GrowFilesystem", Err: syscall.EFBIG})
			return expand(f)
		})},
		{"Expand/target unreachable", "Unavailable", expandFailing(attach.ErrUnreachable)},
		{"Expand/needs an unstage", "FailedPrecondition", expandFailing(attach.ErrConflict)},
		{"Expand/read-only", "FailedPrecondition", func(f *fakeFixture) error {
			f.Volume.Block, f.Volume.Access = true, attach.SingleNodeReaderOnly
			return whenPublished(expand)(f)
		}},
		{"Stats/no ID", "InvalidArgument", func(f *fakeFixture) error { return lastError(f.Stats(f.t.Context(), "", f.Target)) }},
		{"Stats/no path", "InvalidArgument", func(f *fakeFixture) error { return lastError(f.Stats(f.t.Context(), "v", "")) }},
		{"Stats/relative path", "NotFound", whenPublished(func(f *fakeFixture) error { return lastError(f.Stats(f.t.Context(), "v", "some/path")) })},
		{"Stats/another path", "NotFound", whenPublished(func(f *fakeFixture) error { return lastError(f.Stats(f.t.Context(), "v", "/tmp")) })},
		{"Stats/device gone", "Unavailable", whenPublished(func(f *fakeFixture) error {
			f.disk.Unplug()
			return lastError(f.Stats(f.t.Context(), "v", f.Target))
		})},
		{"Health/volume does not exist", "NotFound", func(f *fakeFixture) error { return lastError(f.Health(f.t.Context(), "v", f.Target)) }},
	} {
		t.Run(test.name, func(t *testing.T) {
			err := test.call(newFakeFixture(t, false))
			require.Equal(t, test.expected, attach.Code(err).String(), "%v", err)
		})
	}
}
