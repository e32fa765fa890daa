//go:build guest && full

package e2e

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/internal/testutil/guest"
)

var busybox = image{"localhost/busybox:e2e", "/bin/busybox", []string{"sleep", "sh", "cat", "stat", "touch"}, `"86400"`}

// sidecars are the modules of the images that the manifests name. The registrar's releases are not Go module
// versions, so a commit after that release is used.
var sidecars = map[string]string{
	"csi-provisioner:v6.3.0":            "github.com/kubernetes-csi/external-provisioner/v6@v6.3.0",
	"csi-resizer:v2.2.0":                "github.com/kubernetes-csi/external-resizer/v2@v2.2.0",
	"csi-node-driver-registrar:v2.18.0": "github.com/kubernetes-csi/node-driver-registrar@v1.3.1-0.20261123145223-94d9281501c9",
}

// buildSidecar builds inside the module, whose replace directives "go install" would refuse.
const buildSidecar = `
	program=$CACHE/$1-${2##*@}
	if [ ! -e "$program" ]; then
		cd "$OUT"
		go mod download "$2"
		CGO_ENABLED=0 GOOS=linux GOARCH=amd64 go build -C "$(go env GOMODCACHE)/$2" -ldflags=-s -o "$program.$$" "./cmd/$1"
		mv "$program.$$" "$program"
	fi
	ln -s "$program" "$OUT/program"`

// image holds one static program, which is its entry point under the first of its names in /bin.
type image struct {
	name, program string
	names         []string
	args          string
}

// buildImages builds every image that the manifests name.
func buildImages(t *testing.T, manifests string) (images []image) {
	content, err := os.ReadFile(manifests)
	require.NoError(t, err)
	for _, match := range regexp.MustCompile(`image: ((?:\S+/)?(([^/:\s]+):\S+))`).FindAllStringSubmatch(string(content), -1) {
		reference, tagged, name := match[1], match[2], match[3]
		var dir string
		if name == "csi-lvm" {
			dir = guest.FromHost(t, `CGO_ENABLED=0 GOOS=linux GOARCH=amd64 go build -C ../csi-lvm -ldflags=-s -o "$OUT/program" .`)
		} else {
			require.Contains(t, sidecars, tagged)
			dir = guest.FromHost(t, buildSidecar, name, sidecars[tagged])
		}
		images = append(images, image{name: reference, program: filepath.Join(dir, "program"), names: []string{name}})
	}
	return images
}

// load imports the image into containerd in the format of "docker save".
func (i image) load(t *testing.T) {
	program, err := os.ReadFile(i.program)
	require.NoError(t, err)
	entry := "bin/" + i.names[0]
	files := []tarEntry{{name: entry, data: program}}
	for _, name := range i.names[1:] {
		files = append(files, tarEntry{name: "bin/" + name, symlinkTarget: "/" + entry})
	}
	layer := buildTar(t, files...)
	cmd := exec.Command("ctr", "--namespace=k8s.io", "--connect-timeout=5m", "images", "import", "-")
	cmd.Stdin = bytes.NewReader(buildTar(t,
		tarEntry{name: "layer.tar", data: layer},
		tarEntry{name: "manifest.json", data: fmt.Appendf(nil, `[{"Config": "config.json", "Layers": ["layer.tar"], "RepoTags": [%q]}]`, i.name)},
		tarEntry{name: "config.json", data: fmt.Appendf(nil, `{"os": "linux", "architecture": "amd64",
			"config": {"Entrypoint": ["/%s"], "Cmd": [%s], "Env": ["PATH=/bin"]},
			"rootfs": {"type": "layers", "diff_ids": ["sha256:%x"]}}`, entry, i.args, sha256.Sum256(layer))}))
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", output)
	t.Log("imported", i.name)
}

type tarEntry struct {
	name, symlinkTarget string
	data                []byte
}

func buildTar(t *testing.T, files ...tarEntry) []byte {
	var buffer bytes.Buffer
	writer := tar.NewWriter(&buffer)
	for _, f := range files {
		header := tar.Header{Name: f.name, Mode: 0o755, Size: int64(len(f.data)), Linkname: f.symlinkTarget}
		if f.symlinkTarget != "" {
			header.Typeflag = tar.TypeSymlink
		}
		require.NoError(t, writer.WriteHeader(&header))
		_, err := writer.Write(f.data)
		require.NoError(t, err)
	}
	require.NoError(t, writer.Close())
	return buffer.Bytes()
}
