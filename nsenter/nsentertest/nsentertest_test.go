package nsentertest_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/blockdock/blockdock/devwatch"
	"github.com/blockdock/blockdock/internal/testutil/rigs"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
	"github.com/blockdock/blockdock/nsenter/nsentertest"
)

func TestMain(backend *testing.M) { testenv.Main(backend) }

func TestContract(t *testing.T) { rigs.Each(t, nsentertest.TestNamespace) }

func Example() {
	host := nsentertest.NewHost()
	container := host.Container()
	disk := host.Plug(nsentertest.DiskSpec{})

	for _, ns := range []devwatch.Namespace{container, host} {
		w, _ := devwatch.New(devwatch.Config{Namespace: ns})
		_, err := w.Find(context.Background(), devwatch.Path(disk.Node()))
		fmt.Println("missing:", errors.Is(err, devwatch.ErrNotFound))
	}
	// Output:
	// missing: true
	// missing: false
}
