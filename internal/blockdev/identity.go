package blockdev

import (
	"cmp"
	"encoding/hex"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/blockdev/diskname"
	"github.com/blockdock/blockdock/internal/sys"
)

// Identity reads a device's identifiers. The error satisfies sys.IsGone if there is no such device.
func (s Sysfs) Identity(number blockdock.Number) (blockdock.Identity, error) {
	event, err := s.readUevent(number)
	if err != nil {
		return blockdock.Identity{}, err
	}
	id := blockdock.Identity{Number: number, Name: event.name}
	reader := attributeReader{files: s.Backend, dir: s.Dir(number) + "/"}
	id.Partition, _ = strconv.Atoi(event.partition)
	if id.Partition != 0 {
		reader.dir += "../"
	}
	if target, err := s.Backend.ReadLink(s.Dir(number)); err == nil {
		id.Location = path.Join("dev/block", target)
	}
	if strings.HasPrefix(event.name, "dm-") {
		id.MapperName, id.MapperUUID = reader.readString("dm/name"), reader.readString("dm/uuid")
		return id, reader.err
	}
	serial := reader.readBytes("serial")
	id.Virtio, id.Serial = serial != nil, trimPadding(serial)
	addWWID(&id, "", reader.readString("wwid"))
	if strings.HasPrefix(event.name, "vd") {
		return id, reader.err
	}
	if _, err := s.Backend.Lstat(reader.dir + "device"); sys.IsAbsent(err) {
		return id, reader.err // A virtual device.
	}
	id.Model = reader.readString("device/model")
	if strings.HasPrefix(event.name, "nvme") {
		readNVMe(&id, &reader)
	} else {
		readSCSI(&id, &reader)
	}
	if reader.err == nil && strings.HasPrefix(id.Model, diskname.GCEModel) {
		id.VendorID, reader.err = s.readGCEDeviceName(id)
	}
	return id, reader.err
}

func readNVMe(identity *blockdock.Identity, reader *attributeReader) {
	identity.Serial = cmp.Or(identity.Serial, reader.readString("device/serial"))
	identity.NSID, _ = strconv.Atoi(reader.readString("nsid"))
	// The "uuid" attribute is not read: wwid contains the UUID if there is one, and otherwise the read logs a kernel
	// warning.
	addWWID(identity, "eui.", strings.ReplaceAll(reader.readString("nguid"), "-", ""))
	addWWID(identity, "eui.", strings.ReplaceAll(reader.readString("eui"), " ", ""))
}

// vpdHeaderSize is the length of the header of a SCSI VPD page, and of each designator in page 0x83.
const vpdHeaderSize = 4

func readSCSI(identity *blockdock.Identity, reader *attributeReader) {
	identity.Vendor = reader.readString("device/vendor")
	addWWID(identity, "", reader.readString("device/wwid"))
	identity.Serial = cmp.Or(identity.Serial, reader.readUnitSerial())
	if identity.Serial == "" {
		identity.Serial = reader.readString("device/serial")
	}
	page := reader.readBytes("device/vpd_pg83")
	for rest := page[min(vpdHeaderSize, len(page)):]; len(rest) >= vpdHeaderSize && len(rest) >= vpdHeaderSize+int(rest[3]); {
		// The association bits are zero if the designator identifies the disk, not its port or target.
		designatorType, value := rest[1]&0x3f, rest[vpdHeaderSize:vpdHeaderSize+int(rest[3])]
		designator := trimPadding(value)
		if isBinary := rest[0]&0xf == 1; isBinary {
			designator = hex.EncodeToString(value)
		}
		rest = rest[vpdHeaderSize+len(value):]
		switch designatorType {
		case 0:
			identity.VendorID = designator
		case 1:
			addWWID(identity, "t10.", designator)
		case 2:
			addWWID(identity, "eui.", designator)
		case 3:
			addWWID(identity, "naa.", designator)
		}
	}
}

func (a *attributeReader) readUnitSerial() string {
	page := a.readBytes("device/vpd_pg80")
	return trimPadding(page[min(vpdHeaderSize, len(page)):])
}

func addWWID(identity *blockdock.Identity, prefix, value string) {
	if value != "" && !slices.Contains(identity.WWIDs, prefix+value) {
		identity.WWIDs = append(identity.WWIDs, prefix+value)
	}
}
