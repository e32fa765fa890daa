package load

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/attach"
)

// volumeState is a volume's position in its life cycle.
type volumeState int

const (
	unstaged volumeState = iota
	staged
	published
)

// volume is the expected state of one volume. The goroutine that holds its mutex acts as kubelet for it.
type volume struct {
	sync.Mutex
	attach.Volume
	node            *attach.Node
	staging, target string
	counters        *callCounters

	state volumeState
	// writeCount is the sequence number of the last write, which determines the expected contents.
	writeCount uint64
}

type callCounters struct{ calls, canceled, reads atomic.Int64 }

// callNode makes the Node call that changes the state from one value to an adjacent one.
func (v *volume) callNode(ctx context.Context, from, to volumeState) error {
	v.counters.calls.Add(1)
	switch {
	case from == unstaged:
		return v.node.Stage(ctx, v.Volume, v.staging)
	case to == published:
		return v.node.Publish(ctx, attach.Publication{ID: v.ID, Staging: v.staging, Target: v.target, Block: v.Block})
	case from == published:
		return v.node.Unpublish(ctx, v.ID, v.target)
	}
	return v.node.Unstage(ctx, v.ID, v.staging)
}

// transitionTo brings the volume to targetState, with calls that are neither duplicated nor canceled.
func (v *volume) transitionTo(ctx context.Context, targetState volumeState) error {
	for v.state != targetState {
		if err := v.completeTransition(ctx, v.state, v.state+max(-1, min(1, targetState-v.state))); err != nil {
			return err
		}
	}
	return nil
}

func (v *volume) completeTransition(ctx context.Context, from, to volumeState) error {
	if err := v.callNode(ctx, from, to); err != nil {
		return err
	}
	v.state = to
	return v.verify(ctx)
}

// makeRandomTransition moves to an adjacent state. The call may be made twice concurrently, or be canceled and then
// retried or undone.
func (v *volume) makeRandomTransition(ctx context.Context, rng *rand.Rand) error {
	from, to := v.state, staged
	if from == staged {
		to = []volumeState{unstaged, published}[rng.IntN(2)]
	}
	switch rng.IntN(4) {
	case 0:
		duplicateErr := make(chan error)
		go func() { duplicateErr <- v.callNode(ctx, from, to) }()
		if err := errors.Join(v.callNode(ctx, from, to), <-duplicateErr); err != nil {
			return err
		}
	case 1:
		cancelCtx, cancel := context.WithCancel(ctx)
		defer cancel()
		time.AfterFunc(time.Duration(rng.Int64N(int64(time.Microsecond)<<rng.IntN(17))), cancel)
		if err := v.callNode(cancelCtx, from, to); err != nil {
			v.counters.canceled.Add(1)
			if !slices.Contains([]blockdock.StatusCode{blockdock.CodeAborted, blockdock.CodeUnavailable}, attach.Code(err)) {
				return fmt.Errorf("a canceled call returned code %v, after which kubelet does not clean up: %w", attach.Code(err), err)
			}
		}
		if rng.IntN(2) == 0 {
			from, to = to, from
		}
	}
	return v.completeTransition(ctx, from, to)
}

// verify checks what the Node reports, and that a published volume holds its last write.
func (v *volume) verify(ctx context.Context) error {
	for path, minState := range map[string]volumeState{v.staging: staged, v.target: published} {
		health, err := v.node.Health(ctx, v.ID, path)
		if v.state >= minState && (err != nil || health.Abnormal) || v.state < minState && !errors.Is(err, attach.ErrNotFound) {
			return errors.Join(fmt.Errorf("in state %d, unexpected health of %s: %+v", v.state, path, health), err)
		}
	}
	if v.state != published {
		return nil
	}
	path, flags := v.target+"/data", os.O_RDWR|os.O_CREATE
	if v.Block {
		path, flags = v.target, os.O_RDWR
	}
	file, err := os.OpenFile(path, flags, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	if v.writeCount > 0 {
		expected := v.expectedContents()
		actual := make([]byte, len(expected))
		if _, err := file.ReadAt(actual, 0); err != nil || !bytes.Equal(actual, expected) {
			return errors.Join(fmt.Errorf("%s has lost write %d", v.ID, v.writeCount), err)
		}
		v.counters.reads.Add(1)
	}
	v.writeCount++
	_, err = file.WriteAt(v.expectedContents(), 0)
	return err
}

func (v *volume) expectedContents() []byte {
	return bytes.Repeat(fmt.Appendf(nil, "%s write %d\n", v.ID, v.writeCount), 500)
}
