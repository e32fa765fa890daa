package cloud_test

import (
	"testing"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/attach/cloud"
	"github.com/blockdock/blockdock/devwatch"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// cloudSource is the method set that every cloud's Source has.
type cloudSource interface {
	attach.Source
	attach.Validator
	attach.Finder
	attach.Expander
	Selector() devwatch.Selector
}

var kinds = []attach.Source{cloud.Cinder{}, cloud.EBS{}, cloud.GCE{}, cloud.VSphere{}, cloud.Azure{}}

const (
	cinderID = "0a1b2c3d-1111-4222-8333-444455556666"
	ebsID    = "vol-0123456789abcdef0"
	// vSphereNGUID is vSphereID as an NVMe controller reports it.
	vSphereID    = "6000c29a1b2c3d4e5f60718293a4b5c6"
	vSphereNGUID = "5f60718293a4b5c6000c296a1b2c3d4e"
)
