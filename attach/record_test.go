package attach

import (
	"bytes"
	"encoding/json"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
)

// Deployed nodes have records in this format, so every later release must read it.
func readVersion1Record(t testing.TB) []byte {
	data, err := os.ReadFile("testdata/record-v1.jsonl")
	require.NoError(t, err)
	return data
}

func TestRecordVersion1RoundTrip(t *testing.T) {
	data := readVersion1Record(t)
	r, err := parseRecord(data)
	require.NoError(t, err)
	written, err := json.Marshal(r)
	require.NoError(t, err)
	require.JSONEq(t, string(bytes.Split(data, []byte("\n"))[1]), string(written))
}

func TestTruncatedRecordReturnsPrevious(t *testing.T) {
	data := readVersion1Record(t)
	first := bytes.IndexByte(data, '\n')
	for length := range data {
		r, err := parseRecord(data[:length])
		require.NoError(t, err)
		require.Equal(t, length > first, r != nil, length)
		require.False(t, r != nil && r.Staged, length)
	}
}

func TestNewerRecordVersionIsError(t *testing.T) {
	_, err := parseRecord(append(readVersion1Record(t), `{"version":2,"layers":"reshaped"}`+"\n"...))
	require.ErrorIs(t, err, errNewerRecord)
}

func FuzzRecord(f *testing.F) {
	f.Add(readVersion1Record(f))
	f.Add([]byte("\x00\x00\n{\"version\":1,\"layers\":[{}]}\n{"))
	f.Fuzz(func(t *testing.T, data []byte) {
		r, err := parseRecord(data)
		if err != nil || r == nil {
			return
		}
		require.NotEmpty(t, r.Layers)
		line, err := json.Marshal(r)
		require.NoError(t, err)
		again, err := parseRecord(append(line, '\n'))
		require.NoError(t, err)
		lineAgain, err := json.Marshal(again)
		require.NoError(t, err)
		require.Equal(t, string(line), string(lineAgain))
	})
}
