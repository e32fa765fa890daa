package nsenter

import (
	"context"
	"errors"
	"path"
	"slices"
	"strings"

	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/sys/linux"
	"github.com/blockdock/blockdock/internal/sys/setns"
	"github.com/blockdock/blockdock/internal/validate"
	"github.com/blockdock/blockdock/mount"
)

// DefaultToolPath returns the directories in which Debian, RHEL, Talos and NixOS keep their programs.
func DefaultToolPath() []string { return sys.HostToolPath() }

// normalize returns a validated copy with defaults applied. An entry may itself be a list, as from a flag or an
// environment variable.
func (c Config) normalize() (Config, error) {
	c = Config{ToolPath: splitEntries(c.ToolPath, ":"), OwnTools: splitEntries(c.OwnTools, ","), FallbackTools: splitEntries(c.FallbackTools, ",")}
	if len(c.ToolPath) == 0 {
		c.ToolPath = DefaultToolPath()
	}
	for _, dir := range c.ToolPath {
		if err := validate.Path("a directory of ToolPath", dir); err != nil {
			return c, err
		}
	}
	for _, pattern := range slices.Concat(c.OwnTools, c.FallbackTools) {
		if _, err := path.Match(pattern, ""); err != nil || strings.ContainsAny(pattern, "/ ") {
			return c, errdefs.Errorf(ErrInvalid, "tool %q is neither a program's name nor a pattern such as mkfs.*", pattern)
		}
		if changesMounts(pattern) {
			return c, errdefs.Errorf(ErrInvalid, "the container's own %s would change the container's mounts, not the host's; install that program on the host", pattern)
		}
	}
	return c, nil
}

func splitEntries(lists []string, separator string) (result []string) {
	for entry := range strings.SplitSeq(strings.Join(lists, separator), separator) {
		if entry = validate.Trim(entry); entry != "" {
			result = append(result, entry)
		}
	}
	return result
}

func changesMounts(tool string) bool {
	family, _, _ := strings.Cut(tool, ".")
	return family == "mount" || family == "umount"
}

func matchesTool(patterns []string, tool string) bool {
	return !changesMounts(tool) && slices.ContainsFunc(patterns, func(pattern string) bool {
		matched, _ := path.Match(pattern, tool)
		return matched
	})
}

// PlaceTool returns the namespace in which a program runs and its search path. It is for blockdock's other packages.
func (ns *Namespace) PlaceTool(name string) (mount.Namespace, []string) {
	switch tool := path.Base(name); {
	case ns == nil:
		return nil, linux.OwnToolPath()
	case matchesTool(ns.tools.OwnTools, tool), matchesTool(ns.tools.FallbackTools, tool) && ns.isOnlyInContainer(name):
		return containerNamespace{ns.host, hostConfigDirs[tool]}, linux.OwnToolPath()
	}
	return ns, slices.Clone(ns.tools.ToolPath)
}

func (ns *Namespace) isOnlyInContainer(name string) bool {
	host, own := *ns, *ns
	host.tools.FallbackTools, own.tools.OwnTools = nil, []string{"*"}
	if _, err := linux.BackendFor(&host).LookPath(name); !errors.Is(err, ErrToolMissing) {
		return false
	}
	_, err := linux.BackendFor(&own).LookPath(name)
	return !errors.Is(err, ErrToolMissing)
}

// containerNamespace is the Namespace in which the container's own programs run.
type containerNamespace struct {
	host       *setns.Namespace
	configDirs []string
}

// hostConfigDirs lists the host's configuration directories that a container's tool must use too. LVM's holds its device
// filters and metadata archive.
var hostConfigDirs = map[string][]string{"lvm": {"/etc/lvm"}}

func (containerNamespace) String() string { return "this container" }

func (c containerNamespace) Do(ctx context.Context, fn func() error) error {
	return c.host.DoWithDevices(ctx, c.configDirs, fn)
}
