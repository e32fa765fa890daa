package superblock

import "encoding/binary"

// TailSize is how much of a device's end TailSignature needs.
const TailSize = 128 << 10

const (
	raidMagic = "\xfc\x4e\x2b\xa9"
	raidName  = "linux_raid_member"
)

// signatures use blkid's names. Every magic has at least four bytes, so that noise does not match by chance.
var signatures = []struct {
	name, magic string
	offsets     []int
}{
	{"crypto_LUKS", "LUKS\xba\xbe", []int{0}},
	{"crypto_LUKS", "SKUL\xba\xbe", []int{16 << 10, 32 << 10, 64 << 10, 128 << 10, 256 << 10, 512 << 10}},
	{"LVM2_member", "LABELONE", []int{0, 512, 1024, 1536}},
	{raidName, raidMagic, []int{0, 4096}},
	{"gpt", "EFI PART", []int{512, 4096}},
	{"swap", "SWAPSPACE2", []int{4086, 8182, 16374, 65526}},
	{"swsuspend", "S1SUSPEND", []int{4086, 65526}},
	{"ntfs", "NTFS    ", []int{3}},
	{"exfat", "EXFAT   ", []int{3}},
	{"BitLocker", "-FVE-FS-", []int{3}},
	{"vfat", "FAT1", []int{54}},
	{"vfat", "FAT32   ", []int{82}},
	{"iso9660", "CD001", []int{0x8001}},
	{"udf", "BEA01", []int{0x8001}},
	{"squashfs", "hsqs", []int{0}},
	{"erofs", "\xe2\xe1\xf5\xe0", []int{1024}},
	{"f2fs", "\x10\x20\xf5\xf2", []int{1024}},
	{"ocfs2", "OCFSV2", []int{1024, 2048, 4096, 8192}},
	{"gfs2", "\x01\x16\x19\x70", []int{64 << 10}},
	{"jfs", "JFS1", []int{32 << 10}},
	{"reiserfs", "ReIsEr", []int{64<<10 + 52}},
	{"zfs_member", "\x0c\xb1\xba\x00\x00\x00\x00\x00", []int{128 << 10, 132 << 10, 144 << 10, 384 << 10}},
	{"bcache", "\xc6\x85\x73\xf6\x4e\x1a\x45\xca", []int{4096 + 24}},
	{"ceph_bluestore", "bluestore block device", []int{0}},
	{"oracleasm", "ORCLDISK", []int{32}},
	{"DM_integrity", "integrt\x00", []int{0}},
	{"DM_verity_hash", "verity\x00\x00", []int{0}},
	{"vdo", "dmvdo001", []int{0}},
	{"qcow", "QFI\xfb", []int{0}},
}

func hasMagic(data []byte, offset int, magic string) bool {
	return offset >= 0 && offset+len(magic) <= len(data) && string(data[offset:offset+len(magic)]) == magic
}

// Signature returns the type of a signature in head, the start of a device, other than the filesystems of Parse. It
// returns "" if it finds nothing.
func Signature(head []byte) string {
	for _, signature := range signatures {
		for _, offset := range signature.offsets {
			if hasMagic(head, offset, signature.magic) {
				return signature.name
			}
		}
	}
	if hasPartitions(head) {
		return "dos"
	}
	return ""
}

// hasPartitions distinguishes a partition table from the boot code that a filesystem may keep in its first sector.
func hasPartitions(head []byte) bool {
	if !hasMagic(head, 510, "\x55\xaa") {
		return false
	}
	used := false
	for entry := head[446:510]; len(entry) > 0; entry = entry[16:] {
		if entry[0]&0x7f != 0 {
			return false
		}
		used = used || entry[4] != 0 && binary.LittleEndian.Uint32(entry[12:]) != 0
	}
	return used
}

// TailSignature returns the type of a signature at or after the offset start in tail, the last bytes of a device of the
// given size. The members of some arrays expose the array's filesystem at their start.
func TailSignature(tail []byte, size, start int64) string {
	for _, signature := range []struct {
		name, magic string
		offset      int64
	}{
		{raidName, raidMagic, (size - 8192) &^ 4095},
		{raidName, raidMagic, size&^0xffff - 0x10000},
		{"drbd", "\x83\x74\x02\x6b", size&^4095 - 4096 + 60},
		{"drbd", "\x83\x74\x02\x6c", size&^4095 - 4096 + 60},
		{"drbd", "\x83\x74\x02\x6d", size&^4095 - 4096 + 60},
		{"gpt", "EFI PART", size - 512},
		{"gpt", "EFI PART", size - 4096},
	} {
		if signature.offset >= start && hasMagic(tail, int(signature.offset-(size-int64(len(tail)))), signature.magic) {
			return signature.name
		}
	}
	return ""
}
