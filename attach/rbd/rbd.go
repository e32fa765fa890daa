// Package rbd is the Source for an image or a snapshot in a Ceph cluster, mapped with the kernel's client.
//
//	node, err := attach.New(attach.Config{Kinds: []attach.Source{rbd.Image{}}})
//	image := rbd.Image{Monitors: []string{"192.0.2.1", "192.0.2.2"}, Pool: "kubernetes", Name: "pvc-1"}
//	secrets := attach.Secrets{"userID": "kubernetes", "userKey": key}
//	err = node.Stage(ctx, attach.Volume{ID: "pvc-1", Source: image, Secrets: secrets}, staging)
//
// It uses the kernel's interfaces directly, so the host needs only the module rbd. Only staging needs the key. Package
// rbdtest has a fake cluster.
package rbd

import (
	"context"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/devwatch"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/san"
	"github.com/blockdock/blockdock/internal/validate"
)

// Image is an RBD image, or one of its snapshots. Its names are case-sensitive.
type Image struct {
	// Monitors are the cluster's monitors: "192.0.2.1", "[2001:db8::1]:3300" or "mon.example.com". An entry may also be a
	// list as in ceph.conf. Without a port, both 6789 and 3300 are tried. One reachable monitor is enough.
	Monitors []string `json:"monitors"`
	Pool     string   `json:"pool"`
	// Namespace is the RADOS namespace within the pool, if any.
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
	// Snapshot, if set, is mapped in place of the image, and is always read-only.
	Snapshot string `json:"snapshot,omitempty"`
	// Options are additional kernel map options, such as "exclusive" or "ms_mode=secure".
	Options []string `json:"options,omitempty"`
}

var (
	_ attach.Finder    = Image{}
	_ attach.Expander  = Image{}
	_ attach.Validator = Image{}
)

// Kind returns "rbd".
func (Image) Kind() string { return "rbd" }

// Validate checks the syntax of each field.
func (i Image) Validate() error {
	_, err := i.parse()
	return err
}

// imageSpec names an image within its cluster.
type imageSpec struct{ pool, namespace, image, snapshot string }

func (n imageSpec) String() string {
	return strings.TrimSuffix(path.Join(n.pool, n.namespace, n.image)+"@"+n.snapshot, "@")
}

// volume is a validated Image, bound to one host and request.
type volume struct {
	imageSpec
	monitors []san.Portal
	options  []string

	request attach.Request
	host    attach.Host
}

const (
	maxNameBytes = 255
	maxOptions   = 32
	// noSnapshot is the kernel's snapshot name for the image itself.
	noSnapshot = "-"
)

var (
	// namePattern excludes the kernel's field and option delimiters, and Ceph's image spec separators.
	namePattern   = regexp.MustCompile(`^[^,/@\pC\pZ]+$`)
	optionPattern = regexp.MustCompile(`^[a-z0-9_]{1,32}(=[\w.:|-]{1,200})?$`)
)

func validateName(field, name string) error {
	// The kernel treats the byte 0xA0, which occurs in some UTF-8 characters, as a space.
	if len(name) > maxNameBytes || !namePattern.MatchString(name) || strings.Contains(name, "\xa0") {
		return errdefs.Errorf(attach.ErrInvalid, "%s %.260q is not a name that the kernel can map; use 1 to %d bytes without spaces, commas, / or @", field, name, maxNameBytes)
	}
	return nil
}

func (i Image) parse() (v *volume, err error) {
	v = &volume{imageSpec: imageSpec{validate.Trim(i.Pool), validate.Trim(i.Namespace), validate.Trim(i.Name), validate.Trim(i.Snapshot)}}
	for _, field := range []struct {
		label, name string
		required    bool
	}{{"Pool", v.pool, true}, {"Namespace", v.namespace, false}, {"Name", v.image, true}, {"Snapshot", v.snapshot, false}} {
		if err := validateName(field.label, field.name); err != nil && (field.required || field.name != "") {
			return nil, err
		}
	}
	if v.snapshot == noSnapshot {
		return nil, errdefs.Errorf(attach.ErrInvalid, "Snapshot %q is reserved by the kernel for no snapshot; leave it empty, or rename the snapshot", noSnapshot)
	}
	v.options, err = parseOptions(i.Options)
	if err != nil {
		return nil, err
	}
	v.monitors, err = parseMonitors(i.Monitors)
	return v, err
}

// parseOptions validates and normalizes the map options. Its errors never contain a value, which may be a key.
func parseOptions(entries []string) (options []string, _ error) {
	for option := range strings.SplitSeq(strings.Join(entries, ","), ",") {
		name, value, hasValue := strings.Cut(option, "=")
		if option = validate.Normalize(name); hasValue {
			option += "=" + validate.Trim(value)
		}
		switch name = validate.Normalize(name); {
		case option == "":
		case slices.Contains([]string{"name", "key", "secret"}, name):
			return nil, errdefs.Errorf(attach.ErrInvalid, "Options contains %q; pass the user and the key as the secrets %q and %q", name, UserSecret, KeySecret)
		case slices.Contains([]string{"ro", "rw", "read_only", "read_write", "_pool_ns"}, name):
			return nil, errdefs.Errorf(attach.ErrInvalid, "Options contains %q, which is derived from the volume's Access and the image's Namespace", name)
		case !optionPattern.MatchString(option) || len(options) == maxOptions:
			return nil, errdefs.Errorf(attach.ErrInvalid, "Options: entry %d is malformed or exceeds the limit; specify up to %d options such as \"queue_depth=256\"", len(options)+1, maxOptions)
		default:
			options = append(options, option)
		}
	}
	return options, nil
}

func (i Image) bindHost(host attach.Host, request attach.Request) (*volume, error) {
	v, err := i.parse()
	if err != nil {
		return nil, err
	}
	v.request, v.host = request, host
	return v, nil
}

func (v *volume) isReadOnly() bool { return v.request.ReadOnly || v.snapshot != "" }

func (v *volume) lock(ctx context.Context) (context.Context, func(), error) {
	return v.host.Lock(ctx, "the RBD image "+v.String())
}

// Attach maps the image, read-only if the request is, or returns the host's existing mapping of it.
//
// The error matches attach.ErrUnreachable if the cluster does not respond, attach.ErrRefused if it denies the user,
// attach.ErrNotFound if it lacks the image, and attach.ErrConflict if an existing mapping has another read-only flag.
func (i Image) Attach(ctx context.Context, host attach.Host, request attach.Request) (attach.Attachment, error) {
	v, err := i.bindHost(host, request)
	if err != nil {
		return attach.Attachment{}, err
	}
	user, err := parseCredentials(request.Secrets)
	if err != nil {
		return attach.Attachment{}, err
	}
	ctx, unlock, err := v.lock(ctx)
	if err != nil {
		return attach.Attachment{}, err
	}
	ctx, cancel := san.WithEarlierDeadline(ctx)
	defer cancel()
	// A map request cannot be canceled. One that continues after ctx is done holds the lock, so Detach waits for it.
	var group san.PortalGroup
	defer group.Finish(ctx, unlock)
	m, err := v.attach(ctx, mapper{v, user, &group})
	if err != nil {
		return attach.Attachment{}, err
	}
	device, err := host.Devices().Wait(ctx, devwatch.Same(m.device))
	return attach.Attachment{Device: device, Borrowed: m.tag != v.volumeTag()}, err
}

// Find returns the mapping that Attach has made or reused for this volume.
func (i Image) Find(ctx context.Context, host attach.Host, request attach.Request) (attach.Device, error) {
	v, err := i.bindHost(host, request)
	if err != nil {
		return attach.Device{}, err
	}
	mappings, err := v.listMappings(v.isOwned)
	if err != nil {
		return attach.Device{}, err
	}
	if len(mappings) == 0 {
		return attach.Device{}, errdefs.Errorf(attach.ErrNotFound, "%s is not mapped for this volume", v)
	}
	return host.Devices().Find(ctx, devwatch.Same(mappings[0].device))
}

// Detach unmaps the image, never by force. While something has the device open, the error matches attach.ErrBusy.
func (i Image) Detach(ctx context.Context, host attach.Host, request attach.Request) error {
	v, err := i.bindHost(host, request)
	if err != nil {
		return err
	}
	ctx, unlock, err := v.lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	return v.unmapMatching(ctx, func(m mapping) bool { return v.isOwned(m) || v.isRecorded(m) || v.isProbe(m) })
}

// Expand makes the kernel reread the image header until the device has size bytes. It does not resize the image.
func (i Image) Expand(ctx context.Context, host attach.Host, request attach.Request, size int64) error {
	v, err := i.bindHost(host, request)
	if err != nil || size > 0 && size <= request.Device.Size {
		return err
	}
	var currentSize int64
	done, err := san.PollTarget(ctx, func() (_ bool, err error) {
		if err := v.host.WriteAttribute(sysfsDir(request.Device)+"/refresh", "1"); err != nil {
			return false, errdefs.WithCode(blockdock.CodeUnavailable, err)
		}
		currentSize, err = v.host.DeviceSize(request.Device.Number)
		return currentSize >= size, err
	})
	if done || err != nil {
		return err
	}
	return errdefs.ContextErrorf(ctx, devwatch.ErrTooSmall, "%s has %d bytes, expected %d; check that the image was resized in the cluster", v, currentSize, size)
}
