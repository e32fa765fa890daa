package blockdocktest

import "github.com/blockdock/blockdock"

// Rig is the environment in which one test of a contract suite runs, such as those of packages attachtest and
// mounttest.
type Rig struct {
	// Namespace is a fake [Host], an opened namespace, or nil for the caller's own namespace. A real one needs root,
	// loop devices and the mkfs programs, and should be a private mount namespace.
	Namespace blockdock.Namespace
	// Dir is the path of an existing, empty directory in Namespace, and contains no symlinks. The suite mounts only
	// below it.
	Dir string
}
