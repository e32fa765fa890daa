package attach

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"strings"
	"syscall"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/validate"
	"github.com/blockdock/blockdock/mount"
)

// The subdirectories of StateDir.
const (
	// volumesDir has a file for each volume. Each line is a complete record in JSON, and the last one is current. An
	// append is as atomic as a rename and far cheaper. Nothing is synced: kernel state is authoritative, the devices
	// that a record names do not survive a power loss, and without a record Publish fails.
	volumesDir = "volumes"
	// devicesDir has a symlink from each device's number to the ID of the volume that uses it.
	devicesDir = "devices"
	// targetsDir has a symlink from each target of Mount to the ID of its volume.
	targetsDir = "targets"
	// mountsDir is where version 1 of the StateDir has the staging mounts of Mount. It is only emptied.
	mountsDir = "mounts"
)

const (
	recordVersion = 1
	// compactionThreshold is how many bytes of outdated lines a file may have before it is rewritten.
	compactionThreshold = 16 << 10
)

// record is the stored state of a volume.
type record struct {
	Version int    `json:"version"`
	ID      string `json:"id"`
	Staging string `json:"staging"`
	// MadeStaging is true if the Node created that directory, and so removes it.
	MadeStaging bool `json:"madeStaging,omitempty"`
	// Direct is true if Mount attached the volume, so Staging is mounted only during a call.
	Direct bool `json:"direct,omitempty"`
	settings
	// Layers are the volume's Sources, from the bottom up.
	Layers []layerRecord `json:"layers"`
	// Boot is the ID of the boot in which the layers' device numbers are valid.
	Boot string `json:"boot"`
	// Staged is true once a Stage has finished. The next three fields are its results.
	Staged    bool   `json:"staged,omitempty"`
	UUID      string `json:"uuid,omitempty"`
	Protected bool   `json:"protected,omitempty"`
	GrowError string `json:"growError,omitempty"`
	// Expected is what an earlier Stage found, kept while Staged is false.
	Expected identity `json:"expected,omitzero"`
	// Publications lists where the volume may be published. Only the mounts show where it still is, so Unpublish
	// writes nothing and works on a full disk.
	Publications []publicationRecord `json:"publications,omitempty"`
	// ReadOnlyLoop is the read-only loop device over a raw volume. It is zero while that is being attached.
	ReadOnlyLoop *Device `json:"shield,omitempty"`
}

func (r *record) topAttachment() *Attachment { return r.Layers[len(r.Layers)-1].Attachment }

func (r *record) isWritable() bool { return !r.ReadOnly && !r.Protected }

// settings holds the parameters that are needed to stage a volume again.
type settings struct {
	Block    bool              `json:"block,omitempty"`
	Access   Access            `json:"access,omitempty"`
	ReadOnly bool              `json:"readOnly,omitempty"`
	FSType   string            `json:"fsType,omitempty"`
	Options  []string          `json:"options,omitempty"`
	Check    mount.CheckPolicy `json:"check,omitempty"`
}

type layerRecord struct {
	Kind string          `json:"kind"`
	Spec json.RawMessage `json:"spec"`
	// Attachment is nil until Attach has returned.
	Attachment *Attachment `json:"attachment,omitempty"`
	// FlushFailures counts the failed flushes that were reported since the layer was last attached.
	FlushFailures int `json:"flushFailures,omitempty"`
}

type publicationRecord struct {
	Target   string `json:"target"`
	ReadOnly bool   `json:"readOnly,omitempty"`
	DirectIO bool   `json:"directIO,omitempty"`
	// Restrictions are the restricting mount options that were requested, in canonical form.
	Restrictions string `json:"restrictions,omitempty"`
}

var errNewerRecord = errdefs.NewKind(blockdock.CodeUnavailable, "record of a newer version")

// parseRecord returns the last complete record in a file, or nil if a crash has left none.
func parseRecord(data []byte) (*record, error) {
	for end := bytes.LastIndexByte(data, '\n'); end >= 0; {
		start := bytes.LastIndexByte(data[:end], '\n')
		var r record
		err := json.Unmarshal(data[start+1:end], &r)
		switch {
		case r.Version > recordVersion:
			return nil, errdefs.Errorf(errNewerRecord, "the record has version %d, and this driver reads version %d; run the newer driver", r.Version, recordVersion)
		case err == nil && r.Version == recordVersion && len(r.Layers) > 0:
			return &r, nil
		}
		end = start
	}
	return nil, nil
}

// volume holds one volume's record for the duration of a call.
type volume struct {
	*Node
	id      string
	secrets Secrets
	// record is nil if there is none.
	record *record
	// currentBoot is the kernel's boot ID.
	currentBoot string
	recordFile  string
	// fileSize is the size of recordFile, lastLine is its last line, and isTruncated is true if a crash cut that line
	// short.
	fileSize    int
	isTruncated bool
	lastLine    []byte
}

func (n *Node) stateFile(dir, name string) string {
	return n.config.StateDir + "/" + dir + "/" + name
}

func (n *Node) loadVolume(id string) (*volume, error) {
	v, err := n.loadVolumeFile(n.stateFile(volumesDir, validate.Digest(id)))
	if err == nil {
		v.id = id
	}
	return v, err
}

func (n *Node) loadVolumeFile(file string) (*volume, error) {
	boot, err := n.bootID()
	if err != nil {
		return nil, err
	}
	v := &volume{Node: n, recordFile: file, currentBoot: boot}
	data, err := n.backend.ReadFile(file)
	if errors.Is(err, syscall.ENOENT) {
		return v, nil
	}
	v.fileSize = len(data)
	if v.fileSize > 0 {
		v.isTruncated, v.lastLine = data[v.fileSize-1] != '\n', data[bytes.LastIndexByte(data[:v.fileSize-1], '\n')+1:]
	}
	if err == nil {
		v.record, err = parseRecord(data)
	}
	if err != nil {
		return nil, fmt.Errorf("read the record %s: %w", file, err)
	}
	if v.record != nil {
		v.id = v.record.ID
		if strings.HasSuffix(v.record.Staging, "/"+mountsDir+"/"+path.Base(file)) {
			v.record.Direct, v.record.MadeStaging = true, !v.record.Block
		}
	}
	return v, nil
}

// saveRecord stores the record if it has changed.
func (v *volume) saveRecord() error {
	line, err := json.Marshal(v.record)
	if line = append(line, '\n'); err != nil || bytes.Equal(line, v.lastLine) {
		return err
	}
	if v.isTruncated || v.fileSize > compactionThreshold+len(line) {
		if err = v.backend.WriteFile(v.recordFile+".new", line); err == nil {
			err = v.backend.Rename(v.recordFile+".new", v.recordFile)
		}
		v.fileSize = 0
	} else {
		err = v.createInStateDir(v.recordFile, func() error { return v.backend.AppendFile(v.recordFile, line) })
	}
	v.fileSize, v.isTruncated, v.lastLine = v.fileSize+len(line), err != nil, line
	if err != nil {
		v.lastLine = nil
		return fmt.Errorf("save the record: %w; Config.StateDir must be writable and have free space", err)
	}
	return nil
}

// deleteRecord removes the record file.
func (v *volume) deleteRecord() error {
	if v.isTruncated || v.fileSize > compactionThreshold { // A rewrite may have been interrupted.
		if err := sys.RemoveIfPresent(v.backend, v.recordFile+".new"); err != nil {
			return err
		}
	}
	if err := sys.RemoveIfPresent(v.backend, v.recordFile); err != nil {
		return err
	}
	v.record, v.fileSize, v.isTruncated, v.lastLine = nil, 0, false, nil
	return nil
}

// createInStateDir runs create for an entry of StateDir, and creates the entry's directory on first use.
func (n *Node) createInStateDir(entry string, create func() error) error {
	if err := create(); !errors.Is(err, syscall.ENOENT) {
		return err
	}
	if err := sys.MkdirAll(n.backend, path.Dir(entry), 0o700); err != nil {
		return err
	}
	return create()
}
