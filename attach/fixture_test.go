package attach_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/attach/attachtest"
	"github.com/blockdock/blockdock/internal/fake"
	"github.com/blockdock/blockdock/internal/testutil/nodefixture"
)

// scriptedSource is a Source on a fake disk whose optional methods a test supplies.
type scriptedSource struct {
	attach.Path `json:"path"`
	script      *sourceScript
}

// sourceScript is the behavior of scriptedSource and scriptedLayer, and the calls that they received.
type sourceScript struct {
	host                     *attachtest.Host
	upper                    *attachtest.Disk
	expand                   func(request attach.Request, size int64) error
	overhead, alignment      int64
	attachErr, constraintErr error
	disconnected             bool
	detachCount              int
	detachSecrets            attach.Secrets
}

func (scriptedSource) Kind() string { return "scripted" }

func (f scriptedSource) Attach(ctx context.Context, host attach.Host, request attach.Request) (attach.Attachment, error) {
	if f.script.attachErr != nil {
		return attach.Attachment{}, f.script.attachErr
	}
	attachment, err := f.Path.Attach(ctx, host, request)
	attachment.Borrowed = false
	return attachment, err
}

func (f scriptedSource) Detach(_ context.Context, _ attach.Host, request attach.Request) error {
	f.script.detachCount++
	f.script.detachSecrets = request.Secrets
	return nil
}

func (f scriptedSource) Expand(_ context.Context, _ attach.Host, request attach.Request, size int64) error {
	return f.script.expand(request, size)
}

func (f scriptedSource) IsConnected(context.Context, attach.Host, attach.Request) (bool, error) {
	return !f.script.disconnected, nil
}

// scriptedLayer maps the lower device from script.overhead on, in multiples of script.alignment.
type scriptedLayer struct {
	Below  attach.Source `json:"-"`
	script *sourceScript
}

func (scriptedLayer) Kind() string           { return "scripted-layer" }
func (l scriptedLayer) Lower() attach.Source { return l.Below }

func (l scriptedLayer) Attach(ctx context.Context, host attach.Host, request attach.Request) (attach.Attachment, error) {
	if f := l.script; f.upper == nil {
		f.upper = f.host.Plug(attachtest.DiskSpec{Prefix: "dm-", Over: f.host.Disk(request.Lower.Device.Path), Offset: f.overhead})
	}
	return attach.Path(l.script.upper.Path()).Attach(ctx, host, request)
}

func (l scriptedLayer) Detach(context.Context, attach.Host, attach.Request) error {
	if l.script.upper != nil {
		l.script.upper.Unplug()
		l.script.upper = nil
	}
	return nil
}

func (l scriptedLayer) Overhead(context.Context, attach.Host, attach.Request) (int64, error) {
	return l.script.overhead, l.script.constraintErr
}

func (l scriptedLayer) Alignment(context.Context, attach.Host, attach.Request) (int64, error) {
	return l.script.alignment, nil
}

func (l scriptedLayer) Expand(_ context.Context, _ attach.Host, request attach.Request, _ int64) error {
	size := request.Lower.Device.Size - l.script.overhead
	l.script.upper.Resize(size - size%l.script.alignment)
	return nil
}

// newFakeVolume returns a fixture for volume on host, with the staging path /staging and the default StateDir.
func newFakeVolume(t *testing.T, host *attachtest.Host, config attach.Config, volume attach.Volume) *nodefixture.SingleVolume {
	t.Cleanup(func() { fake.EndHangs(host) })
	config.StateDir = attach.DefaultStateDir
	f := nodefixture.NewWithConfig(t, attachtest.Rig{Namespace: host, Dir: host.Mkdir("/test")}, config).WithVolume(volume)
	f.Staging = host.Mkdir("/staging")
	return f
}

// fakeFixture is a volume with a scriptedSource, on a fake disk of 64 MiB.
type fakeFixture struct {
	*nodefixture.SingleVolume
	*sourceScript
	t    *testing.T
	disk *attachtest.Disk
}

func newFakeFixture(t *testing.T, block bool) *fakeFixture {
	host := attachtest.NewHost()
	script := &sourceScript{host: host, overhead: 1 << 20, alignment: 4096}
	disk := host.Plug(attachtest.DiskSpec{Size: 64 << 20, Serial: "original", Links: []string{"/dev/disk/by-path/slot"}})
	config := attach.Config{ReleaseTimeout: 5 * time.Millisecond, Kinds: []attach.Source{scriptedSource{script: script}, scriptedLayer{script: script}}}
	volume := attach.Volume{ID: "v", Block: block, Source: scriptedSource{attach.Path(disk.Path()), script}}
	f := &fakeFixture{SingleVolume: newFakeVolume(t, host, config, volume), sourceScript: script, t: t, disk: disk}
	f.Target = host.Mkdir("/pod") + "/target"
	script.expand = func(_ attach.Request, size int64) error {
		f.disk.Resize(max(size, f.disk.Size()))
		return nil
	}
	return f
}

func (f *fakeFixture) addLayer() { f.Volume.Source = scriptedLayer{f.Volume.Source, f.sourceScript} }

func (f *fakeFixture) expandAt(path string, size, limit int64) (int64, error) {
	ctx, cancel := context.WithTimeout(f.t.Context(), 2*time.Second)
	defer cancel()
	return f.Expand(ctx, attach.Expansion{ID: "v", Path: path, Size: size, Limit: limit})
}

func (f *fakeFixture) setAttribute(disk *attachtest.Disk, name, value string) {
	f.host.SetAttribute(disk.Folder()+"/"+name, attachtest.Attribute{Value: value})
}

func requireStatus(t *testing.T, expected string, err error) {
	t.Helper()
	require.Equal(t, expected, attach.Code(err).String(), "%v", err)
}

func lastError[T any](_ T, err error) error { return err }
