package linux_test

import (
	"encoding/binary"
	"io"
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/sys/linux"
)

func encodeFrame(payload string) []byte {
	return append(binary.NativeEndian.AppendUint64(nil, uint64(len(payload)+1)), payload+"\x00"...)
}

// queryFakeServer sends args to a server that expects request and sends reply. The first socket path does not exist.
func queryFakeServer(t *testing.T, args []string, request string, reply []byte) (string, error) {
	socket := t.TempDir() + "/s"
	listener, err := net.Listen("unix", socket)
	require.NoError(t, err)
	defer listener.Close()
	go func() {
		connection, err := listener.Accept()
		if !assert.NoError(t, err) {
			return
		}
		defer connection.Close()
		got := make([]byte, len(encodeFrame(request)))
		_, _ = io.ReadFull(connection, got) // The comparison detects a short read.
		assert.Equal(t, encodeFrame(request), got)
		_, err = connection.Write(reply)
		assert.NoError(t, err)
	}()
	return linux.QueryMultipathd([]string{socket + "-absent", socket}, args)
}

func TestMultipathdQuotesArguments(t *testing.T) {
	reply, err := queryFakeServer(t, []string{"del", "map", `a "b"`, "c#d", "é"}, `del map "a ""b""" "c#d" "é"`, encodeFrame("ok\n"))
	require.NoError(t, err)
	require.Equal(t, "ok", reply)
}

func TestMultipathdFailures(t *testing.T) {
	for expected, reply := range map[string][]byte{
		"fail":              encodeFrame("fail\n"),
		"in use":            encodeFrame("fail\nmap or partition in use\n"),
		"timeout":           encodeFrame("timeout\n"),
		"need to be root":   encodeFrame("permission deny: need to be root\n"),
		"unexpected EOF":    encodeFrame("ok\n")[:9],
		"exceeds the limit": binary.NativeEndian.AppendUint64(nil, 1<<40),
	} {
		_, err := queryFakeServer(t, []string{"show", "paths"}, "show paths", reply)
		require.ErrorAs(t, err, new(*blockdock.ToolError))
		require.ErrorContains(t, err, expected)
	}
	_, err := linux.QueryMultipathd([]string{t.TempDir() + "/s"}, []string{"show", "paths"})
	require.ErrorContains(t, err, "multipathd show paths: exit status 1: no response from the daemon")
}
