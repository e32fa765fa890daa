package lvmcrash

import (
	"bytes"
	"context"
	"crypto/sha256"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/internal/ondisk/blank"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/testutil/lvmfixture"
	"github.com/blockdock/blockdock/lvm"
)

const (
	volumeSize = 2 * lvmfixture.Extent
	// subject is the volume that the killed call creates or removes. Its name sorts after those of the sources, so its
	// lock is taken last, and lvm must still inherit that lock.
	subject = "volume"
	// secret is what a removal must erase.
	secret = "the data of a removed volume"
)

var thin = lvm.Layout{Pool: "pool"}

// scenario is a call to kill.
type scenario struct {
	call func(context.Context, lvmfixture.Group) error
	// prepare creates the subject of a removal or an extension.
	prepare                func(*testing.T, *crashFixture)
	isRemoval, isExtension bool
	// source is the stored volume whose bytes the new one must have. Without one it must be blank.
	source string
}

func newCreateScenario(source string, layout lvm.Layout) scenario {
	return scenario{source: source, call: func(ctx context.Context, g lvmfixture.Group) error {
		_, err := g.Create(ctx, lvm.Spec{Name: subject, Size: volumeSize, Source: source, Layout: layout})
		return err
	}}
}

func newSnapshotScenario(source string) scenario {
	return scenario{source: source, call: func(ctx context.Context, g lvmfixture.Group) error {
		_, err := g.Snapshot(ctx, lvm.SnapshotSpec{Name: subject, Source: source})
		return err
	}}
}

func removeSubject(ctx context.Context, g lvmfixture.Group) error { return g.Remove(ctx, subject) }

func extendSubject(ctx context.Context, g lvmfixture.Group) error {
	_, err := g.Extend(ctx, subject, 2*volumeSize, 0)
	return err
}

// prepareExtension creates the subject, and then fills all free extents with stale data.
func prepareExtension(t *testing.T, s *crashFixture) {
	s.Fill(s.CreateVolume(lvm.Spec{Name: subject, Size: volumeSize}).Path, 'A', 0, volumeSize)
	filler := s.CreateVolume(lvm.Spec{Name: "filler", Size: s.LargestSize(lvm.Layout{}), FilesystemOnly: true})
	s.Fill(filler.Path, 'o', 0, filler.Size)
	require.NoError(t, s.Reopen(func(c *lvm.Config) { c.NoErase = true }).Remove(t.Context(), filler.Name))
}

var scenarios = map[string]scenario{
	"extend-thick":        {call: extendSubject, isExtension: true, prepare: prepareExtension},
	"create-thick":        newCreateScenario("", lvm.Layout{}),
	"create-thin":         newCreateScenario("", thin),
	"clone-thick":         newCreateScenario("thick", lvm.Layout{}),
	"clone-thin":          newCreateScenario("thin", thin),
	"clone-thin-to-thick": newCreateScenario("thin", lvm.Layout{}),
	"clone-thick-to-thin": newCreateScenario("thick", thin),
	"snapshot-thick":      newSnapshotScenario("thick"),
	"snapshot-thin":       newSnapshotScenario("thin"),
	"remove-thick": {call: removeSubject, isRemoval: true, prepare: func(t *testing.T, s *crashFixture) {
		require.NoError(t, newCreateScenario("", lvm.Layout{}).call(t.Context(), s.Group))
		s.WriteBlock(s.devicePath(subject), 0, secret)
		s.WriteBlock(s.devicePath(subject), volumeSize-blank.BlockSize, secret)
	}},
	"remove-thin": {call: removeSubject, isRemoval: true, prepare: func(t *testing.T, s *crashFixture) {
		require.NoError(t, newCreateScenario("thin", thin).call(t.Context(), s.Group))
	}},
	"remove-thick-snapshot": {call: removeSubject, isRemoval: true, prepare: func(t *testing.T, s *crashFixture) {
		// This leaves the secret only in the snapshot's store.
		s.WriteBlock(s.devicePath("thick"), blank.BlockSize, secret)
		require.NoError(t, newSnapshotScenario("thick").call(t.Context(), s.Group))
		s.WriteBlock(s.devicePath("thick"), blank.BlockSize, "")
	}},
}

func listScenarioNames() []string { return slices.Sorted(maps.Keys(scenarios)) }

// crashFixture is a group with a thick and a thin volume, whose data no kill may change.
type crashFixture struct {
	*lvmfixture.Fixture
	checksums map[string][sha256.Size]byte
	free      int64
	// subjectChecksum is the checksum of a subject that is to be removed.
	subjectChecksum [sha256.Size]byte
}

const groupExtents = 26

func newCrashFixture(t *testing.T, base *lvmfixture.Fixture) *crashFixture {
	s := &crashFixture{Fixture: base, checksums: map[string][sha256.Size]byte{}}
	s.CreateGroup(1)
	s.FillExtents(groupExtents) // Exposes any skipped zeroing.
	_, err := s.CreatePool(t.Context(), lvm.PoolSpec{Name: "pool", Size: 4 * volumeSize})
	require.NoError(t, err)
	for name, layout := range map[string]lvm.Layout{"thick": {}, "thin": thin} {
		v, err := s.Create(t.Context(), lvm.Spec{Name: name, Size: volumeSize, Layout: layout})
		require.NoError(t, err)
		for _, offset := range []int64{0, volumeSize / 2, volumeSize - blank.BlockSize} {
			s.WriteBlock(v.Path, offset, "stored in "+name)
		}
		s.checksums[name] = s.computeChecksum(name)
	}
	info, err := s.Info(t.Context())
	require.NoError(t, err)
	s.free = info.Free
	return s
}

func (s *crashFixture) devicePath(name string) string { return "/dev/" + s.GroupName + "/" + name }

func (s *crashFixture) computeChecksum(name string) [sha256.Size]byte {
	return sha256.Sum256(s.ReadDevice(s.devicePath(name)))
}

func (s *crashFixture) prepare(t *testing.T, c scenario) {
	if c.prepare != nil {
		c.prepare(t, s)
		s.subjectChecksum = s.computeChecksum(subject)
	}
}

// recoverFromCrash does what a restarted driver would, and ends with the subject removed. A removal cannot be undone, so its
// alternative to a retry is FinishRemovals.
func (s *crashFixture) recoverFromCrash(t *testing.T, c scenario, retry bool) {
	ctx := t.Context()
	s.Group = s.Reopen(nil)
	switch {
	case c.isExtension:
		s.recoverExtension(t, retry)
	case retry:
		require.NoError(t, c.call(ctx, s.Group), "the retried call")
		if !c.isRemoval {
			s.requireComplete(t, c)
		}
	case c.isRemoval:
		require.NoError(t, s.FinishRemovals(ctx))
		// A killed process's lvm may still be running, so the check must first take the volume's lock.
		if err := s.Tag(ctx, subject, lvm.TagChange{}); err == nil {
			_, err := s.Activate(ctx, subject)
			require.NoError(t, err)
			require.Equal(t, s.subjectChecksum, s.computeChecksum(subject), "the data of a volume that is still ready")
		}
	}
	if !retry || !c.isRemoval {
		require.NoError(t, removeSubject(ctx, s.Group), "the removal")
	}
}

// recoverExtension checks that the subject exposes no stale data, both as the kill left it and after a retry.
func (s *crashFixture) recoverExtension(t *testing.T, retry bool) {
	ctx := t.Context()
	require.NoError(t, s.Tag(ctx, subject, lvm.TagChange{}), "waiting for the lock that a surviving lvm holds")
	require.NoError(t, s.FinishRemovals(ctx))
	_, err := s.Activate(ctx, subject)
	require.NoError(t, err)
	s.requireNoStaleData()
	if retry {
		require.NoError(t, extendSubject(ctx, s.Group), "the retried call")
		require.Equal(t, 2*volumeSize, s.requireNoStaleData())
	}
}

// requireNoStaleData checks that the subject has its original data followed by zeros, and returns its device's size.
func (s *crashFixture) requireNoStaleData() int64 {
	path := s.devicePath(subject)
	deviceSize := int64(len(s.ReadDevice(path)))
	s.RequireFilled(path, 'A', 0, volumeSize)
	if deviceSize > volumeSize {
		s.RequireFilled(path, 0, volumeSize, deviceSize-volumeSize)
	}
	return deviceSize
}

func (s *crashFixture) requireComplete(t *testing.T, c scenario) {
	if c.source != "" { // Detects a snapshot that exists only in lvm's metadata, and would be taken after this write.
		s.WriteBlock(s.devicePath(c.source), blank.BlockSize, "too late")
		defer s.WriteBlock(s.devicePath(c.source), blank.BlockSize, "")
	}
	v, err := s.Activate(t.Context(), subject)
	require.NoError(t, err)
	require.Equal(t, []any{lvm.Ready, volumeSize, c.source}, []any{v.State, v.Size, v.Source})
	if c.source == "" {
		require.True(t, blank.IsZero(s.ReadDevice(v.Path)), "a new volume must be blank")
	} else {
		require.Equal(t, s.checksums[c.source], s.computeChecksum(subject), "the new volume's data")
	}
}

// requireUnchanged checks that the group holds the stored volumes, with their data, and nothing else.
func (s *crashFixture) requireUnchanged(t *testing.T, c scenario) {
	ctx := t.Context()
	volumes, err := s.List(ctx)
	require.NoError(t, err)
	snapshots, err := s.Snapshots(ctx)
	require.NoError(t, err)
	checksums := map[string][sha256.Size]byte{}
	for _, v := range append(volumes, snapshots...) {
		require.Contains(t, s.checksums, v.Name, "leaked volume: %+v", v)
		require.True(t, v.Active && v.State == lvm.Ready, "%+v", v)
		require.NoError(t, s.Tag(ctx, v.Name, lvm.TagChange{}), "the volume lock must be free")
		checksums[v.Name] = s.computeChecksum(v.Name)
	}
	require.Equal(t, s.checksums, checksums, "the stored data")
	info, err := s.Info(ctx)
	require.NoError(t, err)
	require.Equal(t, s.free, info.Free, "the free space")
	if c.isRemoval {
		require.False(t, bytes.Contains(s.ReadDevice(s.Disks[0].Path), []byte(secret)), "the disk still holds the removed data")
	}
}

// runIntercepted is the work of the process that is killed: it opens group and makes the scenario's call.
func runIntercepted(ctx context.Context, c scenario, group string, config lvm.Config, backend sys.Backend, interceptor sys.Interceptor) error {
	spy := lvmfixture.NewSpy(backend)
	spy.Intercept(interceptor)
	config.Namespace = spy
	g, err := lvm.Open(ctx, group, config)
	if err != nil {
		return err
	}
	return c.call(ctx, g)
}
