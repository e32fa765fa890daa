package preflight

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/validate"
)

// defaultKubeletDirs are those of MicroK8s, k0s, early k3s and all other distributions. None ends with one that comes before it.
var defaultKubeletDirs = []string{
	"/var/snap/microk8s/common/var/lib/kubelet", "/var/lib/k0s/kubelet", "/var/lib/rancher/k3s/agent/kubelet", "/var/lib/kubelet",
}

var (
	// podVolumePattern matches where kubelet mounts a volume, such as a service account's token.
	podVolumePattern = regexp.MustCompile(`^(/.+)/pods/[^/]+/volumes/kubernetes\.io~`)
	// podFilePattern matches the per-pod files that kubelet deletes with the pod.
	podFilePattern = regexp.MustCompile(`/pods/[^/]+/(etc-hosts$|containers/|volumes/kubernetes\.io~|volume-subpaths/)`)
)

func formatKubeletRemedy(dir string) string {
	return "mount " + dir + " at that same path, with a hostPath volume and `mountPropagation: Bidirectional`" + nsenterRemedySuffix
}

// findKubeletDir returns kubelet's directory with symlinks resolved, or "" if the check does not pass.
func (c checker) findKubeletDir(configured string) (string, Check) {
	table, err := c.mountTable()
	if err != nil {
		return "", newReadFailure(err)
	}
	var inUse []string
	for _, entry := range table {
		if match := podVolumePattern.FindStringSubmatch(entry.Target); match != nil && !slices.Contains(inUse, match[1]) {
			inUse = append(inUse, match[1])
		}
	}
	// A directory left by an earlier installation has no mounted volumes.
	candidateLists := [][]string{inUse, defaultKubeletDirs}
	if configured != "" {
		if err := validate.Path("the kubelet directory", configured); err != nil {
			return "", newFailure("set KubeletDir to kubelet's --root-dir, or leave it empty to auto-detect", "%v", err)
		}
		candidateLists = [][]string{{configured}}
	}
	for _, candidates := range candidateLists {
		switch found, err := c.filterKubeletDirs(candidates); {
		case err != nil:
			return "", newReadFailure(err)
		case len(found) > 1:
			return "", newFailure("set KubeletDir to kubelet's --root-dir", "several directories contain pods: %s", strings.Join(found, ", "))
		case len(found) == 1:
			return c.checkKubeletDirPath(found[0])
		}
	}
	searched := candidateLists[len(candidateLists)-1]
	for _, dir := range searched {
		if target, err := c.backend.ReadLink(dir); err == nil {
			return "", newFailure(formatKubeletRemedy(target), "%s is a symlink to %s, which has no pods directory", dir, target)
		}
	}
	return "", newFailure("name kubelet's --root-dir if it is elsewhere; in a pod, "+formatKubeletRemedy("that directory"), "there is no directory of pods in %s", strings.Join(searched, ", "))
}

// filterKubeletDirs returns one resolved path for each distinct candidate that contains a pods directory.
func (c checker) filterKubeletDirs(candidates []string) (found []string, err error) {
	// A pod may see one directory twice, as /var/lib/kubelet and below /host. Kubelet's path is the shorter.
	candidates = slices.SortedStableFunc(slices.Values(candidates), func(a, b string) int { return len(a) - len(b) })
	var seen []blockdock.FileInfo
	for _, dir := range candidates {
		pods, err := c.backend.Stat(dir + "/pods")
		if sys.IsAbsent(err) {
			continue
		}
		resolved, resolveErr := c.backend.Resolve(dir)
		if err := errors.Join(err, resolveErr); err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(seen, func(other blockdock.FileInfo) bool {
			return other.Filesystem == pods.Filesystem && other.Inode == pods.Inode
		}) {
			found, seen = append(found, resolved), append(seen, pods)
		}
	}
	return found, nil
}

// checkKubeletDirPath fails if a pod has mounted dir at a path other than the host path, which kubelet's requests use.
func (c checker) checkKubeletDirPath(dir string) (string, Check) {
	entry, pods, err := c.findMount(dir + "/pods")
	if err != nil {
		return "", newReadFailure(err)
	}
	origin := path.Dir(path.Join(entry.Root, strings.TrimPrefix(pods, entry.Target)))
	i := slices.IndexFunc(defaultKubeletDirs, func(defaultDir string) bool { return strings.HasSuffix(origin, defaultDir) })
	if i >= 0 && c.inPod() {
		if _, err := c.backend.Stat(defaultKubeletDirs[i] + "/pods"); sys.IsAbsent(err) {
			return "", newFailure(formatKubeletRemedy(defaultKubeletDirs[i]), "%s is the host's %s, and kubelet will name paths that do not exist here", dir, defaultKubeletDirs[i])
		}
	}
	return dir, newPass("%s", dir)
}

// inPod reports whether the mount table is that of a pod's container.
func (c checker) inPod() bool {
	table, _ := c.mountTable()
	return slices.ContainsFunc(table, func(entry blockdock.MountEntry) bool {
		return entry.Target == "/dev/termination-log" || entry.Target == "/etc/hosts" && podFilePattern.MatchString(entry.Root)
	})
}

func (c checker) checkPropagation(kubeletDir string) Check {
	if kubeletDir == "" {
		return newWarning("fix the kubelet directory first", "not checked")
	}
	result := newPass("mounts below %s propagate to kubelet and its pods", kubeletDir)
	// A pod may mount these one by one. The second holds staging paths, once a volume has been staged.
	for _, subdir := range []string{"/pods", "/plugins/kubernetes.io"} {
		if _, err := c.backend.Stat(kubeletDir + subdir); sys.IsAbsent(err) {
			continue
		}
		entry, _, err := c.findMount(kubeletDir + subdir)
		if err != nil {
			return newReadFailure(err)
		}
		remedy := "in a pod, set `mountPropagation: Bidirectional` on the volume of " + kubeletDir + "; on a host, run `mount --make-rshared " + entry.Target + "`"
		switch {
		case !strings.Contains(entry.Propagation, "shared:"):
			return newFailure(remedy, "the mount at %s is not shared, so a pod would get an empty directory in place of its volume", entry.Target)
		case isReadOnly(entry):
			return newFailure("remove `readOnly: true` from its volume", "the mount at %s is read-only, so no target can be created", entry.Target)
		case strings.Contains(entry.Propagation, "master:"):
			result = newWarning(remedy, "the mount at %s is shared, but is also the slave of another, to which its mounts do not propagate", entry.Target)
		}
	}
	return result
}

func isReadOnly(entry blockdock.MountEntry) bool {
	return strings.HasPrefix(entry.Options+",", "ro,") || strings.HasPrefix(entry.FSOptions+",", "ro,")
}

func (c checker) checkStateDir(dir string) Check {
	if err := validate.Path("the record directory", dir); err != nil {
		return newFailure("set StateDir to the StateDir of attach.Config", "%v", err)
	}
	entry, resolved, err := c.findMount(dir)
	if err != nil {
		return newReadFailure(err)
	}
	remedy := fmt.Sprintf("mount a writable hostPath volume (`type: DirectoryOrCreate`) at %s%s", dir, nsenterRemedySuffix)
	const consequence = "so a restarted driver could not detach its volumes"
	file, statErr := c.backend.Stat(resolved)
	switch inPod := c.inPod(); {
	case statErr == nil && !file.Mode.IsDir():
		return newFailure("move the file, or choose another StateDir", "%s is not a directory", dir)
	case entry.Target == "/" && (inPod || entry.FSType == "overlay"):
		return newFailure(remedy, "%s is in the container's own filesystem, %s", dir, consequence)
	case c.isEmptyDir(entry):
		return newFailure(remedy, "%s is in a volume that is deleted with the pod, %s", dir, consequence)
	case isReadOnly(entry):
		return newFailure(remedy, "%s is on the read-only mount at %s", dir, entry.Target)
	case entry.FSType == "tmpfs" && entry.Root == "/" && inPod:
		return newWarning(remedy, "%s is on a tmpfs that may be the container's own", dir)
	}
	return newPass("%s persists across restarts", dir)
}

// isEmptyDir recognizes an emptyDir: one on disk by its path, and one in memory by kubelet's mount of it.
func (c checker) isEmptyDir(volume blockdock.MountEntry) bool {
	table, _ := c.mountTable()
	return podFilePattern.MatchString(volume.Root) || volume.FSType == "tmpfs" && slices.ContainsFunc(table, func(entry blockdock.MountEntry) bool {
		return entry.Filesystem == volume.Filesystem && entry.Root == "/" && podVolumePattern.MatchString(entry.Target)
	})
}
