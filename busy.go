package blockdock

import (
	"cmp"
	"fmt"
	"strings"
)

// Holder is one user of a device or a mount.
type Holder struct {
	// Kind is "mount", "process", "swap", "multipath map", "LVM volume", "encrypted volume", "device-mapper map" or
	// "stacked device".
	Kind string
	// Name is a path or a name. For a mount in another namespace, it includes a process in that namespace.
	Name string
}

// BusyError lists the holders of a busy device or mount.
type BusyError struct {
	// Subject is the device or the mount point.
	Subject string
	// Holders is empty if no holder is visible to this process, as when it is in another PID namespace.
	Holders []Holder
	// Err is the failed system call.
	Err error
}

func (e *BusyError) Error() string {
	if len(e.Holders) == 0 {
		return e.Subject + " is in use by a holder that is not visible to this process, such as a mount in another container; " +
			"look for it on the host with lsblk, fuser and findmnt --task"
	}
	const maxHolders = 8
	names := make([]string, 0, maxHolders+1)
	for _, holder := range e.Holders[:min(maxHolders, len(e.Holders))] {
		names = append(names, holder.Kind+" "+holder.Name)
	}
	if len(e.Holders) > maxHolders {
		names = append(names, fmt.Sprintf("%d more", len(e.Holders)-maxHolders))
	}
	return e.Subject + " is in use by " + strings.Join(names, ", ") + "; release that and retry"
}

// Unwrap makes the error match ErrBusy and Err.
func (e *BusyError) Unwrap() []error {
	return []error{ErrBusy, cmp.Or[error](e.Err, ErrBusy)}
}
