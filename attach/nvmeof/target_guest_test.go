//go:build guest

package nvmeof_test

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/attach/nvmeof"
	"github.com/blockdock/blockdock/internal/testutil/guest"
)

const nvmet = "/sys/kernel/config/nvmet"

// kernelTarget is a subsystem that the guest's kernel serves on its loopback.
type kernelTarget struct {
	tb                   testing.TB
	nqn, dir, backingDir string
	portals              []string
	// ports maps each portal, and namespaces each UUID, to its configfs directory.
	ports, namespaces map[string]string
}

// targetCount and namespaceCount make NQNs, ports and UUIDs unique.
var targetCount, namespaceCount int

func newKernelTarget(tb testing.TB) *kernelTarget {
	if targetCount++; targetCount == 1 {
		guest.Shell(tb, "modprobe nvmet_tcp; rm -f /etc/nvme/host*") // The Source loads nvme_tcp.
	}
	nqn := "nqn.2027-01.test:array-" + strconv.Itoa(targetCount)
	k := &kernelTarget{tb: tb, nqn: nqn, dir: nvmet + "/subsystems/" + nqn, backingDir: tb.TempDir(), ports: map[string]string{}, namespaces: map[string]string{}}
	k.createConfigDir(k.dir, "attr_allow_any_host", "1")
	for i, address := range [][2]string{{"ipv4", "127.0.0.1"}, {"ipv6", "::1"}} {
		port := strconv.Itoa(5000 + targetCount)
		portal, dir := net.JoinHostPort(address[1], port), nvmet+"/ports/"+strconv.Itoa(2*targetCount+i)
		k.createConfigDir(dir, "addr_trtype", "tcp", "addr_adrfam", address[0], "addr_traddr", address[1], "addr_trsvcid", port)
		k.portals, k.ports[portal] = append(k.portals, portal), dir
		k.SetDown(portal, false)
	}
	tb.Cleanup(func() { // Controllers left by a failed test must not affect the next test.
		for _, dir := range k.listControllers() {
			_ = os.WriteFile(dir+"/delete_controller", []byte("1"), 0)
		}
	})
	return k
}

// createConfigDir creates a configfs directory. attributes are pairs of names and values.
func (k *kernelTarget) createConfigDir(dir string, attributes ...string) {
	require.NoError(k.tb, os.MkdirAll(dir, 0o755))
	for pair := range slices.Chunk(attributes, 2) {
		require.NoError(k.tb, os.WriteFile(dir+"/"+pair[0], []byte(pair[1]), 0))
	}
}

func deriveNGUID(uuid string) string { return "ab" + strings.ReplaceAll(uuid, "-", "")[2:] }

func (k *kernelTarget) Create(size int64) nvmeof.Volume {
	namespaceCount++
	uuid, dir := fmt.Sprintf("6f1c3a52-9d4e-4b7a-8c21-%012x", namespaceCount), ""
	for nsid := 1; dir == ""; nsid++ {
		if _, err := os.Stat(k.dir + "/namespaces/" + strconv.Itoa(nsid)); err != nil {
			dir = k.dir + "/namespaces/" + strconv.Itoa(nsid)
		}
	}
	file := k.backingDir + "/" + uuid
	require.NoError(k.tb, os.WriteFile(file, nil, 0o600))
	require.NoError(k.tb, os.Truncate(file, size))
	k.createConfigDir(dir, "device_uuid", uuid, "device_nguid", deriveNGUID(uuid), "device_path", file, "enable", "1")
	k.namespaces[uuid] = dir
	return nvmeof.Volume{Subsystem: k.nqn, Portals: slices.Clone(k.portals), ID: uuid}
}

// Resize changes the backing file without notifying the host.
func (k *kernelTarget) Resize(volume nvmeof.Volume, size int64) {
	require.NoError(k.tb, os.Truncate(k.backingDir+"/"+volume.ID, size))
}

func (k *kernelTarget) Delete(volume nvmeof.Volume) {
	require.NoError(k.tb, os.Remove(k.namespaces[volume.ID]))
}

func (k *kernelTarget) Admit(hostNQNs ...string) {
	k.createConfigDir(k.dir, "attr_allow_any_host", "0")
	for _, nqn := range hostNQNs {
		k.createConfigDir(nvmet + "/hosts/" + nqn)
		require.NoError(k.tb, os.Symlink(nvmet+"/hosts/"+nqn, k.dir+"/allowed_hosts/"+nqn))
	}
}

func (k *kernelTarget) SetDown(portal string, down bool) {
	symlink := k.ports[portal] + "/subsystems/" + k.nqn
	if !down {
		require.NoError(k.tb, os.Symlink(k.dir, symlink))
		return
	}
	require.NoError(k.tb, os.Remove(symlink))
	k.waitUntil("the controller to leave the live state", func() bool {
		return !slices.ContainsFunc(k.listControllers(), func(dir string) bool { return readPortal(dir) == portal && readAttribute(dir+"/state") == "live" })
	})
}

func (k *kernelTarget) waitUntil(description string, done func() bool) {
	require.Eventually(k.tb, done, timeout, pollInterval, description)
}

func readAttribute(file string) string {
	data, _ := os.ReadFile(file) // A removed attribute reads as empty.
	return strings.TrimSpace(string(data))
}

func readPortal(controller string) string {
	fields := strings.FieldsFunc(readAttribute(controller+"/address"), func(r rune) bool { return r == ',' || r == '=' })
	if len(fields) < 4 {
		return ""
	}
	return net.JoinHostPort(fields[1], fields[3])
}

func (k *kernelTarget) listControllers() []string {
	dirs, _ := filepath.Glob("/sys/class/nvme/nvme*") // The pattern is well formed.
	return slices.DeleteFunc(dirs, func(dir string) bool { return readAttribute(dir+"/subsysnqn") != k.nqn })
}

func (k *kernelTarget) Connections() (portals []string) {
	for _, dir := range k.listControllers() {
		portals = append(portals, readPortal(dir))
	}
	slices.Sort(portals)
	return portals
}
