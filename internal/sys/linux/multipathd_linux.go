package linux

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/bits"
	"net"
	"strings"
	"time"
	"unicode"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/sys"
)

const (
	// multipathdTimeout exceeds the four seconds after which a busy daemon replies "timeout".
	multipathdTimeout = 10 * time.Second
	// maxMultipathdReply is the limit of the daemon's own client library.
	maxMultipathdReply = 32 << 20
)

// Every version listens on the first socket, which belongs to a network namespace. From 0.12 there is a file too.
var multipathdSockets = []string{"@/org/kernel/linux/storage/multipathd", "/run/multipathd.socket"}

func (threadBackend) QueryMultipathd(ctx context.Context, args ...string) (string, error) {
	if ctx.Err() != nil {
		return "", errdefs.ContextErrorf(ctx, nil, "multipathd: request not sent")
	}
	return queryMultipathd(multipathdSockets, args)
}

// queryMultipathd takes no context, since the daemon finishes a request even if the client disconnects.
func queryMultipathd(sockets, args []string) (string, error) {
	reply, err := roundTrip(sockets, encodeMultipathdRequest(args))
	if err != nil {
		reply = "no response from the daemon: " + err.Error()
	}
	reply = strings.Trim(reply, " \n\x00")
	if firstLine, _, _ := strings.Cut(reply, "\n"); err != nil || firstLine == "fail" || firstLine == "timeout" || strings.HasPrefix(firstLine, "permission deny") {
		return "", sys.NewToolError(sys.MultipathdCommand(args), blockdock.Output{Stderr: []byte(reply)}, 1, 0)
	}
	return reply, nil
}

// encodeMultipathdRequest quotes each argument that the daemon would split, or parse as the start of a comment.
func encodeMultipathdRequest(args []string) string {
	quoted := make([]string, len(args))
	for i, arg := range args {
		quoted[i] = arg
		if strings.ContainsFunc(arg, needsQuoting) {
			quoted[i] = `"` + strings.ReplaceAll(arg, `"`, `""`) + `"`
		}
	}
	return strings.Join(quoted, " ") + "\x00"
}

func needsQuoting(r rune) bool {
	return r <= ' ' || r > unicode.MaxASCII || strings.ContainsRune(`"#!{}`, r)
}

// roundTrip sends one message and reads one. Each starts with its length as a size_t.
func roundTrip(sockets []string, request string) (reply string, err error) {
	var connection *net.UnixConn
	for _, socket := range sockets {
		var failure error
		if connection, failure = net.DialUnix("unix", nil, &net.UnixAddr{Name: socket}); failure == nil {
			break
		}
		err = errors.Join(err, failure)
	}
	if connection == nil {
		return "", err
	}
	defer connection.Close()
	if err := connection.SetDeadline(time.Now().Add(multipathdTimeout)); err != nil {
		return "", err
	}
	const sizeT = bits.UintSize / 8
	length := binary.NativeEndian.AppendUint64(nil, uint64(len(request)))
	if _, err := connection.Write(append(length[:sizeT:sizeT], request...)); err != nil {
		return "", err
	}
	if _, err := io.ReadFull(connection, length[:sizeT]); err != nil {
		return "", err
	}
	size := binary.NativeEndian.Uint64(length)
	if size > maxMultipathdReply {
		return "", fmt.Errorf("the reply length %d exceeds the limit of %d bytes", size, maxMultipathdReply)
	}
	data := make([]byte, size)
	_, err = io.ReadFull(connection, data)
	return string(data), err
}
