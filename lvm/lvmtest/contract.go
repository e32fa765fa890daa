package lvmtest

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/blockdocktest"
	"github.com/blockdock/blockdock/internal/testutil/contract"
	"github.com/blockdock/blockdock/internal/testutil/lvmfixture"
	"github.com/blockdock/blockdock/lvm"
)

// Rig is the environment in which one test of a contract suite runs. A real one also needs lvm, and a kernel that has
// dm-snapshot and dm-thin-pool loaded.
type Rig = blockdocktest.Rig

// FakeRig returns a rig on a new Host, which must leak nothing by the end of the test.
func FakeRig(t *testing.T) Rig { return contract.NewFakeRig(t) }

// Opener returns the implementation of the interface T that a suite tests. The implementation must manage the same
// volume group as group, which the suite has opened with config, and must honor config. A wrapper can delegate to
// group; another implementation can open group.Name() in config.Namespace. A test may call the Opener several times,
// with different configs or to simulate a second process.
type Opener[T any] func(group *lvm.Group, config lvm.Config) T

const extent = lvmfixture.Extent

var thin = lvm.Layout{Pool: "pool"}

// routedGroup sends the calls of the interface under test to the caller's implementation, and all others to package lvm.
type routedGroup struct {
	lvm.Finder
	lvm.Provisioner
	lvm.Activator
	lvm.Namer
	lvm.Snapshotter
	lvm.PoolManager
	lvm.DeviceManager
	otherMethods
	// remove is a separate field, because three of the interfaces have Remove.
	remove func(context.Context, string) error
}

// otherMethods embeds the group one level deeper than routedGroup's interfaces, so that their methods take precedence.
type otherMethods struct{ *lvm.Group }

func (g *routedGroup) Remove(ctx context.Context, name string) error { return g.remove(ctx, name) }

// suite is the environment of one test, and the implementation that it tests. Exactly one of the functions is set.
type suite struct {
	rig Rig
	// install replaces one interface of g.
	install          func(g *routedGroup, config lvm.Config)
	openGroupManager func(*lvm.Host, lvm.Config) lvm.GroupManager
}

// runSuite runs each test with a copy of s that has a rig of its own.
func runSuite(t *testing.T, newRig func(*testing.T) Rig, s suite, tests map[string]func(*testing.T, suite)) {
	contract.Run(t, func(t *testing.T) suite {
		withRig := s
		withRig.rig = newRig(t)
		return withRig
	}, tests)
}

// suiteFixture is a fixture whose Group routes calls to the implementation under test.
type suiteFixture struct {
	*lvmfixture.Fixture
	suite suite
	ctx   context.Context
}

// newBlankFixture creates one blank disk for each of extentCounts, with that many usable extents.
func newBlankFixture(t *testing.T, s suite, extentCounts ...int64) *suiteFixture {
	return &suiteFixture{Fixture: lvmfixture.New(t, contract.New(t, s.rig), extentCounts...), suite: s, ctx: t.Context()}
}

// newDirtyGroupFixture creates a group whose free extents hold stale data, as after a plain lvremove.
func newDirtyGroupFixture(t *testing.T, s suite, extentCounts ...int64) *suiteFixture {
	f := newBlankFixture(t, s, extentCounts...)
	f.Group = f.routeCalls(f.CreateGroup(len(extentCounts)), f.Config)
	f.FillExtents(extentCounts...)
	return f
}

func (f *suiteFixture) routeCalls(group *lvm.Group, config lvm.Config) lvmfixture.Group {
	routed := &routedGroup{group, group, group, group, group, group, group, otherMethods{group}, group.Remove}
	if f.suite.install != nil {
		f.suite.install(routed, config)
	}
	return routed
}

// Reopen overrides lvmfixture's, so that the new group also routes calls to the implementation under test.
func (f *suiteFixture) Reopen(adjust func(*lvm.Config)) lvmfixture.Group {
	config := f.Config
	if adjust != nil {
		adjust(&config)
	}
	return f.routeCalls(f.Fixture.Reopen(func(c *lvm.Config) { *c = config }), config)
}

// requireValue takes the results of a call, and returns a function that returns its value or fails the test.
func requireValue[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		require.NoError(t, err)
		return value
	}
}

// createExternalVolume creates an inactive volume of one extent with plain lvcreate.
func (f *suiteFixture) createExternalVolume(name string) {
	f.T.Helper()
	f.RunLVM("lvcreate", "--yes", "--name", name, "--extents", "1", "--zero", "n", "--setactivationskip", "y", f.GroupName)
}

// requireIdempotent checks that call succeeds twice in a row.
func (f *suiteFixture) requireIdempotent(call func() error) {
	f.T.Helper()
	require.NoError(f.T, call())
	require.NoError(f.T, call(), "the second call")
}

func errorOf[T any](_ T, err error) error { return err }
