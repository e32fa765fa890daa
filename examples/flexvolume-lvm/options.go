package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unicode"

	"github.com/blockdock/blockdock/lvm"
	"github.com/blockdock/blockdock/mount"
)

// options holds the parsed volume options. It omits the pod's secrets, so that they cannot appear in a log or error.
type options struct {
	group, name string
	// size is zero if none was given.
	size     int64
	fsType   string
	fsGroup  *mount.Group
	readOnly bool
}

func (o options) id() string { return o.group + "/" + o.name }

// parseOptions rejects unknown options, except for those that kubelet adds.
func parseOptions(optionsJSON string) (opts options, err error) {
	var values map[string]string
	if err := json.Unmarshal([]byte(trimSpaceAndBOM(optionsJSON)), &values); err != nil {
		return opts, fmt.Errorf("options are not a JSON object of strings: %w", err)
	}
	var size, access, fsGroup, oldFSGroup string
	fields := map[string]*string{
		"volumegroup":                       &opts.group,
		"volumeid":                          &opts.name,
		"size":                              &size,
		"kubernetes.io/fstype":              &opts.fsType,
		"kubernetes.io/readwrite":           &access,
		"kubernetes.io/mounterargs.fsgroup": &fsGroup,
		"kubernetes.io/fsgroup":             &oldFSGroup,
	}
	for key, value := range values {
		name, value := strings.ToLower(trimSpaceAndBOM(key)), trimSpaceAndBOM(value)
		switch field := fields[name]; {
		case field == nil && !strings.HasPrefix(name, "kubernetes.io/"):
			return opts, fmt.Errorf("unknown option %.60q; the options are volumegroup, volumeID and size, and fsType and readOnly are fields of flexVolume", key)
		case field == nil || value == "":
		case *field != "" && *field != value:
			return opts, fmt.Errorf("option %s is given twice, as %.60q and %.60q; remove one", name, *field, value)
		default:
			*field = value
		}
	}
	opts.readOnly = strings.EqualFold(access, "ro")
	switch {
	case opts.group == "" || opts.name == "":
		return opts, errors.New("options volumegroup and volumeID are required")
	case access != "" && !opts.readOnly && !strings.EqualFold(access, "rw"):
		return opts, fmt.Errorf("kubernetes.io/readwrite is %.60q, but must be ro or rw", access)
	case size != "":
		opts.size, err = lvm.ParseSize(size)
		if err != nil {
			return opts, err
		}
	}
	opts.fsGroup, err = mount.ParseGroup(cmp.Or(fsGroup, oldFSGroup))
	return opts, cmp.Or(err, lvm.ValidateExisting(opts.group, opts.name), mount.Filesystem{FSType: opts.fsType}.Validate())
}

// trimSpaceAndBOM removes surrounding whitespace and byte order marks, which pasted values often have.
func trimSpaceAndBOM(s string) string {
	return strings.TrimFunc(s, func(r rune) bool { return unicode.IsSpace(r) || r == '\uFEFF' })
}
