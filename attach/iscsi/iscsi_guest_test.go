//go:build guest

package iscsi_test

import (
	"testing"

	"github.com/blockdock/blockdock/internal/testutil/contract"
)

func TestGuestScenarios(t *testing.T) { contract.Run(t, newGuestFixture, basicScenarios) }
