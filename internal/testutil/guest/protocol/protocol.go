// Package protocol defines the requests that a test in the guest sends to the runner on the host.
// Each request and each reply is one JSON value on a virtio serial port.
package protocol

// Events are printed in the tests' output stream, which orders them after all earlier output.
// An event follows Marker and ends the line.
const (
	Marker   = "guest-event: "
	PowerCut = "power-cut"
	Booted   = "booted" // from boot.sh
	Exit     = "exit"   // from boot.sh, followed by the tests' status
)

// Request has exactly one of its operations set.
type Request struct {
	Test string // the name of the requesting test

	Plug     *Disk   `json:",omitempty"`
	Resize   *Resize `json:",omitempty"`
	Unplug   string  `json:",omitempty"` // a Reply.Disk
	Script   *Script `json:",omitempty"`
	Boot     bool    `json:",omitempty"`
	PowerCut bool    `json:",omitempty"` // announces the PowerCut event
}

// Reply has Error set, or the fields that belong to the request.
type Reply struct {
	Error string

	Disk string // Plug: the name of the disk in later requests
	Glob string // Plug: matches the disk's directory in sysfs
	Dir  string // Script: the directory that the script filled
	Boot int    // Boot: 1 + the power cuts that the test has had
}

// Bus is the way a disk is connected. Its value is QEMU's name for the device.
type Bus string

// The buses that QEMU can hot-plug.
const (
	Virtio Bus = "virtio-blk-pci"
	SCSI   Bus = "scsi-hd"
	NVMe   Bus = "nvme"
)

// Disk describes a disk to plug. Empty fields get QEMU's defaults.
type Disk struct {
	Bus     Bus
	Size    int64
	Device  Device
	Address *Address // SCSI only; nil is LUN 0 of a free target
	Silent  bool     // SCSI only
}

// Device holds the disk's properties under the names that QEMU gives them.
type Device struct {
	Serial   string `json:"serial,omitempty"`
	WWN      uint64 `json:"wwn,omitempty"`
	Vendor   string `json:"vendor,omitempty"`
	Product  string `json:"product,omitempty"`
	DeviceID string `json:"device_id,omitempty"`
}

// Address is a target and LUN on a SCSI controller.
type Address struct{ Target, LUN int }

// Resize gives a plugged disk a new size in bytes.
type Resize struct {
	Disk string
	Size int64
}

// Script is a shell script to run on the host.
type Script struct {
	Text string
	Args []string
}
