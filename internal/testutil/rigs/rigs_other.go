//go:build !linux

package rigs

import (
	"testing"

	"github.com/blockdock/blockdock/blockdocktest"
)

func runOnKernel(*testing.T, func(*testing.T, func(*testing.T) blockdocktest.Rig)) {}
