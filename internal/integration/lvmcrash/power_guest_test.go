//go:build guest && full

package lvmcrash

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/internal/testutil/contract"
	"github.com/blockdock/blockdock/internal/testutil/guest"
	"github.com/blockdock/blockdock/internal/testutil/lvmfixture"
	"github.com/blockdock/blockdock/internal/testutil/rigs"
	"github.com/blockdock/blockdock/lvm"
)

// powerCuts are calls that the power cut interrupts before a step or, at step zero, just after they return. Each has its
// own group.
var powerCuts = []killPlan{
	{scenario: "create-thick", step: 3, retry: true},
	{scenario: "snapshot-thick", step: 2, retry: true},
	{scenario: "remove-thick", step: 3},
	{scenario: "remove-thick"},
	{scenario: "clone-thick-to-thin"},
}

// savedState is the part of a crashFixture that the second boot needs.
type savedState struct {
	Checksums       map[string][sha256.Size]byte
	SubjectChecksum [sha256.Size]byte
	Free            int64
}

func TestGuestPowerCut(t *testing.T) {
	guest.Run(t, "modprobe", "-a", "dm_snapshot", "dm_thin_pool")
	file := filepath.Join(guest.PersistentDir(t), "memos")
	var bases []*lvmfixture.Fixture
	for i := range powerCuts {
		name := fmt.Sprint("cut", i)
		disk := guest.Plug(t, guest.Virtio{Serial: name}, lvmfixture.DiskSize(groupExtents))
		bases = append(bases, lvmfixture.NewOnDisks(t, contract.New(t, rigs.Kernel(t)), name, &contract.Disk{Path: disk.Path()}))
	}
	if guest.Boot(t) == 1 {
		startCalls(t, bases, file)
		guest.PowerCut(t)
	}

	var states []savedState
	data, err := os.ReadFile(file)
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(data, &states))
	for i, cut := range powerCuts {
		t.Logf("%s at step %d", cut.scenario, cut.step)
		c, m := scenarios[cut.scenario], states[i]
		s := &crashFixture{Fixture: bases[i], checksums: m.Checksums, subjectChecksum: m.SubjectChecksum, free: m.Free}
		s.Group = s.Reopen(nil)
		for name := range s.checksums {
			_, err := s.Activate(t.Context(), name)
			require.NoError(t, err)
		}
		// The effect of a call that returned must be durable without a retry.
		v, err := s.Volume(t.Context(), subject)
		switch {
		case cut.step > 0:
			require.NoError(t, err)
			require.NotEqual(t, lvm.Ready, v.State)
		case c.isRemoval:
			require.ErrorIs(t, err, lvm.ErrNotFound)
		default:
			s.requireComplete(t, c)
		}
		s.recoverFromCrash(t, c, cut.retry)
		s.requireUnchanged(t, c)
	}
}

func startCalls(t *testing.T, bases []*lvmfixture.Fixture, file string) {
	var fixtures []*crashFixture
	var states []savedState
	for i, cut := range powerCuts {
		s := newCrashFixture(t, bases[i])
		s.prepare(t, scenarios[cut.scenario])
		fixtures, states = append(fixtures, s), append(states, savedState{s.checksums, s.subjectChecksum, s.free})
	}
	data, err := json.Marshal(states)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(file, data, 0o600))
	for i, cut := range powerCuts {
		child := startChild(t, fixtures[i], cut.scenario, cut.step)
		if cut.step > 0 {
			child.WaitForStep(cut.step)
		} else {
			require.False(t, child.Wait(), "the child was killed")
		}
	}
}
