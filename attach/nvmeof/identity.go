package nvmeof

import (
	"cmp"
	"context"
	"strings"
	"uuid"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/san"
	"github.com/blockdock/blockdock/internal/task"
	"github.com/blockdock/blockdock/internal/validate"
)

// The files in which nvme-cli stores the host's identity.
const (
	hostNQNFile = "/etc/nvme/hostnqn"
	hostIDFile  = "/etc/nvme/hostid"
)

// HostNQN returns the NQN in the host's /etc/nvme/hostnqn, which a storage controller needs to grant this node access.
// If that file does not exist, the error matches attach.ErrNotSetUp.
func HostNQN(ctx context.Context, host attach.Host) (string, error) {
	return task.Call(ctx, 0, "read "+hostNQNFile, func(context.Context) (string, error) {
		nqn, err := readHostNQN(host)
		if nqn == "" && err == nil {
			err = errdefs.Errorf(attach.ErrNotSetUp, "%s is missing or empty; write an NQN to that file, or set each Volume's HostNQN to a value derived from the node name", hostNQNFile)
		}
		return nqn, err
	})
}

func readHostNQN(host attach.Host) (string, error) {
	reader := san.AttributeReader{Host: host}
	nqn := validate.Trim(reader.Read(hostNQNFile))
	if err := validateNQN("the content of "+hostNQNFile, nqn); err != nil && nqn != "" {
		return "", errdefs.Errorf(attach.ErrNotSetUp, "%s", err.Error())
	}
	return nqn, reader.Err
}

// identity is the host NQN and host ID of a connect request. With the zero value, the kernel generates them.
type identity struct{ nqn, id string }

// resolveIdentity pairs the host NQN with a host ID. Since Linux 6.5, the pairing must be one-to-one.
func (n *namespace) resolveIdentity() (identity, error) {
	configured, err := readHostNQN(n.host)
	nqn := cmp.Or(n.hostNQN, configured)
	if n.hostNQN == "" && (err != nil || nqn == "") {
		return identity{}, err
	}
	reader := san.AttributeReader{Host: n.host}
	var candidates []string
	for _, name := range reader.List(controllersDir) {
		if dir := controllersDir + "/" + name; reader.Read(dir+"/hostnqn") == nqn {
			candidates = append(candidates, reader.Read(dir+"/hostid"))
		}
	}
	if nqn == configured {
		candidates = append(candidates, reader.Read(hostIDFile))
	}
	_, embeddedUUID, _ := strings.Cut(nqn, ":uuid:")
	id := validate.Digest(nqn)
	for _, candidate := range append(candidates, embeddedUUID) {
		if digits := normalizeID(candidate); len(digits) == len(id) && idPattern.MatchString(digits) {
			id = digits
			break
		}
	}
	return identity{nqn, uuid.MustParse(id).String()}, reader.Err
}

func (i identity) String() string { return cmp.Or(i.nqn, "a kernel-generated NQN") }

// matchesController reports whether a controller could have been created with this identity.
func (i identity) matchesController(c controller) bool {
	return i.nqn == "" || c.hostNQN == "" || c.hostNQN == i.nqn
}
