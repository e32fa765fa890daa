package blockdock

// Usage is the space and inode usage of a filesystem. Available is what an unprivileged user can still use.
type Usage struct {
	TotalBytes, UsedBytes, AvailableBytes    int64
	TotalInodes, UsedInodes, AvailableInodes int64
}

// MountEntry is one line of the mount table, with escapes decoded.
type MountEntry struct {
	ID, Parent int
	// Filesystem is the st_dev of the mount's files.
	Filesystem Number
	// Root is the directory of the filesystem that is visible at Target.
	Root, Target   string
	FSType, Source string
	// Options belong to the mount and FSOptions to the filesystem. Both are joined by commas.
	Options, FSOptions string
	// Propagation holds fields such as "shared:1" and "master:2", joined by spaces. It is empty if private.
	Propagation string
}
