// Package load tests a Node under concurrent calls, on a host with many mounts that keep changing.
package load
