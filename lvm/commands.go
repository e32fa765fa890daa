package lvm

import (
	"slices"
	"strconv"
	"strings"
)

// This file builds every lvm command line, and report.go parses the output. tool.run inserts --devices and --config
// directly after the command name.

// command describes one invocation of lvm.
type command struct {
	args []string
	// settings are lvm.conf overrides for this invocation.
	settings []string
	// readOnly marks a command that changes nothing, and so may be killed.
	readOnly bool
	// batchable marks a command whose last argument is a volume, and that accepts several volumes.
	batchable bool
}

func newWriteCommand(args ...string) command { return command{args: args} }

func (c command) withArgs(args ...string) command {
	c.args = slices.Concat(c.args, args)
	return c
}

func (c command) withEach(option string, values []string) command {
	for _, value := range values {
		c = c.withArgs(option, value)
	}
	return c
}

func formatInt(n int64) string   { return strconv.FormatInt(n, 10) }
func formatBytes(n int64) string { return formatInt(n) + "b" }

// The columns of each row type. The first column identifies the type.
const (
	groupColumns   = "vg_name,vg_uuid,vg_extent_size,vg_extent_count,vg_free_count,pv_count,lv_count,vg_tags"
	deviceColumns  = "pv_uuid,pv_attr,pv_size,pv_free,vg_name,vg_uuid,vg_lock_type,pv_tags,pv_name"
	volumeColumns  = "lv_name,lv_size,origin,origin_size,pool_lv,lv_time,lv_path,lv_uuid,lv_tags"
	segmentColumns = "segtype,lv_name,stripes,stripe_size,chunk_size,thin_id,zero"
	areaColumns    = "pvseg_size,pv_uuid,segtype"
	extentColumns  = "pvseg_start,pvseg_size,pe_start,lv_name,pv_uuid,pv_name"
	statusColumns  = "lv_name,lv_attr,data_percent,metadata_percent,seg_monitor"
)

// reportSettings override each host setting that affects the report format. Unbuffered rows are in metadata order, which
// lvm uses to break ties when it allocates.
var reportSettings = []string{
	"report/aligned=0", "report/buffered=0", "report/compact_output=0", `report/compact_output_cols=""`,
	"report/columns_as_rows=0", "report/binary_values_as_numeric=0", "report/mark_hidden_devices=1",
	`report/list_item_separator=","`, `report/time_format="%s"`,
	"log/report_command_log=0", "log/command_names=0", `log/prefix=""`,
	// Only udev invalidates lvm's hints, and a stale hint hides a device.
	`devices/hints="none"`,
}

// newReportCommand requests rows of the form LVM2_LV_NAME=a|LVM2_LV_SIZE=4194304. Unlike lvm's JSON, this format needs
// no unescaping and tolerates unrelated lines.
func newReportCommand(name string, args ...string) command {
	format := []string{"--reportformat", "basic", "--noheadings", "--nameprefixes", "--unquoted", "--separator", "|", "--units", "b", "--nosuffix"}
	return command{args: slices.Concat([]string{name}, format, args), settings: reportSettings, readOnly: true}
}

// reportAllowedDevices lists the devices that lvm may use. Unlike the output of pvs, that does not depend on their
// labels.
func reportAllowedDevices() command {
	return command{args: []string{"lvmdiskscan"}, settings: reportSettings, readOnly: true}
}

// reportDevices includes shared groups, which lvm hides by default.
func reportDevices() command { return newReportCommand("pvs", "--shared", "--options", deviceColumns) }
func reportGroups() command  { return newReportCommand("vgs", "--options", groupColumns) }

func reportExtents() command {
	return newReportCommand("pvs", "--segments", "--options", extentColumns)
}

// reportGroup reads all of a group's metadata under one lock. It does not query device-mapper.
func reportGroup(group string) command {
	return newReportCommand("fullreport", "--all",
		"--configreport", "vg", "--options", groupColumns, "--sort", "vg_name",
		"--configreport", "pv", "--options", deviceColumns, "--sort", "pv_name",
		"--configreport", "lv", "--options", volumeColumns, "--sort", "lv_name",
		"--configreport", "seg", "--options", segmentColumns, "--sort", "seg_start",
		"--configreport", "pvseg", "--options", areaColumns, "--sort", "pvseg_size", "--select", "segtype=free",
		group)
}

// In the functions below, volume, origin and pool arguments that lack a group argument have the form "group/name".

func reportStatus(qualifiedNames []string) command {
	return newReportCommand("lvs", "--options", statusColumns).withArgs(qualifiedNames...)
}

// reportSetting prints "key=value" for a setting such as "global/activation".
func reportSetting(setting string) command {
	return command{args: []string{"lvmconfig", "--typeconfig", "full", setting}, readOnly: true}
}

func newCreateCommand(name string, tags []string) command {
	return newWriteCommand("lvcreate", "--yes", "--name", name).withEach("--addtag", tags)
}

func createThick(group, name string, tags []string, l Layout, extents int64, extra []string) command {
	c := newCreateCommand(name, tags).withArgs("--type", string(l.Type), "--extents", formatInt(extents), "--zero", "y", "--wipesignatures", "y")
	if l.Stripes > 0 {
		c = c.withArgs("--stripes", strconv.Itoa(l.Stripes))
	}
	if l.StripeSize > 0 {
		c = c.withArgs("--stripesize", formatBytes(l.StripeSize))
	}
	if l.Mirrors > 0 {
		c = c.withArgs("--mirrors", strconv.Itoa(l.Mirrors))
	}
	return c.withArgs(group).withArgs(extra...)
}

func createThin(group, name string, tags []string, pool string, size int64, extra []string) command {
	return newCreateCommand(name, tags).withArgs("--type", string(Thin), "--virtualsize", formatBytes(size), "--thinpool", pool, group).withArgs(extra...)
}

func createPool(group, name string, tags []string, extents, metadataSize, chunkSize int64) command {
	return newCreateCommand(name, tags).withArgs("--type", string(ThinPool), "--extents", formatInt(extents),
		"--poolmetadatasize", formatBytes(metadataSize), "--chunksize", formatBytes(chunkSize), "--zero", "y", group)
}

func createThickSnapshot(origin, name string, tags []string, extents int64) command {
	return newCreateCommand(name, tags).withArgs("--snapshot", "--extents", formatInt(extents), origin)
}

// createThinSnapshot leaves the new volume inactive if skip is "y".
func createThinSnapshot(origin, name string, tags []string, skip string) command {
	return newCreateCommand(name, tags).withArgs("--snapshot", "--setactivationskip", skip, "--permission", "rw", origin)
}

func extendVolume(volume string, size int64) command {
	return newWriteCommand("lvextend", "--size", formatBytes(size), volume)
}

func extendPoolMetadata(pool string, size int64) command {
	return newWriteCommand("lvextend", "--poolmetadatasize", formatBytes(size), pool)
}

func activateVolume(volume string) command {
	return newWriteCommand("lvchange", "--yes", "--activate", "y", "--ignoreactivationskip", volume)
}

func deactivateVolume(volume string) command {
	return newWriteCommand("lvchange", "--activate", "n", volume)
}

func refreshVolume(volume string) command { return newWriteCommand("lvchange", "--refresh", volume) }
func createNodes(volume string) command   { return newWriteCommand("vgmknodes", volume) }
func makeWritable(volume string) command {
	return newWriteCommand("lvchange", "--permission", "rw", volume)
}

func removeVolume(volume string) command {
	return command{args: []string{"lvremove", "--yes", volume}, batchable: true}
}

// releaseExtents removes a volume with discards disabled, since a discard leaves the content of its extents undefined.
func releaseExtents(volume string) command {
	return command{args: []string{"lvremove", "--yes", volume}, settings: []string{"devices/issue_discards=0"}}
}

// forceRemoveThinVolume removes a thin volume from a pool that rejects changes, and queues the deletion of its thin
// device. It does nothing unless the volume, under lvm's own lock, still has that uuid, thin id and stateTags.
func forceRemoveThinVolume(volume, uuid, id string, stateTags []string) command {
	selection := `lv_uuid="` + uuid + `" && thin_id=` + id + ` && lv_tags={"` + strings.Join(stateTags, `" && "`) + `"}`
	return newWriteCommand("lvremove", "--yes", "--force", "--force", "--select", selection, volume)
}

// splitSnapshot converts a thick snapshot to a linear volume that holds its copy-on-write store.
func splitSnapshot(volume string) command {
	return newWriteCommand("lvconvert", "--yes", "--splitsnapshot", volume)
}

func renameVolume(group, from, to string) command {
	return newWriteCommand("lvrename", group, from, to)
}

// changeTags runs lvchange, vgchange or pvchange.
func changeTags(name, subject string, add, remove []string) command {
	return command{args: []string{name}, batchable: name == "lvchange"}.withEach("--addtag", add).withEach("--deltag", remove).withArgs(subject)
}

// The commands below pass neither --yes nor --force, so lvm's own safety checks still apply.

func createGroup(group string, extentSize int64, tags, devices []string) command {
	return newWriteCommand("vgcreate", "--physicalextentsize", formatBytes(extentSize)).withEach("--addtag", tags).withArgs(group).withArgs(devices...)
}

func extendGroup(group, device string) command { return newWriteCommand("vgextend", group, device) }
func reduceGroup(group, device string) command { return newWriteCommand("vgreduce", group, device) }
func removeGroup(group string) command         { return newWriteCommand("vgremove", group) }
func createDevice(device string) command       { return newWriteCommand("pvcreate", device) }
func resizeDevice(device string) command       { return newWriteCommand("pvresize", device) }
func removeDevice(device string) command       { return newWriteCommand("pvremove", device) }

// noUdevSettings disable udev synchronization and rules together, so that lvm creates the nodes and udev ignores them.
var noUdevSettings = []string{"activation/udev_sync=0", "activation/udev_rules=0"}

// formatDeviceFilter returns a setting that restricts filter, one of lvm's two filters, to devices.
func formatDeviceFilter(filter string, devices []string) string {
	var rules strings.Builder
	for _, device := range devices {
		// A dot replaces each character that would need escaping in both the regular expression and the setting.
		pattern := strings.Map(func(r rune) rune {
			if r == '/' || r != '+' && isNameRune(r) {
				return r
			}
			return '.'
		}, device)
		rules.WriteString(`"a|^` + pattern + `$|",`)
	}
	return "devices/" + filter + "=[" + rules.String() + `"r|.*|"]`
}
