package blockdock

import "time"

// Step describes one finished step of a call.
type Step struct {
	// Name is a short verb from a fixed set, such as "stage", "format" or "mount". It is suitable as a metric label.
	Name string
	// Volume is the volume's ID or name.
	Volume   string
	Duration time.Duration
	// Code is the status code of the step's error, and CodeOK on success.
	Code StatusCode
}

// Progress describes a long-running operation.
type Progress struct {
	// Work is "check", "ownership" or "erase".
	Work string
	// Subject is the device, path or volume.
	Subject string
	// Done counts up to Total, in a unit that depends on Work. Total is zero where it is unknown.
	Done, Total int64
}
