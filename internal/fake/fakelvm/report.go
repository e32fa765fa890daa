package fakelvm

import (
	"cmp"
	"errors"
	"path"
	"slices"
	"strconv"
	"strings"
)

// row holds the value of each column that it has.
type row map[string]string

func formatInt[N int | int64](n N) string { return strconv.FormatInt(int64(n), 10) }

// printRows writes rows as lvm does with --nameprefixes and --unquoted, in bytes.
func (c *command) printRows(columns string, rows []row) error {
	for _, r := range rows {
		separator := "  "
		for column := range strings.SplitSeq(columns, ",") {
			value, known := r[column]
			if !known {
				return newLVMError("Unrecognised field: %s", column)
			}
			c.stdout.WriteString(separator)
			if c.has("nameprefixes") {
				c.stdout.WriteString("LVM2_" + strings.ToUpper(column) + "=")
			}
			c.stdout.WriteString(value)
			separator = cmp.Or(c.stringOption("separator"), " ")
		}
		c.stdout.WriteByte('\n')
	}
	return nil
}

func (l *LVM) fullReport(c *command) error {
	g, err := l.findGroup(c.argument(0))
	if err != nil {
		return err
	}
	volumes := g.volumeRows()
	parts := map[string][]row{"vg": {g.row()}, "pv": deviceRows(g.devices), "lv": volumes, "seg": volumes, "pvseg": g.freeRows()}
	if len(c.options["configreport"]) != len(c.options["options"]) {
		return newLVMError("Each --configreport needs --options")
	}
	for i, part := range c.options["configreport"] {
		err = errors.Join(err, c.printRows(c.options["options"][i], parts[part]))
	}
	return err
}

func (l *LVM) listGroups(c *command) error {
	var rows []row
	for _, g := range l.sortedGroups() {
		if g.isVisible() {
			rows = append(rows, g.row())
		}
	}
	return c.printRows(c.stringOption("options"), rows)
}

// listDisks leaves out logical volumes, as lvm does by default.
func (l *LVM) listDisks(c *command) error {
	for _, disk := range l.model.Disks() {
		if !strings.HasPrefix(disk.Spec().Attributes["dm/uuid"], "LVM-") {
			c.stdout.WriteString("  " + disk.Node() + " [ " + formatInt(disk.Size()) + " B]\n")
		}
	}
	return nil
}

func (l *LVM) listDevices(c *command) error {
	if c.has("segments") {
		var rows []row
		for _, g := range l.sortedGroups() {
			if g.isVisible() {
				rows = append(rows, g.extentRows()...)
			}
		}
		return c.printRows(c.stringOption("options"), rows)
	}
	return c.printRows(c.stringOption("options"), deviceRows(slices.DeleteFunc(slices.Clone(l.devices), func(d *device) bool {
		return d.isMissing() && (d.group == nil || !d.group.isVisible())
	})))
}

// listVolumes takes volumes, or one group.
func (l *LVM) listVolumes(c *command) error {
	list := func(_ *LVM, c *command, v *volume) error {
		r := v.row()
		v.addStatus(r)
		return c.printRows(c.stringOption("options"), []row{r})
	}
	if strings.Contains(c.argument(0), "/") {
		return forEachVolume(list)(l, c)
	}
	g, err := l.findGroup(c.argument(0))
	if err != nil {
		return err
	}
	for _, v := range g.volumes {
		err = errors.Join(err, list(l, c, v))
	}
	return err
}

func (*LVM) printSetting(c *command) error {
	const acceptAll = `["a|.*|"]`
	defaults := map[string]string{"global/activation": "1", "devices/filter": acceptAll, "devices/global_filter": acceptAll}
	value, known := defaults[c.argument(0)]
	if !known {
		return newLVMError("Configuration node %s not found", c.argument(0))
	}
	c.stdout.WriteString(path.Base(c.argument(0)) + "=" + value + "\n")
	return nil
}

func (g *group) row() row {
	var extents, free int64
	for _, d := range g.devices {
		extents, free = extents+d.extents(), free+countExtents(d.freeRuns())
	}
	return row{
		"vg_name": g.name, "vg_uuid": g.id.String(), "vg_extent_size": formatInt(g.extentSize), "vg_extent_count": formatInt(extents),
		"vg_free_count": formatInt(free), "pv_count": formatInt(len(g.devices)), "lv_count": formatInt(len(g.volumes)),
		"vg_tags": strings.Join(g.tags, ","),
	}
}

func deviceRows(devices []*device) (rows []row) {
	for _, d := range devices {
		r := row{
			"pv_uuid": d.id.String(), "pv_name": d.path(), "pv_tags": strings.Join(d.tags, ","),
			"pv_attr": "---", "pv_size": formatInt(d.size), "pv_free": formatInt(d.size), "vg_name": "", "vg_uuid": "", "vg_lock_type": "",
		}
		if g := d.group; g != nil {
			r["pv_attr"], r["vg_name"], r["vg_uuid"] = "a-"+formatFlag(d.isMissing(), "m"), g.name, g.id.String()
			r["pv_size"], r["pv_free"] = formatInt(d.extents()*g.extentSize), formatInt(countExtents(d.freeRuns())*g.extentSize)
		}
		rows = append(rows, r)
	}
	slices.SortStableFunc(rows, func(a, b row) int { return strings.Compare(a["pv_name"], b["pv_name"]) })
	return rows
}

func (g *group) freeRows() (rows []row) {
	for _, d := range g.devices {
		for _, free := range d.freeRuns() {
			rows = append(rows, row{"pvseg_size": formatInt(free.count), "pv_uuid": d.id.String(), "segtype": "free"})
		}
	}
	return rows
}

// extentRows lists the free runs, and those of each volume's images.
func (g *group) extentRows() (rows []row) {
	add := func(owner string, runs []extentRun) {
		for _, r := range runs {
			rows = append(rows, row{
				"pvseg_start": formatInt(r.first), "pvseg_size": formatInt(r.count), "pe_start": formatInt(DataStart), "lv_name": owner,
				"pv_uuid": r.device.id.String(), "pv_name": r.device.path(),
			})
		}
	}
	for _, d := range g.devices {
		add("", d.freeRuns())
	}
	for _, v := range g.volumes {
		add(v.name, slices.Concat(v.images...))
	}
	return rows
}

// volumeRows includes the hidden volumes whose size package lvm reads.
func (g *group) volumeRows() (rows []row) {
	addHidden := func(name string, a allocation) {
		r := (&volume{group: g, name: "[" + name + "]", id: g.id, kind: linear, size: a.length() * g.extentSize, images: a}).row()
		r["lv_path"] = ""
		rows = append(rows, r)
	}
	for _, v := range g.volumes {
		if rows = append(rows, v.row()); v.kind == thinPool {
			addHidden(v.name+"_tmeta", v.metadata)
		}
	}
	if g.spare != nil {
		addHidden("lvol0_pmspare", g.spare)
	}
	return rows
}

// row holds the columns of a volume and of its last segment.
func (v *volume) row() row {
	r := row{
		"lv_name": v.name, "lv_size": formatInt(v.size), "lv_time": formatInt(v.created.Unix()), "lv_path": v.path(),
		"lv_uuid": v.id.String(), "lv_tags": strings.Join(v.tags, ","), "origin": "", "origin_size": "", "pool_lv": "",
		"segtype": string(v.kind), "stripes": formatInt(len(v.images)), "stripe_size": formatInt(v.stripeSize),
		"chunk_size": formatInt(v.chunkSize), "zero": "", "thin_id": "",
	}
	if v.origin != nil {
		r["origin"], r["origin_size"] = v.origin.name, formatInt(cmp.Or(v.originSize, v.origin.size))
	}
	if v.pool != nil {
		r["pool_lv"] = v.pool.name
	}
	if v.zeroes {
		r["zero"] = "zero"
	}
	return r
}

// addStatus adds the columns that lvm reads from the kernel. In lv_attr, it sets the state, open and health characters.
func (v *volume) addStatus(r row) {
	format := func(percent float64) string { return strconv.FormatFloat(percent, 'f', 2, 64) }
	_, partial := v.lowerDisks()
	state, health := formatFlag(v.isActive(), "a"), formatFlag(partial, "p")
	r["data_percent"], r["metadata_percent"], r["seg_monitor"] = "", "", ""
	switch {
	case !v.isActive():
	case v.kind == thin:
		r["data_percent"] = format(v.thinPercent())
	case v.kind == thickSnapshot:
		r["data_percent"] = format(v.snapshotPercent())
		if v.invalid {
			state = "I"
		}
	case v.kind == thinPool:
		data, metadata := v.poolPercents()
		r["data_percent"], r["metadata_percent"] = format(data), format(metadata)
		if metadata == 100 {
			health = "M"
		} else if data == 100 {
			health = "D"
		}
	}
	r["lv_attr"] = "-wi-" + state + formatFlag(v.isOpen(), "o") + "--" + health + formatFlag(v.skipsActivation, "k")
}

func formatFlag(set bool, flag string) string {
	if set {
		return flag
	}
	return "-"
}
