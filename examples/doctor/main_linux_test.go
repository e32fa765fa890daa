package main

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/attach/preflight"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func runDoctor(args ...string) (status int, stdout, stderr string) {
	var out, errs strings.Builder
	status = run(args, &out, &errs)
	return status, out.String(), errs.String()
}

func TestDoctorExitStatus(t *testing.T) {
	host := testenv.NewHost(t, testenv.Layout{Bare: true, Volumes: []testenv.Volume{{From: "/dev", To: "/dev"}}})
	status, table, _ := runDoctor("--host", host.Proc)
	require.Equal(t, 1, status)
	require.Regexp(t, `FAIL +kubelet directory +there is no directory of pods.*\n +remedy: name`, table)
	require.Regexp(t, `FAIL +tool e2fsck .*\n +remedy: install e2fsprogs`, table)
	require.Regexp(t, `PASS +devices`, table)

	host.Mkdir(t, "/var/lib/k0s/kubelet/pods")
	status, output, _ := runDoctor("--host", host.Proc, "--json", "--fallback-tools", "mkfs.*,e2fsck")
	require.Equal(t, 0, status, output)
	var report preflight.Report
	require.NoError(t, json.Unmarshal([]byte(output), &report))
	require.Equal(t, "/var/lib/k0s/kubelet", report.KubeletDir)
}

func TestNamespaceErrorIsReported(t *testing.T) {
	status, output, _ := runDoctor("--json", "--host", t.TempDir())
	require.Equal(t, 1, status)
	var report preflight.Report
	require.NoError(t, json.Unmarshal([]byte(output), &report))
	require.Contains(t, report.Checks[0].Cure, "hostPID: true")
}

func TestUsageError(t *testing.T) {
	for _, arg := range []string{"--nonsense", "json"} {
		status, stdout, stderr := runDoctor(arg)
		require.Equal(t, 2, status)
		require.Empty(t, stdout)
		require.Contains(t, stderr, strings.Trim(arg, "-"))
	}
}
