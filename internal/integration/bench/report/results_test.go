package main

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTableMediansAndMissingRows(t *testing.T) {
	results, missing := matchRows([]row{{title: "Bind", benchmark: "Bind/mounts=50", peer: "mount-utils", goal: "30x"}, {benchmark: "Absent"}}, parseMedians(`
BenchmarkBind/mounts=50/blockdock-2     100    90000 ns/op
BenchmarkBind/mounts=50/blockdock-2     100    40000 ns/op
BenchmarkBind/mounts=50/blockdock-2     100    50000 ns/op   7 p99-ns
BenchmarkBind/mounts=50/mount-utils-2    10  2000000 ns/op
`))
	require.Equal(t, []string{"Absent"}, missing)
	require.Contains(t, formatTable(results), "| Bind | 50.0 µs | 2.00 ms | 40.0 |  | 30x |\n")
}

func TestCallsTable(t *testing.T) {
	calls := formatCallsTable(parseMedians(`
BenchmarkCalls/ext4/1GiB/existing/blockdock-2   10   9000 ns/op   1000 publish-ns   500 stage-again-ns   2000 stage-ns
BenchmarkGRPC/ext4/1GiB/existing/grpc-2         10   4000 ns/op   4000 stage-ns
`))
	require.Contains(t, calls, "| Stage | 2.00 µs |  |  | 4.00 µs |  |  |\n| Stage again | 0.50 µs |")
	require.Contains(t, calls, "| Life cycle, 1 GiB ext4 | 3.00 µs |")
	require.NotContains(t, calls, "xfs")
	require.Equal(t, "before\n"+calls+"\nafter", string(replaceTable([]byte("before\n"+formatCallsTable(nil)+"\nafter"), calls)))
}
