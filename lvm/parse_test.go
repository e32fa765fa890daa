package lvm

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var sizes = map[string]int64{
	"1000m": 1000 * mib, "1g": 1024 * mib, "1G": 1024 * mib, "1Gi": 1024 * mib, " 1 GiB\n": 1024 * mib, "\uFEFF1.5gb": 1536 * mib,
	".5k": 512, "8s": 4096, "4097B": 4097, "0.1k": 103, "2Ti": 2 << 40, "1e": maxSize,
	"": 0, "1024": 0, "0g": 0, "-1g": 0, "+1g": 0, "1,5g": 0, "1e3": 0, "1.1e": 0, "g": 0, "1x": 0, "50%FREE": 0, "1g 2g": 0, "NaNg": 0,
}

func TestParseSize(t *testing.T) {
	for input, expected := range sizes {
		got, err := ParseSize(input)
		assert.Equal(t, expected, got, "%q", input)
		if expected == 0 {
			assert.ErrorIs(t, err, ErrInvalid, "%q", input)
		}
	}
	_, err := ParseSize("1024")
	assert.ErrorContains(t, err, "has no unit; write 1024m for MiB or 1024b for bytes")
}

func FuzzSize(f *testing.F) {
	for input := range sizes {
		f.Add(input)
	}
	f.Fuzz(func(t *testing.T, input string) {
		size, err := ParseSize(input)
		if err != nil {
			require.ErrorIs(t, err, ErrInvalid)
			return
		}
		require.True(t, size > 0 && size <= maxSize, size)
		again, err := ParseSize(formatBytes(size))
		require.NoError(t, err)
		require.Equal(t, size, again)
		require.NotEmpty(t, formatSize(size))
	})
}

func TestNameForIsStable(t *testing.T) {
	assert.Equal(t, "pvc-1", NameFor("vg0", "pvc-1"))
	assert.Equal(t, "lv.snapshot.1.79c6d61344be00e74b64db50b5b9639b", NameFor("vg0", "snapshot-1"))
	assert.Equal(t, "79c6d61344be00e74b64db50b5b9639b", NameFor(strings.Repeat("g", 80), "snapshot-1"))
}

func FuzzName(f *testing.F) {
	for _, label := range []string{"", ".", "-a", "a-b", "snapshot-1", "pvmove", "x_tmeta", "é/\x00\xff", strings.Repeat("-", 128), strings.Repeat("n", 113)} {
		f.Add(label, label+" ")
	}
	f.Fuzz(func(t *testing.T, label, other string) {
		name := NameFor("c-d", label)
		require.NoError(t, ValidateName("c-d", name))
		require.Equal(t, ValidateName("c-d", label) == nil, name == label)
		require.True(t, other == label || other == name || NameFor("c-d", other) != name)
	})
}

func TestLayouts(t *testing.T) {
	for devicePath, expected := range map[Layout]Layout{
		{}:                       {Type: Linear},
		{Stripes: 1}:             {Type: Linear},
		{Pool: " p "}:            {Type: Thin, Pool: "p"},
		{Mirrors: 2}:             {Type: RAID1, Mirrors: 2},
		{Stripes: 3, Mirrors: 1}: {Type: RAID10, Stripes: 3, Mirrors: 1},
		{Type: "RAID6 "}:         {Type: RAID6, Stripes: 3},
	} {
		got, err := devicePath.normalize()
		require.NoError(t, err)
		assert.Equal(t, expected, got)
		if got.Type != Thin {
			assert.Equal(t, got, parseLayout(string(got.Type), got.imageCount(), 0), "the layout must round-trip through a report")
		}
	}
	for _, bad := range []Layout{
		{Type: "mirror"}, {Type: Thin}, {Type: Linear, Pool: "p"}, {Pool: "p", Stripes: 2}, {Pool: "--x"}, {Stripes: -1}, {Mirrors: -1},
		{Type: RAID6, Stripes: 2}, {Type: RAID5, Mirrors: 1}, {Stripes: 2, StripeSize: 5000}, {Stripes: math.MaxInt, Mirrors: 1}, {Stripes: 65},
	} {
		_, err := bad.normalize()
		assert.ErrorIs(t, err, ErrInvalid, "%+v", bad)
	}
}

func TestInvalidConfig(t *testing.T) {
	for _, bad := range []Config{
		{Overcommit: -1}, {Overcommit: math.NaN()}, {Overcommit: math.Inf(1)}, {MaxDataPercent: 101}, {Owner: "a b"},
		{Owner: tagPending}, {RunDir: "run"}, {SystemDir: "etc"},
	} {
		_, err := NewHost(bad)
		assert.ErrorIs(t, err, ErrInvalid, "%+v", bad)
	}
}

// formatRows formats a report from lines of semicolon-separated values.
func formatRows(columns string, lines ...string) string {
	var report strings.Builder
	for _, line := range lines {
		fields := strings.SplitN(line, ";", strings.Count(columns, ",")+1)
		for i, column := range strings.Split(strings.ToUpper(columns), ",") {
			fields[i] = fmt.Sprintf("LVM2_%s=%s", column, fields[i])
		}
		report.WriteString(strings.Join(fields, "|") + "\n")
	}
	return report.String()
}

var sampleReport = formatRows(groupColumns, "vg0;u;4194304;30;9;1;5;a,b") +
	formatRows(deviceColumns, `p;a--;125829120;37748736;vg0;u;;;/dev/disk/by-id/a\x20b|c`) +
	formatRows(volumeColumns,
		"pool;8388608;;;;1700000000;;1;",
		"[pool_tmeta];4194304;;;;1700000000;;2;",
		"thin;8388608;;;pool;;/dev/vg0/thin;3;blockdock:label=YSBi,blockdock:copy-of=gone,x",
		"thick;8388608;;8388608;;1;/dev/vg0/thick;4;blockdock:pending,blockdock:erasing=4096",
		"snap;4194304;thick;8388608;;1;/dev/vg0/snap;5;",
		"cached;8388608;[cached_corig];;[fast_cpool];1;/dev/vg0/cached;6;") +
	formatRows(segmentColumns, "thin-pool;pool;1;0;65536;;zero", "thin;thin;0;0;0;1;zero", "linear;thick;1;0;0;;unknown",
		"raid5_ls;thick;3;65536;0;;unknown", "linear;snap;1;0;4096;;unknown", "cache;cached;1;0;65536;;unknown") +
	formatRows(areaColumns, "4;p;free", "21;p;linear", "5;p;free")

func TestParseGroup(t *testing.T) {
	s, err := parseGroup([]byte(sampleReport))
	require.NoError(t, err)
	assert.Equal(t, `/dev/disk/by-id/a\x20b|c`, s.devices[0].Path)
	assert.Equal(t, 36*mib, s.largestVolumeSize(Layout{}))
	assert.Equal(t, "cached, pool, snap, thick, thin", formatNames(s.volumes))
	assert.Equal(t, Volume{
		Name: "thin", UUID: "3", Label: "a b", Size: 8 * mib, Path: "/dev/vg0/thin", Layout: Layout{Type: Thin, Pool: "pool"},
		State: Ready, Source: "gone", Tags: []string{"x"},
	}, s.byName["thin"].Volume)
	assert.Equal(t, Erasing, s.byName["thick"].State)
	assert.Equal(t, Layout{Type: RAID5, Stripes: 2, StripeSize: 64 * kib}, s.byName["thick"].Layout)
	assert.Equal(t, "snap", formatNames(s.dependents(s.byName["thick"])))
	assert.Equal(t, "thin", formatNames(s.dependents(s.byName["pool"])))
	assert.False(t, s.byName["cached"].IsSnapshot)

	for length := range len(sampleReport) {
		_, err := parseGroup([]byte(sampleReport[:length]))
		require.ErrorIs(t, err, ErrUnreadable, "cut at %d", length)
	}
}

func TestParseStatus(t *testing.T) {
	statuses, err := parseStatuses([]byte(formatRows(statusColumns, "pool;twi-aotzD-;100,00;12.50;monitored")))
	require.NoError(t, err)
	assert.Equal(t, map[string]Status{"pool": {
		Active: true, Open: true, Problem: "the pool is out of data space", DataPercent: 100, MetadataPercent: 12.5, Monitored: true,
	}}, statuses)
	for _, bad := range []string{"", formatRows(statusColumns, "a;twi;;;"), formatRows(statusColumns, "a;twi-aotz--;NaN;;"), "LVM2_LV_ATTR=twi-aotz--\n"} {
		_, err := parseStatuses([]byte(bad), "a")
		assert.ErrorIs(t, err, ErrUnreadable, "%q", bad)
	}
}

func FuzzReport(f *testing.F) {
	f.Add([]byte(sampleReport))
	f.Add([]byte(formatRows(statusColumns, "a;swi-I-s---;100.00;;")))
	f.Add([]byte(`{"report": [{"lv": []}]}`))
	f.Fuzz(func(t *testing.T, output []byte) {
		statuses, _ := parseStatuses(output)
		for _, status := range statuses {
			require.LessOrEqual(t, status.DataPercent, 100.0)
		}
		s, err := parseGroup(output)
		if err != nil {
			require.ErrorIs(t, err, ErrUnreadable)
			return
		}
		for _, layout := range []Layout{{}, {Type: Striped, Stripes: 2}, {Type: RAID1, Mirrors: 1}} {
			largest := s.largestVolumeSize(layout)
			require.True(t, largest >= 0 && largest <= s.Free, "%s: %d of %d", layout, largest, s.Free)
		}
		require.LessOrEqual(t, s.largestPoolSize(PoolSpec{Name: "\n"}), s.Free)
		for _, v := range s.volumes {
			require.NotEmpty(t, v.Layout.Type)
			require.Positive(t, v.Layout.dataStripes())
		}
	})
}
