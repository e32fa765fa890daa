// Package cloud finds the disks that a cloud has attached to this machine: [Cinder], [EBS], [GCE], [VSphere] and [Azure].
//
// Each is an attach.Source, and has a Selector for use with a devwatch.Watcher alone:
//
//	node, err := attach.New(attach.Config{Kinds: []attach.Source{cloud.EBS{}}})
//	err = node.Stage(ctx, attach.Volume{ID: id, Source: cloud.EBS{VolumeID: id}, FSType: "ext4"}, staging)
//
// A disk is found by the identifiers that the kernel has for it, without udev, a cloud SDK or the metadata service.
// Detach leaves the disk attached, since the driver's controller detaches it later. [Calls] adds timeouts and
// deduplication to the driver's own cloud API calls.
package cloud
