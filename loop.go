package blockdock

// LoopRequest describes a loop device to attach.
type LoopRequest struct {
	// Backing is the path of the backing file or block device.
	Backing string
	// MemorySize, unless zero, backs the device with sparse anonymous memory of that many bytes. Backing is then only
	// the name that sysfs shows.
	MemorySize int64
	// Tag, of at most 63 bytes, is stored by the kernel and identifies the owner of the device.
	Tag      string
	ReadOnly bool
	// AutoClear detaches the device when its last user closes or unmounts it.
	AutoClear bool
}

// LoopStatus describes an attached loop device.
type LoopStatus struct {
	// Filesystem and Inode identify the backing file. Node is set if that is a block device.
	Filesystem Number
	Inode      uint64
	Node       Number

	Offset, SizeLimit   int64
	Tag                 string
	ReadOnly, AutoClear bool
}
