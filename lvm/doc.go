// Package lvm manages LVM groups, volumes, thin pools and snapshots for a storage driver. It runs the host's own
// lvm program, so LVM's locks, filters and archives stay in force.
//
//	g, err := lvm.Open(ctx, "vg0", lvm.Config{})
//	lv, err := g.Create(ctx, lvm.Spec{Name: "data", Size: 1 << 30}) // lv.Path is active and blank
//	lv, err = g.Volume(ctx, "data")
//	err = g.Remove(ctx, "data") // erases it first
//
// Every call is idempotent, is safe to run concurrently with other goroutines, processes and administrators, and returns
// when its context ends. A write in progress then continues and keeps its volume locked, and a retry waits for it.
// [Code] returns an error's gRPC code.
//
// Queries do not run lvm while the headers on the group's disks show that the metadata is unchanged.
//
// [Group] holds the calls on one group, and [Host] creates, lists and removes groups. Package attach/lv attaches
// a volume, and package lvmtest fakes LVM for unit tests. docs/lvm.md is the manual.
package lvm
