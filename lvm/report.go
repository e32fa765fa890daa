package lvm

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/blockdock/blockdock/internal/errdefs"
)

// row is one line of a report. Reading a field that is absent or malformed sets *err.
type row struct {
	line string
	err  *error
}

// forEachRow calls visit with each row of a report and the name of its first column, and returns the first parse error.
func forEachRow(output []byte, visit func(first string, r row)) (err error) {
	for line := range strings.Lines(string(output)) {
		if line = strings.TrimLeft(line, " \t"); !strings.HasPrefix(line, "LVM2_") {
			continue
		}
		r := row{strings.TrimSuffix(line, "\n"), &err}
		if !strings.HasSuffix(line, "\n") {
			r.setError("the row is truncated")
		}
		first, _, _ := strings.Cut(line[len("LVM2_"):], "=")
		visit(first, r)
	}
	return err
}

func (r row) setError(problem string) {
	if *r.err == nil {
		*r.err = errdefs.Errorf(ErrUnreadable, "cannot parse a row of lvm's report: %s: %.300q", problem, r.line)
	}
}

// trailingField returns the line from the value of column onward. It is for a last column that may contain the
// separator.
func (r row) trailingField(column string) string {
	for line, extraBytes := r.line, true; extraBytes; _, line, extraBytes = strings.Cut(line, "|") {
		field := strings.TrimPrefix(line, "LVM2_")
		if len(field) > len(column) && field[len(column)] == '=' && strings.HasPrefix(field, column) {
			return field[len(column)+1:]
		}
	}
	r.setError("missing column " + column)
	return ""
}

func (r row) stringField(column string) string {
	value, _, _ := strings.Cut(r.trailingField(column), "|")
	return value
}

func (r row) listField(column string) []string {
	if value := r.stringField(column); value != "" {
		return strings.Split(value, ",")
	}
	return nil
}

func (r row) intField(column string) int64 {
	n, err := strconv.ParseInt(r.stringField(column), 10, 64)
	if err != nil || n < 0 || n > maxSize {
		r.setError(column + " is not a valid count")
		return 0
	}
	return n
}

// percentField returns -1 for an empty column.
func (r row) percentField(column string) float64 {
	field := r.stringField(column)
	if field == "" {
		return -1
	}
	value, err := strconv.ParseFloat(strings.Replace(field, ",", ".", 1), 64)
	if inRange := value >= 0 && value <= 100; err != nil || !inRange {
		r.setError(column + " is not a valid percentage")
	}
	return value
}

func (r row) parseGroupInfo() GroupInfo {
	extent, count, free := r.intField("VG_EXTENT_SIZE"), r.intField("VG_EXTENT_COUNT"), r.intField("VG_FREE_COUNT")
	if extent == 0 || count > maxSize/extent || free > count {
		r.setError("the extent size and counts are inconsistent")
	}
	return GroupInfo{
		Name: r.stringField("VG_NAME"), UUID: r.stringField("VG_UUID"), ExtentSize: extent, Size: count * extent, Free: free * extent,
		Tags: r.listField("VG_TAGS"),
	}
}

func (r row) parseDevice() device {
	attributes := r.stringField("PV_ATTR")
	return device{
		PhysicalVolume: PhysicalVolume{
			Path: r.trailingField("PV_NAME"), UUID: r.stringField("PV_UUID"), Group: r.stringField("VG_NAME"), Size: r.intField("PV_SIZE"),
			Free: r.intField("PV_FREE"), Tags: r.listField("PV_TAGS"), Missing: strings.HasSuffix(attributes, "m"),
		},
		groupUUID: r.stringField("VG_UUID"), lockType: r.stringField("VG_LOCK_TYPE"), allocatable: strings.HasPrefix(attributes, "a"),
	}
}

func (r row) parseVolume() *volumeRecord {
	v := &volumeRecord{Volume: Volume{
		Name: r.stringField("LV_NAME"), UUID: r.stringField("LV_UUID"), Size: r.intField("LV_SIZE"), Path: r.stringField("LV_PATH"),
	}, origin: r.stringField("ORIGIN"), pool: r.stringField("POOL_LV")}
	// A cached volume names a hidden part of itself as its origin.
	if strings.HasPrefix(v.origin, "[") && !strings.HasSuffix(v.origin, "_vorigin]") {
		v.origin = ""
	}
	if seconds, err := strconv.ParseInt(r.stringField("LV_TIME"), 10, 64); err == nil { // Old volumes have none.
		v.Created = time.Unix(seconds, 0)
	}
	if v.origin != "" && v.pool == "" {
		v.Layout.Type, v.StoreSize, v.Size = ThickSnapshot, v.Size, r.intField("ORIGIN_SIZE")
	}
	v.readTags(r.listField("LV_TAGS"))
	return v
}

// addSegment sets the layout from a segment. The last segment wins, since lvextend continues that one.
func (v *volumeRecord) addSegment(r row) {
	if v.Layout.Type == ThickSnapshot {
		return
	}
	v.imageCount = int(max(1, min(r.intField("STRIPES"), 1<<16)))
	v.Layout = parseLayout(r.stringField("SEGTYPE"), v.imageCount, r.intField("STRIPE_SIZE"))
	switch v.Layout.Type {
	case Thin:
		v.Layout.Pool = v.pool
		if r.stringField("THIN_ID") != "" {
			v.thinID = r.intField("THIN_ID")
		}
	case ThinPool:
		v.chunkSize, v.zeroes, v.Path = r.intField("CHUNK_SIZE"), r.stringField("ZERO") == "zero", ""
		if v.chunkSize == 0 {
			r.setError("a pool has no chunk size")
		}
	}
}

// parseGroup parses the output of reportGroup. Output that does not account for every volume, device and free extent is
// an error, so that an existing volume is never reported as absent.
func parseGroup(output []byte) (*groupState, error) {
	s := &groupState{byName: map[string]*volumeRecord{}}
	var groups, devices, volumes, free int64
	var segments, areas []row
	var segmentErr error
	err := forEachRow(output, func(first string, r row) {
		switch first {
		case "VG_NAME":
			s.GroupInfo, devices, volumes = r.parseGroupInfo(), r.intField("PV_COUNT"), r.intField("LV_COUNT")
			groups++
		case "PV_UUID":
			s.devices = append(s.devices, r.parseDevice())
		case "LV_NAME":
			v := r.parseVolume()
			s.byName[v.Name] = v
			if !strings.HasPrefix(v.Name, "[") {
				s.volumes = append(s.volumes, v)
			}
		case "SEGTYPE":
			segments = append(segments, row{r.line, &segmentErr})
		case "PVSEG_SIZE":
			if r.stringField("SEGTYPE") == "free" {
				areas = append(areas, row{r.line, &segmentErr})
			}
		}
	})
	for _, r := range segments {
		if v := s.byName[r.stringField("LV_NAME")]; v != nil {
			v.addSegment(r)
		}
	}
	for _, r := range areas {
		if i := slices.IndexFunc(s.devices, func(d device) bool { return d.UUID == r.stringField("PV_UUID") }); i >= 0 {
			s.devices[i].freeRunLengths = append(s.devices[i].freeRunLengths, r.intField("PVSEG_SIZE"))
			free += r.intField("PVSEG_SIZE")
		}
	}
	if err = cmp.Or(err, segmentErr); err != nil {
		return nil, err
	}
	if groups != 1 || int64(len(s.devices)) != devices || int64(len(s.volumes)) < volumes || free != s.Free/s.ExtentSize ||
		slices.ContainsFunc(s.volumes, func(v *volumeRecord) bool { return v.Layout.Type == "" }) {
		return nil, errdefs.Errorf(ErrUnreadable, "lvm's report is incomplete: found %d groups, %d of %d devices, %d of %d volumes and %d segments",
			groups, len(s.devices), devices, len(s.volumes), volumes, len(segments))
	}
	s.inheritFilesystemOnly()
	slices.SortFunc(s.volumes, func(a, b *volumeRecord) int { return strings.Compare(a.Name, b.Name) })
	return s, nil
}

// inheritFilesystemOnly propagates FilesystemOnly to snapshots created outside this package, which lack their origin's
// tags.
func (s *groupState) inheritFilesystemOnly() {
	for changed := true; changed; {
		changed = false
		for _, v := range s.volumes {
			if origin := s.byName[v.origin]; origin != nil && origin.FilesystemOnly && !v.FilesystemOnly {
				v.FilesystemOnly, changed = true, true
			}
		}
	}
}

// parseRows reads a report with one kind of row.
func parseRows[T any](output []byte, read func(row) T) ([]T, error) {
	var all []T
	err := forEachRow(output, func(_ string, r row) { all = append(all, read(r)) })
	return all, err
}

// The meanings of the state and health characters of lv_attr, from lvs(8).
var (
	stateProblems = map[byte]string{
		's': "the volume is suspended", 'I': "the snapshot overflowed and is invalid", 'S': "the snapshot overflowed and is invalid",
		'm': "a merge failed", 'M': "a merge failed", 'd': "the device has no table", 'i': "the device has no live table",
		'c': "the pool needs thin_check", 'C': "the pool needs thin_check",
	}
	healthProblems = map[byte]string{
		'p': "a device is missing", 'r': "a RAID image failed and needs a refresh or a replacement",
		'm': "the RAID images differ", 'F': "the volume has failed", 'D': "the pool is out of data space",
		'M': "the pool's metadata is read-only", 'E': "the kernel reports an error",
	}
)

func (r row) parseStatus() Status {
	attributes := r.stringField("LV_ATTR")
	if len(attributes) < 10 {
		r.setError("LV_ATTR is too short")
		return Status{}
	}
	return Status{
		Active: attributes[4] != '-' && attributes[4] != 'X', Open: attributes[5] == 'o',
		Problem:     cmp.Or(healthProblems[attributes[8]], stateProblems[attributes[4]]),
		DataPercent: r.percentField("DATA_PERCENT"), MetadataPercent: r.percentField("METADATA_PERCENT"),
		Monitored: r.stringField("SEG_MONITOR") == "monitored",
	}
}

// parseStatuses parses the output of reportStatus, which has a row for each segment. It uses each volume's first row.
func parseStatuses(output []byte, required ...string) (map[string]Status, error) {
	statuses := map[string]Status{}
	if err := forEachRow(output, func(_ string, r row) {
		name, status := r.stringField("LV_NAME"), r.parseStatus()
		if _, seen := statuses[name]; !seen {
			statuses[name] = status
		}
	}); err != nil {
		return nil, err
	}
	for _, name := range required {
		if _, found := statuses[name]; !found {
			return nil, errdefs.Errorf(ErrUnreadable, "lvm printed no status of %s: %.300q", name, output)
		}
	}
	return statuses, nil
}

// parseSetting parses the output of reportSetting.
func parseSetting(output []byte, key string) (string, error) {
	for line := range strings.Lines(string(output)) {
		if value, found := strings.CutPrefix(strings.TrimSpace(line), key+"="); found {
			return value, nil
		}
	}
	return "", fmt.Errorf("lvm did not print its setting %s: %.300q", key, output)
}
