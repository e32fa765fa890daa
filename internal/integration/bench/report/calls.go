package main

import (
	"fmt"
	"strings"
)

// columns are those of the table of calls: each is one variant of a benchmark of bench.NodeCalls.
var columns = []struct{ title, benchmark, variant string }{
	{"Library", "Calls", "blockdock"}, {"Namespace", "Calls", "namespace"}, {"Adapter", "Calls", "adapter"}, {"gRPC", "GRPC", "grpc"},
	{"mount-utils", "Calls", mountUtils}, {"Floor", "Calls", "floor"},
}

// formatCallsTable returns a table of each call on one kind of volume, then of the life cycle on every kind.
func formatCallsTable(times map[timing]float64) string {
	var markdown strings.Builder
	markdown.WriteString("| Call |")
	for _, column := range columns {
		fmt.Fprintf(&markdown, " %s |", column.title)
	}
	fmt.Fprintf(&markdown, "\n|---|%s\n", strings.Repeat("--:|", len(columns)))
	writeRow := func(title, script string, steps ...string) {
		var cells []string
		for _, column := range columns {
			var sum float64
			for _, step := range steps {
				sum += times[timing{column.benchmark + "/" + script + "/" + column.variant, step}]
			}
			cells = append(cells, formatDuration(sum))
		}
		if strings.Join(cells, "") != "" {
			fmt.Fprintf(&markdown, "| %s | %s |\n", title, strings.Join(cells, " | "))
		}
	}
	for _, step := range []string{"stage", "stage-again", "publish", "publish-again", "stats", "health", "expand-again", "unpublish", "unstage"} {
		writeRow(strings.ToUpper(step[:1])+strings.ReplaceAll(step[1:], "-", " "), "ext4/1GiB/existing", step)
	}
	writeRow("First stage", "ext4/1GiB/new", "first-stage")
	writeRow("Expand, xfs", "xfs/1GiB/new", "expand")
	for _, fsType := range []string{"ext4", "xfs", "btrfs"} {
		for _, size := range []int{1, 10} {
			writeRow(fmt.Sprintf("Life cycle, %d GiB %s", size, fsType), fmt.Sprintf("%s/%dGiB/existing", fsType, size), "stage", "publish", "unpublish", "unstage")
		}
	}
	return markdown.String()
}
