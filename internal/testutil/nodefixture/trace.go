package nodefixture

import (
	"fmt"
	"strings"
	"sync"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/internal/sys"
)

// trace collects log lines, errors and mutating calls.
type trace struct {
	mu     sync.Mutex
	output strings.Builder
}

func (t *trace) Write(data []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.output.Write(data)
}

func (t *trace) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.output.String()
}

// recordError returns err.
func (t *trace) recordError(err error) error {
	_, _ = fmt.Fprintf(t, "%+v\n", err)
	return err
}

func (t *trace) recordCall(call sys.Call, next func() error) error {
	if call.Mutating {
		_, _ = fmt.Fprintln(t, call.Op, call.Args)
	}
	return next()
}

// ReadRecords returns the contents of each record file.
func (f *Fixture) ReadRecords() (records []string) {
	f.t.Helper()
	dir := f.Config.StateDir + "/volumes"
	names, err := f.Backend.ReadDir(dir)
	require.NoError(f.t, err)
	for _, name := range names {
		records = append(records, f.ReadFile(dir+"/"+name))
	}
	return records
}

// RequireNoSecret checks that no error, log line, command line or record so far contains any of secrets. The Fixture
// must come from New, and a volume must be staged.
func (f *Fixture) RequireNoSecret(secrets ...string) {
	f.t.Helper()
	records := f.ReadRecords()
	require.NotEmpty(f.t, records, "no volume is staged")
	output := f.trace.String() + strings.Join(records, "")
	for _, secret := range secrets {
		require.NotContains(f.t, output, strings.TrimSpace(secret))
	}
}
