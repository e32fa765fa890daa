package luks_test

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/attach/attachtest"
	"github.com/blockdock/blockdock/attach/luks"
	"github.com/blockdock/blockdock/attach/luks/lukstest"
	"github.com/blockdock/blockdock/blockdocktest"
	"github.com/blockdock/blockdock/internal/sys"
	"github.com/blockdock/blockdock/internal/testutil/contract"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
)

func TestMaxToolsIncludesCryptsetup(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := blockdocktest.New()
		lukstest.Install(host)
		var running, peak atomic.Int64
		var peakMutex sync.Mutex
		node, err := attach.New(attach.Config{MaxTools: 2, Kinds: []attach.Source{luks.Encrypted{}},
			Namespace: testenv.WithInterceptor(host, func(call sys.Call, do func() error) error {
				if call.Op == "Run" {
					peakMutex.Lock()
					peak.Store(max(peak.Load(), running.Add(1)))
					peakMutex.Unlock()
					defer running.Add(-1)
					time.Sleep(time.Second)
				}
				return do()
			})})
		require.NoError(t, err)
		defer node.Close()
		var stages sync.WaitGroup
		for i := range 6 {
			id := strconv.Itoa(i)
			volume := newVolumeOn(&contract.Disk{Path: host.Plug(blockdocktest.DiskSpec{Size: diskSize}).Node()}, id)
			stages.Go(func() { assert.NoError(t, node.Stage(t.Context(), volume, host.Mkdir("/staging"+id))) })
		}
		stages.Wait()
		require.EqualValues(t, 2, peak.Load())
	})
}

func TestUnstageNeedsNoToolSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		node, host := attachtest.New(t, attach.Config{MaxTools: 1, Kinds: []attach.Source{luks.Encrypted{}}})
		lukstest.Install(host)
		stage := func(id string) error {
			return node.Stage(t.Context(), newVolumeOn(&contract.Disk{Path: host.Plug(blockdocktest.DiskSpec{Size: diskSize}).Node()}, id), host.Mkdir("/"+id))
		}
		require.NoError(t, stage("first"))
		release := host.Hang(blockdocktest.Fault{Op: "mkfs.ext4"})
		staged := make(chan error)
		go func() { staged <- stage("second") }()
		time.Sleep(time.Second)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.NoError(t, node.Unstage(ctx, "first", "/first"))
		release()
		require.NoError(t, <-staged)
		require.NoError(t, node.Unstage(t.Context(), "second", "/second"))
	})
}

func TestPBKDF2OnlyInFIPSMode(t *testing.T) {
	for message, expectPBKDF2 := range map[string]bool{"Only PBKDF2 is supported in FIPS mode.": true, "Not enough available memory.": false} {
		f := newFakeFixture(t)
		f.volume.Source = luks.Encrypted{Source: attach.Path(f.disk.Path)}
		var formatArgs []string
		err := f.NewInterceptedNode(func(call sys.Call, do func() error) error {
			if slices.Contains(call.Args, "--pbkdf=argon2id") {
				return &attach.ToolError{Status: 1, Message: message}
			} else if matchCommand("luksFormat")(call) {
				formatArgs = call.Args
			}
			return do()
		}).Stage(t.Context(), f.volume, f.Staging(f.volume))
		require.Equal(t, expectPBKDF2, err == nil, err)
		require.Equal(t, expectPBKDF2, strings.Contains(strings.Join(formatArgs, " "), "--pbkdf=pbkdf2 --hash=sha256 --pbkdf-force-iterations=600000"))
		f.Unstage(f.volume)
	}
}
