// Package luks encrypts a volume with LUKS, on top of any other Source. The host needs cryptsetup 2.1 or later.
//
//	node, err := attach.New(attach.Config{Kinds: []attach.Source{luks.Encrypted{}, loop.Image{}}})
//	err = node.Stage(ctx, attach.Volume{
//		ID:      "v1",
//		Source:  luks.Encrypted{Source: loop.Image{Path: "/srv/v1.img"}},
//		Secrets: attach.Secrets{"passphrase": passphrase},
//	}, staging)
//
// A blank device gets a LUKS2 header, one with a LUKS1 or LUKS2 header is opened, and any other is left untouched.
// Only staging needs the key.
package luks

import (
	"cmp"
	"context"
	"fmt"
	"strconv"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/devwatch"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/task"
	"github.com/blockdock/blockdock/internal/validate"
)

const (
	// PassphraseSecret is the default name of the secret that holds the key.
	PassphraseSecret = "passphrase"
	// HeaderSize is the size in bytes of a new volume's header. Add it to the requested capacity when provisioning.
	HeaderSize = 16 << 20

	maxKeyBytes = 1 << 20
)

// Encrypted is a LUKS volume on the device of another Source.
type Encrypted struct {
	// Source provides the device that holds the header and the encrypted data.
	Source attach.Source `json:"-"`
	// Secret names the secret that holds the key, which is used byte for byte. The default is "passphrase".
	Secret string `json:"secret,omitempty"`
	// RandomKey declares that the key has at least 128 bits of entropy, so that it needs no key stretching. A new
	// volume then uses PBKDF2 with 1000 iterations instead of Argon2id with 64 MiB.
	RandomKey bool `json:"randomKey,omitempty"`
	// AllowDiscards passes discards to the lower device. That frees thin storage, but reveals which blocks are unused.
	AllowDiscards bool `json:"allowDiscards,omitempty"`
}

var (
	_ attach.Layer    = Encrypted{}
	_ attach.Aligner  = Encrypted{}
	_ attach.Finder   = Encrypted{}
	_ attach.Expander = Encrypted{}
)

// Kind returns "luks".
func (Encrypted) Kind() string { return "luks" }

// Lower returns the Source below.
func (e Encrypted) Lower() attach.Source { return e.Source }

func (e Encrypted) readKey(secrets attach.Secrets) ([]byte, error) {
	name := cmp.Or(validate.Trim(e.Secret), PassphraseSecret)
	switch key := secrets[name]; {
	case validate.Trim(key) == "":
		return nil, errdefs.Errorf(attach.ErrInvalid, "secret %q is missing or empty; set it to the volume's key", name)
	case len(key) > maxKeyBytes:
		return nil, errdefs.Errorf(attach.ErrInvalid, "secret %q has %d bytes, more than the maximum of %d", name, len(key), maxKeyBytes)
	default:
		return []byte(key), nil
	}
}

// Find returns the volume's mapping, if it is on the lower device.
func (Encrypted) Find(ctx context.Context, host attach.Host, request attach.Request) (attach.Device, error) {
	v := newVolume(host, request)
	m, err := v.findMapping()
	if err != nil {
		return attach.Device{}, err
	}
	if m.state != mappingUsable {
		return attach.Device{}, errdefs.Errorf(attach.ErrNotFound, "LUKS mapping %s is not open on %s", v.mapName, v.lower.Path)
	}
	return host.Devices().Find(ctx, devwatch.Same(m.device))
}

// Attach formats the lower device if it is blank, and opens it. A wrong key gives attach.ErrRefused, even if the volume
// is already open.
func (e Encrypted) Attach(ctx context.Context, host attach.Host, request attach.Request) (attach.Attachment, error) {
	v := newVolume(host, request)
	key, err := e.readKey(request.Secrets)
	if err != nil {
		return attach.Attachment{}, err
	}
	m, err := v.findMapping()
	switch {
	case err != nil:
	case m.state == mappingForeign:
		err = errdefs.Errorf(attach.ErrConflict, "LUKS mapping %s exists on a device other than %s; another driver on this host may be using the same volume ID", v.mapName, v.lower.Path)
	case m.state == mappingUsable:
		err = task.RunStep(ctx, "unlock", func() error { return v.testKey(ctx, key) })
	default:
		m, err = e.formatAndOpen(ctx, v, m, key)
	}
	if err != nil {
		return attach.Attachment{}, err
	}
	device, err := host.Devices().Wait(ctx, devwatch.Same(m.device))
	if err != nil {
		return attach.Attachment{}, err
	}
	noise, err := v.zeroIfNew(ctx, device)
	return attach.Attachment{Device: device, Noise: noise}, err
}

func (e Encrypted) formatAndOpen(ctx context.Context, v volume, existing mapping, key []byte) (mapping, error) {
	if existing.state == mappingIncomplete {
		if err := v.closeMapping(ctx, existing); err != nil {
			return existing, err
		}
	}
	if err := e.formatIfBlank(ctx, v, key); err != nil {
		return existing, err
	}
	if err := task.RunStep(ctx, "unlock", func() error { return v.openMapping(ctx, key, e.AllowDiscards) }); err != nil {
		return existing, err
	}
	m, err := v.findMapping()
	if err == nil && m.state != mappingUsable {
		err = fmt.Errorf("cryptsetup open succeeded, but %s has no mapping %s", v.lower.Path, v.mapName)
	}
	return m, err
}

// Detach closes the mapping, even if the lower device is gone.
func (Encrypted) Detach(ctx context.Context, host attach.Host, request attach.Request) error {
	v := newVolume(host, request)
	m, err := v.findMapping()
	if err != nil || m.state == mappingAbsent || m.state == mappingForeign {
		return err
	}
	return v.closeMapping(ctx, m)
}

// Overhead returns the data offset on the lower device, rounded up to Alignment.
func (Encrypted) Overhead(_ context.Context, host attach.Host, request attach.Request) (int64, error) {
	g, err := newVolume(host, request).readGeometry()
	if err != nil {
		return 0, err
	}
	return (g.offset + g.sectorSize - 1) / g.sectorSize * g.sectorSize, nil
}

// Alignment returns the mapping's sector size: the larger of the header's and the lower device's.
func (Encrypted) Alignment(_ context.Context, host attach.Host, request attach.Request) (int64, error) {
	g, err := newVolume(host, request).readGeometry()
	return g.sectorSize, err
}

// Expand resizes the mapping to the last whole sector of the lower device. It needs no key.
func (Encrypted) Expand(ctx context.Context, host attach.Host, request attach.Request, _ int64) error {
	v := newVolume(host, request)
	g, err := v.readGeometry()
	if err != nil || g.dataSize() <= request.Device.Size {
		return err
	}
	return v.runCryptsetup(ctx, nil, "resize", "--size="+strconv.FormatInt(g.dataSize()/sectorBytes, 10), v.mapName)
}
