// Package lukstest installs a fake cryptsetup on a fake host, so that luks.Encrypted runs without root.
//
//	node, host := attachtest.New(t, attach.Config{Kinds: []attach.Source{luks.Encrypted{}}})
//	lukstest.Install(host)
//
// The header is stored on the disk, so it is copied with the disk and survives a reboot. A wrong key is rejected, new
// space does not read as zeros, and Host.CheckLeaks reports a mapping that is left open. The data is not encrypted.
package lukstest

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/blockdock/blockdock/blockdocktest"
	"github.com/blockdock/blockdock/internal/fake"
	"github.com/blockdock/blockdock/internal/ondisk/luksheader"
)

// Host is the in-memory Linux host of package blockdocktest.
type Host = blockdocktest.Host

// Cryptsetup is the fake program of one Host.
type Cryptsetup struct {
	model fake.Model

	mu       sync.Mutex
	mappings map[string]mapping
}

type mapping struct{ disk, lower *blockdocktest.Disk }

// Install installs the fake cryptsetup on host, or returns the one that is already installed.
func Install(host *Host) *Cryptsetup {
	model := fake.ModelOf(host)
	return fake.Extension(model, "cryptsetup", func() *Cryptsetup {
		c := &Cryptsetup{model: model, mappings: map[string]mapping{}}
		model.Install("cryptsetup", c.run)
		model.OnLeakCheck(func() (leaks []string) {
			for _, name := range c.Mappings() {
				leaks = append(leaks, "LUKS mapping "+name)
			}
			return leaks
		})
		return c
	})
}

// Mappings returns the sorted names of the open mappings.
func (c *Cryptsetup) Mappings() (names []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for name, m := range c.mappings {
		if m.disk.Plugged() {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// header is the fake's on-disk metadata.
type header struct {
	luksheader.Metadata
	// Key is the hash of the key. Seen is the largest data size, in bytes, that has been mapped.
	Key  []byte
	Seen int64

	uuid, subsystem string
}

func hashKey(key []byte) []byte {
	sum := sha256.Sum256(key)
	return sum[:]
}

func readHeader(disk *blockdocktest.Disk) (h header, ok bool) {
	data := disk.Bytes(0, luksheader.Size)
	binary := luksheader.Parse(data)
	h.uuid, h.subsystem = binary.UUID, binary.Subsystem
	return h, binary.Version == 2 && json.NewDecoder(bytes.NewReader(data[luksheader.Block:])).Decode(&h) == nil
}

func (h header) write(disk *blockdocktest.Disk) {
	encoded, _ := json.Marshal(h) // These field types always marshal.
	disk.Put(0, append(append(luksheader.Encode(h.uuid, h.subsystem), encoded...), 0))
}

func (h header) offset() int64 { return h.Segments["0"].Offset }

// sectorSize returns the sector size of the mapping.
func (h header) sectorSize(lower *blockdocktest.Disk) int64 {
	return max(h.Segments["0"].SectorSize, int64(lower.Spec().SectorSize))
}

// dataSize returns the bytes in whole sectors after the header.
func (h header) dataSize(lower *blockdocktest.Disk) int64 {
	return (lower.Size() - h.offset()) / h.sectorSize(lower) * h.sectorSize(lower)
}

// addNoiseToNewSpace fills the last block of newly mapped space with random bytes, unless it holds data.
func (h header) addNoiseToNewSpace(lower *blockdocktest.Disk) {
	const block = luksheader.Block
	if size := h.dataSize(lower); size >= h.Seen+block {
		if offset := h.offset() + size - block; bytes.Equal(lower.Bytes(offset, block), make([]byte, block)) {
			lower.Put(offset, randomBlock())
		}
		h.Seen = size
		h.write(lower)
	}
}

func randomBlock() []byte {
	data := make([]byte, luksheader.Block)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

// The exit statuses of cryptsetup.
const (
	statusBadUsage  = 1
	statusWrongKey  = 2
	statusBadDevice = 4
	statusBusy      = 5
)

// invocation is one parsed command line. Every option has the form --name or --name=value.
type invocation struct {
	*blockdocktest.Process
	options  map[string]string
	operands []string
}

func (c invocation) hasOption(option string) bool {
	_, set := c.options[option]
	return set
}

func (c *Cryptsetup) run(p *blockdocktest.Process) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	run := invocation{Process: p, options: map[string]string{}}
	for _, arg := range p.Args {
		if option, ok := strings.CutPrefix(arg, "--"); ok {
			name, value, _ := strings.Cut(option, "=")
			run.options[name] = value
		} else {
			run.operands = append(run.operands, arg)
		}
	}
	if len(run.operands) < 2 {
		return p.Exit(statusBadUsage, "the fake cryptsetup needs an action and a device or name")
	}
	switch action := run.operands[0]; action {
	case "close", "resize":
		return c.runMappingAction(run, action, run.operands[1])
	case "luksFormat", "open", "config":
		return c.runDiskAction(run, action, run.operands[1])
	default:
		return p.Exit(statusBadUsage, "the fake cryptsetup has no action %q", action)
	}
}

func (c *Cryptsetup) runMappingAction(run invocation, action, name string) int {
	m, found := c.mappings[name]
	switch {
	case !found || !m.disk.Plugged():
		return run.Exit(statusBadDevice, "Device %s is not active.", name)
	case action == "close":
		if m.disk.Remove() != nil {
			return run.Exit(statusBusy, "Device %s is still in use.", name)
		}
		delete(c.mappings, name)
	default:
		h, ok := readHeader(m.lower)
		if !ok {
			return run.Exit(statusBadUsage, "Device %s is not a valid LUKS device.", m.lower.Node())
		}
		size := m.lower.Size() - h.offset()
		if sectors, err := strconv.ParseInt(run.options["size"], 10, 54); err == nil {
			size = sectors * 512
		}
		if size%h.sectorSize(m.lower) != 0 {
			return run.Exit(statusBadUsage, "Device size is not aligned to requested sector size.")
		}
		h.addNoiseToNewSpace(m.lower)
		m.disk.Resize(size)
	}
	return 0
}

func (c *Cryptsetup) runDiskAction(run invocation, action, path string) int {
	disk, err := c.model.DiskAt(path)
	if err != nil {
		return run.Exit(statusBadDevice, "Device %s does not exist or access denied.", path)
	}
	if action != "open" && disk.Spec().ReadOnly {
		return run.Exit(statusBadDevice, "Cannot write to device %s, permission denied.", path)
	}
	if action == "luksFormat" {
		return formatDisk(run, disk)
	}
	h, ok := readHeader(disk)
	switch {
	case !ok:
		return run.Exit(statusBadUsage, "Device %s is not a valid LUKS device.", path)
	case action == "config":
		h.subsystem = run.options["subsystem"]
		h.write(disk)
	case !bytes.Equal(h.Key, hashKey(run.Stdin)):
		return run.Exit(statusWrongKey, "No key available with this passphrase.")
	case !run.hasOption("test-passphrase"):
		return c.openMapping(run, disk, h)
	}
	return 0
}

func formatDisk(run invocation, disk *blockdocktest.Disk) int {
	sectors, err := strconv.ParseInt(run.options["offset"], 10, 54)
	if err != nil || sectors*512 < 4*luksheader.Size || sectors*512 >= disk.Size() {
		return run.Exit(statusBadUsage, "the fake cryptsetup needs an --offset that fits %s", disk.Node())
	}
	h := header{Key: hashKey(run.Stdin), uuid: run.options["uuid"], subsystem: run.options["subsystem"]}
	sectorSize, _ := strconv.ParseInt(run.options["sector-size"], 10, 64) // Without the option, it is 512.
	h.Segments = map[string]luksheader.Segment{"0": {Offset: sectors * 512, SectorSize: max(512, sectorSize)}}
	disk.Put(2*luksheader.Size, randomBlock())
	h.write(disk)
	return 0
}

func (c *Cryptsetup) openMapping(run invocation, lower *blockdocktest.Disk, h header) int {
	if len(run.operands) != 3 {
		return run.Exit(statusBadUsage, "the fake cryptsetup needs a device and a name")
	}
	name := run.operands[2]
	if m, exists := c.mappings[name]; exists && m.disk.Plugged() {
		return run.Exit(statusBusy, "Device %s already exists.", name)
	}
	// The real cryptsetup rejects a partial last sector, and package luks then maps the whole sectors with dmsetup. The
	// fake produces that result directly.
	readOnly := run.hasOption("readonly") || lower.Spec().ReadOnly
	disk, err := c.model.AddDisk(blockdocktest.DiskSpec{
		Prefix: "dm-", Over: lower, Offset: h.offset(), Size: h.dataSize(lower), SectorSize: int(h.sectorSize(lower)),
		ReadOnly: readOnly, Transient: true, Links: []string{"/dev/mapper/" + name},
		Attributes: map[string]string{"dm/name": name, "dm/uuid": "CRYPT-LUKS2-" + strings.ReplaceAll(h.uuid, "-", "") + "-" + name},
	})
	if err != nil {
		return run.Exit(statusBusy, "Cannot use device %s which is in use (already mapped or mounted).", lower.Node())
	}
	if !readOnly {
		h.addNoiseToNewSpace(lower)
	}
	c.mappings[name] = mapping{disk, lower}
	return 0
}
