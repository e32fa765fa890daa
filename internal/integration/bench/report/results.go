package main

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

var (
	resultLine = regexp.MustCompile(`Benchmark(\S+?)(?:-\d+)?\s+\d+(\s+[\d.]+ ns/op.*)`)
	metric     = regexp.MustCompile(`([\d.]+) (?:ns/op|(\S+)-ns)`)
)

// timing names a benchmark's time, or that of one step of its script.
type timing struct{ benchmark, step string }

// parseMedians returns the nanoseconds of each timing in the output of go test.
func parseMedians(output string) map[timing]float64 {
	runs := map[timing][]float64{}
	for _, line := range resultLine.FindAllStringSubmatch(output, -1) {
		for _, match := range metric.FindAllStringSubmatch(line[2], -1) {
			nanoseconds, _ := strconv.ParseFloat(match[1], 64)
			name := timing{line[1], match[2]}
			runs[name] = append(runs[name], nanoseconds)
		}
	}
	all := map[timing]float64{}
	for name, times := range runs {
		slices.Sort(times)
		all[name] = (times[(len(times)-1)/2] + times[len(times)/2]) / 2
	}
	return all
}

// result is a row with its times in nanoseconds. Zero means that the variant does not exist.
type result struct {
	row
	libraryTime, peerTime, floorTime float64
}

func (r result) speedup() float64 { return r.peerTime / r.libraryTime }

func matchRows(rows []row, times map[timing]float64) (results []result, missing []string) {
	for _, row := range rows {
		variant := func(name string) float64 { return times[timing{row.benchmark + "/" + name, row.step}] }
		r := result{row, variant(cmp.Or(row.library, "blockdock")), variant(row.peer), variant(cmp.Or(row.floor, "floor"))}
		if r.libraryTime == 0 || row.peer != "" && r.peerTime == 0 {
			missing = append(missing, row.benchmark)
		} else {
			results = append(results, r)
		}
	}
	return results, missing
}

func formatTable(results []result) string {
	var markdown strings.Builder
	markdown.WriteString("| Work | blockdock | Peer | Times faster | Floor | Goal |\n|---|--:|--:|--:|--:|---|\n")
	for _, r := range results {
		fmt.Fprintf(&markdown, "| %s | %s | %s | %s | %s | %s |\n", r.title, formatDuration(r.libraryTime), formatDuration(r.peerTime), formatNumber(r.speedup()), formatDuration(r.floorTime), r.goal)
	}
	return markdown.String()
}

func formatDuration(nanoseconds float64) string {
	switch {
	case nanoseconds == 0:
		return ""
	case nanoseconds < 1e5:
		return formatNumber(nanoseconds/1e3) + " µs"
	case nanoseconds < 1e9:
		return formatNumber(nanoseconds/1e6) + " ms"
	}
	return formatNumber(nanoseconds/1e9) + " s"
}

// formatNumber keeps about three digits.
func formatNumber(number float64) string {
	switch {
	case number == 0:
		return ""
	case number < 10:
		return fmt.Sprintf("%.2f", number)
	case number < 100:
		return fmt.Sprintf("%.1f", number)
	}
	return fmt.Sprintf("%.0f", number)
}
