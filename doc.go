// Package blockdock declares the types and errors that the packages of the blockdock library share. The library
// attaches, formats and mounts block volumes for Kubernetes storage drivers. Start with package attach.
//
//   - attach: Node, the idempotent life cycle behind the CSI node calls, and Source, which provides a volume's
//     device. Its subpackages are the built-in Sources, and preflight, which checks a driver's environment.
//   - mount: mount, bind, inspect, probe, format, check and grow, and an adapter for k8s.io/mount-utils.
//   - devwatch: find or wait for a block device by path or identity.
//   - lvm: volume groups, logical volumes, thin pools, snapshots and capacity.
//   - nsenter: run all of the above in the host's namespaces, from a container.
//   - blockdocktest: an in-memory host for unit tests, which needs neither root nor Linux. Subpackages named
//     <package>test add fixtures and contract suites.
//
// Each package re-exports the shared types and errors that it uses, so attach.Command is [Command] and
// attach.ErrBusy is [ErrBusy].
//
// # Guarantees
//
// A failed read is never treated as "blank", "not found" or "not mounted".
//
// Calls are idempotent. After a crash at any point, repeating the call or calling its inverse completes the operation.
//
// Each call takes a context and has a default timeout. Cancellation ends the wait but never kills a tool that is
// writing, and the volume stays locked until that tool exits.
//
// Errors name their cause and remedy, work with errors.Is and errors.As, map to a gRPC code (see [Code]) and
// contain no secrets.
package blockdock
