// Package e2e tests both example drivers on a one-node Kubernetes in the guest. "make test-e2e" runs it.
package e2e
