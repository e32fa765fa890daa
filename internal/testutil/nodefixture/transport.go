package nodefixture

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/blockdocktest"
)

// RequireCleanAtEnd calls RequireClean and requireGone when the test ends, unless it has failed.
func (f *Fixture) RequireCleanAtEnd(requireGone func()) {
	f.t.Cleanup(func() {
		if !f.t.Failed() {
			f.RequireClean()
			requireGone()
		}
	})
}

// CheckAttachTimeout checks that Stage fails with ErrUnreachable while the fake host blocks connectCall, and that
// Unstage succeeds after that call has completed.
func (f *Fixture) CheckAttachTimeout(volume attach.Volume, connectCall blockdocktest.Fault) {
	f.t.Helper()
	release := f.FakeHost.Hang(connectCall)
	require.ErrorIs(f.t, f.TryStage(volume, 300*time.Millisecond), attach.ErrUnreachable)
	release()
	f.Unstage(volume)
}

// CheckUnprivileged checks that Stage reports fault, a local permission error on the fake host, as ErrNotPrivileged and
// not as a denial by the target.
func (f *Fixture) CheckUnprivileged(volume attach.Volume, fault blockdocktest.Fault) {
	f.t.Helper()
	f.FakeHost.Fail(fault)
	err := f.TryStage(volume, time.Minute)
	require.ErrorIs(f.t, err, attach.ErrNotPrivileged)
	require.NotErrorIs(f.t, err, attach.ErrRefused)
}

// CheckInvalidFields applies each mutation to a copy of valid, and checks that Validate returns an ErrInvalid that
// names the mutation's key and contains none of secrets.
func CheckInvalidFields[S attach.Validator](t testing.TB, valid S, mutations map[string][]func(*S), secrets ...string) {
	t.Helper()
	require.NoError(t, valid.Validate())
	for field, fieldMutations := range mutations {
		for index, mutate := range fieldMutations {
			source := valid
			mutate(&source)
			err := source.Validate()
			require.ErrorIs(t, err, attach.ErrInvalid, "mutation %d of %s", index, field)
			require.ErrorContains(t, err, field)
			for _, secret := range secrets {
				require.NotContains(t, err.Error(), secret)
			}
		}
	}
}
