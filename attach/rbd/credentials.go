package rbd

import (
	"cmp"
	"encoding/base64"
	"encoding/binary"
	"strings"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/validate"
)

// The secrets that Attach reads, named as in ceph-csi.
const (
	// UserSecret holds the cephx user, such as "kubernetes". The default is "admin".
	UserSecret = "userID"
	// KeySecret holds what "ceph auth get-key" prints. Leave it out for a cluster without authentication.
	KeySecret = "userKey"
)

// credentials are the cephx user name and key.
type credentials struct {
	name string
	key  []byte
}

func parseCredentials(secrets attach.Secrets) (credentials, error) {
	u := credentials{name: strings.TrimPrefix(cmp.Or(validate.Trim(secrets[UserSecret]), "admin"), "client.")}
	if validateName("", u.name) != nil {
		return credentials{}, errdefs.Errorf(attach.ErrInvalid, "the secret %q is not a Ceph user's name, such as \"kubernetes\"", UserSecret)
	}
	encodedKey, hasKey := secrets[KeySecret]
	if !hasKey {
		return u, nil
	}
	// A key starts with its type, its time of creation and its length.
	const lengthOffset, headerBytes, maxKeyBytes = 10, 12, 256
	key, err := base64.StdEncoding.DecodeString(validate.Trim(encodedKey))
	if err != nil || len(key) <= headerBytes || len(key) > maxKeyBytes || int(binary.LittleEndian.Uint16(key[lengthOffset:])) != len(key)-headerBytes {
		return credentials{}, errdefs.Errorf(attach.ErrInvalid, "the secret %q is not a cephx key; pass only the output of \"ceph auth get-key\", not a keyring and not encoded twice", KeySecret)
	}
	u.key = key
	return u, nil
}
