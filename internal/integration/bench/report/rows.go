package main

// row is one line of the table. Its benchmark has a sub-benchmark for each variant.
type row struct {
	title, benchmark string
	// step, if set, selects one step of a script.
	step string
	// library defaults to "blockdock", and floor to "floor".
	library, peer, floor string
	goal                 string
	charted              bool
}

const mountUtils = "mount-utils"

var rows = []row{
	{title: "Life cycle, ext4", benchmark: "LifeCycle/mounts=50/ext4", peer: mountUtils, goal: "10x", charted: true},
	{title: "Life cycle, ext4, among 10,000 mounts", benchmark: "LifeCycle/mounts=10000/ext4", peer: mountUtils, goal: "10x", charted: true},
	{title: "Life cycle, ext4, on a disk", benchmark: "LifeCycle/mounts=50/ext4-on-disk", peer: mountUtils},
	{title: "Life cycle, xfs", benchmark: "LifeCycle/mounts=50/xfs", peer: mountUtils, goal: "1.5x the floor"},
	{title: "Life cycle, btrfs", benchmark: "LifeCycle/mounts=50/btrfs", peer: mountUtils, goal: "1.5x the floor"},
	{title: "Life cycle through a namespace", benchmark: "LifeCycleThroughANamespace", peer: "direct", goal: "1.5x the direct one"},
	{title: "Life cycle on the fakes", benchmark: "FakeLifeCycle/formatted", goal: "100 µs"},
	{title: "Stage and publish 250 volumes at once", benchmark: "Burst", peer: mountUtils, goal: "10x", charted: true},
	{title: "The same through a namespace", benchmark: "Burst", library: "namespace", peer: mountUtils},
	{title: "The same through the adapter", benchmark: "Burst", library: "adapter", peer: mountUtils},
	{title: "First format and mount, 1 GiB ext4", benchmark: "FirstStage/ext4/1GiB", peer: mountUtils, goal: "1.2x", charted: true},
	{title: "First format and mount, 10 GiB ext4", benchmark: "FirstStage/ext4/10GiB", peer: mountUtils, goal: "1.2x"},
	{title: "Bind and remove", benchmark: "BindAndRemove/mounts=50", peer: mountUtils, goal: "30x", charted: true},
	{title: "Bind and remove, among 10,000 mounts", benchmark: "BindAndRemove/mounts=10000", peer: mountUtils, goal: "30x"},
	{title: "Bind and remove, through the adapter", benchmark: "BindAndRemove/mounts=50", library: "blockdock-adapter", peer: mountUtils},
	{title: "Bind and unmount on the host, from a container", benchmark: "HostBindAndUnmount", peer: "nsenter-program", goal: "15x", charted: true},
	{title: "Device of a mount, among 10,000 mounts", benchmark: "DeviceOfAMount/mounts=10000", peer: mountUtils, goal: "500x", charted: true},
	{title: "The adapter's List of 10,000 mounts", benchmark: "AdapterQuestions/mounts=10000", step: "List", peer: mountUtils},
	{title: "fsGroup on 200,000 files", benchmark: "FSGroup/fresh", peer: "sequential-walk", goal: "2x", charted: true},
	{title: "From a new symlink to the device", benchmark: "Wake/alone", peer: "poll500ms", goal: "0.5 ms, 500x", charted: true},
	{title: "The same, with 1,000 waits and 5,000 symlinks", benchmark: "Wake/1000waits5000links", goal: "0.5 ms"},
	{title: "LVM lookup, 10 volumes", benchmark: "Lookup/10", peer: "lvm", goal: "100x", charted: true},
	{title: "LVM lookup, 1,000 volumes", benchmark: "Lookup/1000", peer: "lvm", goal: "100x"},
	{title: "LVM free space, 1,000 volumes", benchmark: "FreeSpace/1000", peer: "lvm", goal: "100x"},
	{title: "LVM list of 1,000 volumes", benchmark: "List/1000", peer: "lvm", goal: "20x", charted: true},
	{title: "LVM create, 10 volumes", benchmark: "Create/10", peer: "lvm", goal: "5x", charted: true},
	{title: "LVM extend, 10 volumes", benchmark: "Extend/10", peer: "lvm", goal: "5x"},
	{title: "LVM tag, 10 volumes", benchmark: "Tag/10", peer: "lvm", goal: "5x"},
	{title: "LVM remove, 10 volumes", benchmark: "Remove/10", peer: "lvm", goal: "5x"},
	{title: "LVM create, 1,000 volumes", benchmark: "Create/1000", peer: "lvm", goal: "2x"},
	{title: "LVM extend, 1,000 volumes", benchmark: "Extend/1000", peer: "lvm", goal: "2x"},
	{title: "LVM tag, 1,000 volumes", benchmark: "Tag/1000", peer: "lvm", goal: "2x"},
	{title: "LVM remove, 1,000 volumes", benchmark: "Remove/1000", peer: "lvm", goal: "2x"},
	{title: "LVM health of 1,000 volumes", benchmark: "OtherCalls/1000", step: "statuses", peer: "lvm"},
	{title: "LVM, add a device to a group", benchmark: "OtherCalls/10", step: "add-device", peer: "lvm"},
	{title: "100 mixed LVM requests, 10 volumes", benchmark: "Mixed/10", peer: "lvm", goal: "3x", charted: true},
	{title: "100 mixed LVM requests, 1,000 volumes", benchmark: "Mixed/1000", peer: "lvm", goal: "3x"},
	{title: "Stage through gRPC", benchmark: "GRPC/ext4/1GiB/existing", step: "stage", library: "grpc", floor: "blockdock", goal: "1 ms over the floor"},
	{title: "Publish through gRPC", benchmark: "GRPC/ext4/1GiB/existing", step: "publish", library: "grpc", floor: "blockdock", goal: "1 ms over the floor"},
	{title: "Unmount through FlexVolume", benchmark: "FlexVolume/ext4/1GiB", step: "unmount", library: "flexvolume", floor: "blockdock", goal: "10 ms over the floor"},
	{title: "Emulated: LVM create", benchmark: "GuestActivated/create", peer: "lvm", goal: "1x"},
	{title: "Emulated: LVM create, thin", benchmark: "GuestActivated/create-thin", peer: "lvm", goal: "1x"},
	{title: "Emulated: LVM snapshot, thin", benchmark: "GuestActivated/snapshot-thin", peer: "lvm", goal: "1x"},
	{title: "Emulated: LVM extend", benchmark: "GuestActivated/extend", peer: "lvm", goal: "1x"},
	{title: "Emulated: LVM activate", benchmark: "GuestActivated/activate", peer: "lvm", goal: "1x"},
	{title: "Emulated: LVM erase and remove", benchmark: "GuestActivated/remove", peer: "lvm", goal: "1x"},
	{title: "Emulated: FlexVolume mount", benchmark: "GuestFlexVolume/ext4/1GiB", step: "mount", library: "flexvolume", peer: "commands", floor: "blockdock"},
	{title: "Emulated: the same of a new volume", benchmark: "GuestFlexVolume/ext4/1GiB", step: "create-and-mount", library: "flexvolume", peer: "commands", floor: "blockdock"},
	{title: "Emulated: FlexVolume expand", benchmark: "GuestFlexVolume/ext4/1GiB", step: "expand", library: "flexvolume", peer: "commands", floor: "blockdock"},
	{title: "Emulated: LUKS open", benchmark: "GuestLUKS", step: "open", peer: "commands"},
	{title: "Emulated: LUKS format and open", benchmark: "GuestLUKS", step: "format", peer: "commands"},
	{title: "Emulated: RBD map and unmap", benchmark: "GuestRBD", peer: "commands"},
	{title: "Emulated: iSCSI attach and detach", benchmark: "GuestAttachAndDetach/lone", peer: "commands", goal: "2x"},
	{title: "Emulated: the same beside multipathd", benchmark: "GuestAttachAndDetach/lone-with-multipathd", peer: "commands", goal: "2x"},
	{title: "Emulated: the same with two paths", benchmark: "GuestAttachAndDetach/map", peer: "commands", goal: "2x"},
	{title: "Emulated: NVMe/TCP attach and detach", benchmark: "GuestAttachDetach", peer: "commands", goal: "2x"},
}
