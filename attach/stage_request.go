package attach

import (
	"cmp"

	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/mountopt"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/validate"
	"github.com/blockdock/blockdock/mount"
)

// stageRequest is a validated Volume. It is passed by value, and no step of staging changes it.
type stageRequest struct {
	settings
	// staging is the staging path, without symlinks.
	staging string
	sources []Source
	layers  []layerRecord
	// direct is true for a request from Mount.
	direct bool

	// The remaining fields are never recorded, so that no record can authorize a format.
	format      mount.FormatOptions
	neverFormat bool
	group       *mount.Group
}

func (r stageRequest) withStaging(staging string) stageRequest {
	r.staging = staging
	return r
}

func (n *Node) newStageRequest(vol Volume) (request stageRequest, err error) {
	if err := cmp.Or(validateID(vol.ID), vol.Access.Validate(vol.Block), validateGroup(vol.FSGroup)); err != nil {
		return request, err
	}
	options, err := mountopt.Parse(vol.Options)
	if err != nil {
		return request, err
	}
	request.settings = settings{Block: vol.Block, Access: vol.Access, ReadOnly: vol.Access.ReaderOnly() || options.Has(sys.ReadOnly)}
	// A Layer such as LUKS formats the device below a raw block volume too.
	request.neverFormat, request.format.Noise = vol.NeverFormat, vol.Format.Noise
	if !vol.Block {
		if err := (mount.Filesystem{FSType: vol.FSType, Options: vol.Options, Format: vol.Format, Check: vol.Check}).Validate(); err != nil {
			return request, err
		}
		if len(options.Secrets) > 0 {
			return request, errdefs.Errorf(ErrInvalid, "an entry of Volume.Options looks like a secret, and no block filesystem takes one; pass it in Secrets")
		}
		request.FSType, request.Options, request.Check, request.format, request.group = validate.Normalize(vol.FSType), options.Tokens, vol.Check, vol.Format, vol.FSGroup
	}
	request.sources, request.layers, err = n.kinds.encode(vol.Source)
	return request, err
}
