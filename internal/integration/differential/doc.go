// Package differential runs seeded random operations, legal and illegal, on the fake host and on the real kernel.
// Their results, their errors and the state that they leave must agree at each step.
//
//	go test ./internal/integration/differential -steps 100000 -seed 7
package differential
