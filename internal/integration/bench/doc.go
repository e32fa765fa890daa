// Package bench holds the benchmarks of mount and attach, and the helpers that other packages' benchmarks share. Each
// benchmark compares blockdock with an existing implementation (the peer) and with bare system calls (the floor).
package bench
