package devwatch_test

import (
	"testing"

	"github.com/blockdock/blockdock/internal/testutil/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }
