// Package lvmcrash holds only tests. They kill a call of package lvm at each of its steps, or cut the power, and have a
// new process retry or undo it. Stored data must keep its checksum, and nothing may leak.
package lvmcrash
