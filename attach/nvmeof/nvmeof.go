// Package nvmeof is the Source for a namespace of an NVMe/TCP subsystem.
//
//	node, err := attach.New(attach.Config{Kinds: []attach.Source{nvmeof.Volume{}}})
//	namespace := nvmeof.Volume{
//		Subsystem: "nqn.2027-01.com.example:array",
//		Portals:   []string{"192.0.2.1", "192.0.2.2"},
//		ID:        "6f1c3a52-9d4e-4b7a-8c21-5e0f7d93ab14",
//	}
//	err = node.Stage(ctx, attach.Volume{ID: "pvc-1", Source: namespace}, staging)
//
// It uses the kernel's interfaces directly, so the host needs only the module nvme_tcp. Volumes of one subsystem share
// its connections, and detaching the last one disconnects. Package nvmeoftest has a fake target.
package nvmeof

import (
	"context"
	"fmt"
	"math"
	"regexp"
	"strings"
	"time"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/san"
	"github.com/blockdock/blockdock/internal/validate"
)

// DefaultPort is the port of a portal that does not specify one.
const DefaultPort = 4420

// Volume is one namespace of a subsystem.
type Volume struct {
	// Subsystem is the subsystem's NQN, such as "nqn.2027-01.com.example:array". It is case-sensitive.
	Subsystem string `json:"subsystem"`
	// Portals are the subsystem's addresses: "192.0.2.1", "[2001:db8::1]:4420" or "array.example.com". One reachable
	// portal is enough.
	Portals []string `json:"portals"`
	// ID is the namespace's UUID, NGUID or EUI-64, with or without dashes.
	ID string `json:"id,omitempty"`
	// NSID is the namespace's number. Prefer ID: the target may reassign a number to another volume. If both are set,
	// both must match.
	NSID uint32 `json:"nsid,omitempty"`
	// HostNQN identifies this node to the target. The default is the content of /etc/nvme/hostnqn or, without that
	// file, an NQN that the kernel generates at each boot.
	HostNQN string `json:"hostNQN,omitempty"`
	// ReconnectFor is how long the kernel tries to restore a lost connection, while I/O waits. Zero means the kernel's
	// default of ten minutes, and a negative value means no limit. The volume that creates a connection sets it.
	ReconnectFor time.Duration `json:"reconnectFor,omitempty"`
}

var (
	_ attach.ConnectionChecker = Volume{}
	_ attach.Finder            = Volume{}
	_ attach.Expander          = Volume{}
	_ attach.Validator         = Volume{}
)

// Kind returns "nvmeof".
func (Volume) Kind() string { return "nvmeof" }

// Validate checks the syntax of each field.
func (v Volume) Validate() error {
	_, err := v.parse()
	return err
}

// namespace is a validated Volume, bound to one host.
type namespace struct {
	subsystem, hostNQN string
	portals            []san.Portal
	// id has only hexadecimal digits, in lower case.
	id           string
	nsid         uint32
	reconnectFor time.Duration

	host attach.Host
}

const discoveryNQN = "nqn.2014-08.org.nvmexpress.discovery"

var (
	// nqnPattern excludes characters that would terminate a kernel option. Not every target's NQNs start with "nqn.".
	nqnPattern       = regexp.MustCompile(`^[^,\pC\pZ]+$`)
	idPattern        = regexp.MustCompile(`^([0-9a-f]{16}){1,2}$`)
	idPrefixPattern  = regexp.MustCompile(`^(nvme-)?(urn:uuid:|uuid\.|eui\.|0x)?`)
	separatorRemover = strings.NewReplacer("-", "", ":", "", " ", "")
)

func validateNQN(field, nqn string) error {
	const maxNQNBytes = 222 // The kernel's limit.
	if len(nqn) > maxNQNBytes || !nqnPattern.MatchString(nqn) {
		return errdefs.Errorf(attach.ErrInvalid, "%s %.230q is not an NQN; use 1 to %d bytes without commas or spaces, as in \"nqn.2027-01.com.example:name\"", field, nqn, maxNQNBytes)
	}
	return nil
}

// normalizeID converts the ID formats of sysfs, udev and targets to lowercase hexadecimal digits.
func normalizeID(id string) string {
	return separatorRemover.Replace(idPrefixPattern.ReplaceAllString(validate.Normalize(id), ""))
}

func (v Volume) parse() (*namespace, error) {
	n := &namespace{subsystem: validate.Trim(v.Subsystem), hostNQN: validate.Trim(v.HostNQN), id: normalizeID(v.ID), nsid: v.NSID, reconnectFor: v.ReconnectFor}
	if err := validateNQN("Subsystem", n.subsystem); err != nil {
		return nil, err
	}
	if err := validateNQN("HostNQN", n.hostNQN); err != nil && n.hostNQN != "" {
		return nil, err
	}
	switch hasID := validate.Trim(v.ID) != ""; {
	case n.subsystem == discoveryNQN:
		return nil, errdefs.Errorf(attach.ErrInvalid, "Subsystem is the discovery service, which has no namespaces; specify one of the subsystems that it lists")
	case !hasID && v.NSID == 0:
		return nil, errdefs.Errorf(attach.ErrInvalid, "ID and NSID are both empty; specify the namespace's UUID, NGUID or EUI-64, or its number")
	case hasID && (!idPattern.MatchString(n.id) || strings.Trim(n.id, "0") == ""):
		return nil, errdefs.Errorf(attach.ErrInvalid, "ID %.80q is not a UUID, NGUID or EUI-64, which have 32 or 16 hexadecimal digits, not all zero; a namespace's number goes in NSID", v.ID)
	case v.NSID == math.MaxUint32:
		return nil, errdefs.Errorf(attach.ErrInvalid, "NSID %d is the broadcast value; specify the number of one namespace", v.NSID)
	}
	var err error
	n.portals, err = san.ParsePortals(v.Portals, DefaultPort)
	return n, err
}

func (v Volume) bindHost(host attach.Host) (*namespace, error) {
	n, err := v.parse()
	if err != nil {
		return nil, err
	}
	n.host = host
	return n, nil
}

func (n *namespace) String() string {
	switch {
	case n.nsid == 0:
		return fmt.Sprintf("namespace %s of %s", n.id, n.subsystem)
	case n.id == "":
		return fmt.Sprintf("namespace %d of %s", n.nsid, n.subsystem)
	}
	return fmt.Sprintf("namespace %d (%s) of %s", n.nsid, n.id, n.subsystem)
}

// subsystemKey is the key of the subsystem's user list and of its lock. It is a stored format.
func (n *namespace) subsystemKey() string { return "the NVMe subsystem " + n.subsystem }

// lockVolume makes Detach wait for a connect request that an earlier Attach could not cancel.
func (n *namespace) lockVolume(ctx context.Context, request attach.Request) (context.Context, func(), error) {
	return n.host.Lock(ctx, "the NVMe connections of volume "+request.ID)
}

// Attach connects to each portal that has no connection yet, and returns the namespace's disk. The kernel's native
// multipath combines the paths.
//
// The error matches attach.ErrUnreachable if no portal responds, attach.ErrRefused if the target lacks the subsystem or
// denies this host, and attach.ErrNotFound if the namespace does not appear by the deadline.
func (v Volume) Attach(ctx context.Context, host attach.Host, request attach.Request) (attach.Attachment, error) {
	n, err := v.bindHost(host)
	if err != nil {
		return attach.Attachment{}, err
	}
	ctx, unlock, err := n.lockVolume(ctx, request)
	if err != nil {
		return attach.Attachment{}, err
	}
	ctx, cancel := san.WithEarlierDeadline(ctx)
	defer cancel()
	var group san.PortalGroup
	defer group.Finish(ctx, unlock)
	if err := n.addSubsystemUser(ctx, request.ID); err != nil {
		return attach.Attachment{}, err
	}
	if err := n.connect(ctx, &group); err != nil {
		return attach.Attachment{}, err
	}
	device, err := n.waitForDisk(ctx, 0)
	return attach.Attachment{Device: device}, err
}

// addSubsystemUser records the volume as a user of the subsystem, so that detaching another volume does not disconnect.
func (n *namespace) addSubsystemUser(ctx context.Context, id string) error {
	_, unlock, err := n.host.Lock(ctx, n.subsystemKey())
	if err != nil {
		return err
	}
	defer unlock()
	return n.host.AddUser(n.subsystemKey(), id)
}

// Find returns the namespace's disk, whether or not a path to it works.
func (v Volume) Find(ctx context.Context, host attach.Host, _ attach.Request) (attach.Device, error) {
	n, err := v.bindHost(host)
	if err != nil {
		return attach.Device{}, err
	}
	return n.findDisk(ctx)
}

// IsConnected reports whether a path to the namespace works. Without one, I/O waits while the kernel reconnects.
func (v Volume) IsConnected(_ context.Context, host attach.Host, _ attach.Request) (bool, error) {
	n, err := v.bindHost(host)
	if err != nil {
		return false, err
	}
	return n.isReachable()
}

// Detach closes this Node's connections to the subsystem, unless another of its namespaces is in use. Until then the
// disk remains, since the kernel cannot remove a single namespace.
func (v Volume) Detach(ctx context.Context, host attach.Host, request attach.Request) error {
	n, err := v.bindHost(host)
	if err != nil {
		return err
	}
	ctx, unlockVolume, err := n.lockVolume(ctx, request)
	if err != nil {
		return err
	}
	defer unlockVolume()
	_, unlock, err := host.Lock(ctx, n.subsystemKey())
	if err != nil {
		return err
	}
	defer unlock()
	_, hasOtherUsers, err := host.Users(n.subsystemKey(), request.ID)
	if err == nil && !hasOtherUsers {
		err = n.disconnectIfIdle(ctx, request.Device)
	}
	if err != nil {
		return err
	}
	return host.RemoveUser(n.subsystemKey(), request.ID)
}

// Expand queries the target for the namespace's size, and rescans until the disk has the larger of that value and size.
func (v Volume) Expand(ctx context.Context, host attach.Host, request attach.Request, size int64) error {
	n, err := v.bindHost(host)
	if err != nil {
		return err
	}
	if size > 0 && size <= request.Device.Size {
		return nil
	}
	targetSize, err := n.queryTargetSize(request.Device)
	if err != nil {
		return err
	}
	_, err = n.waitForDisk(ctx, max(size, targetSize, request.Device.Size))
	return err
}
