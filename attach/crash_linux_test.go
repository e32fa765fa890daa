package attach_test

import (
	"crypto/sha256"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
)

var (
	randomKills = flag.Int("kills", 30, "how many times to kill a driver at a random time")
	killSeed    = flag.Uint64("seed", 1, "the seed of those kills")
)

// scenario is a kind of volume, and the calls of its life cycle in order.
type scenario struct {
	name, fsType    string
	block, readOnly bool
	// A blank volume is formatted during the scenario, and a dirty one needs fsck.
	blank, dirty bool
	calls        []string
}

func listScenarios() []scenario {
	staged, expanded := []string{"stage", "publish", "unpublish", "unstage"}, []string{"stage", "publish", "expand", "unpublish", "unstage"}
	return []scenario{
		{name: "new ext4", fsType: "ext4", blank: true, calls: staged},
		{name: "dirty ext4, read-only", fsType: "ext4", dirty: true, readOnly: true, calls: staged},
		{name: "xfs", fsType: "xfs", calls: expanded},
		{name: "new btrfs", fsType: "btrfs", blank: true, calls: expanded},
		{name: "raw, read-only", block: true, readOnly: true, calls: expanded},
		{name: "never staged", fsType: "ext4", calls: []string{"mount", "unmount"}},
		{name: "never staged, read-only", fsType: "ext4", readOnly: true, calls: []string{"mount", "unmount"}},
	}
}

func generatePayload() []byte {
	data := make([]byte, 256<<10)
	_, _ = rand.NewChaCha8([32]byte{2}).Read(data)
	return data
}

// createImage returns the image from which each run of the scenario starts.
func (sc scenario) createImage(t *testing.T) string {
	f := newBlankFixture(t, 320*mib)
	f.Volume.FSType = sc.fsType
	switch {
	case sc.block:
		testenv.WriteAt(t, f.image, 0, generatePayload())
	case !sc.blank:
		f.StageAndPublish()
		f.writeData(string(generatePayload()))
		testenv.RunTool(t, "sync", "-f", f.Target)
		if sc.dirty {
			defer f.TearDown()
			return testenv.CopyImage(t, f.image)
		}
		f.TearDown()
		testenv.RunTool(t, "fallocate", "--dig-holes", f.image)
	}
	return f.image
}

// runWithCrash runs the scenario up to calls[index], passes that call to run to be killed, and then has a new process
// repeat or undo it. It reports whether the kill came before the call returned.
func (sc scenario) runWithCrash(t *testing.T, original string, index int, undo bool, run func(*kernelFixture, childRequest) bool) (killed bool) {
	f := newImageFixture(t, testenv.CopyImage(t, original))
	f.Volume.FSType, f.Volume.Block = sc.fsType, sc.block
	newRequest := func(call string) childRequest {
		return f.completeRequest(childRequest{Call: call, ReadOnly: sc.readOnly})
	}
	hasData := !sc.blank
	runCalls := func(calls []string) {
		for _, call := range calls {
			require.NoError(t, newRequest(call).execute(t.Context(), f.Node), call)
			if call == "publish" && !hasData {
				f.writeData(string(generatePayload()))
				hasData = true
			}
			if call == "publish" || call == "mount" || call == "expand" {
				sc.verifyVolume(f, call == "expand")
			}
		}
	}
	runCalls(sc.calls[:index])
	killed = run(f, newRequest(sc.calls[index]))

	// The list of calls is symmetric, except for expand, which has no inverse.
	next := index
	if inverse := len(sc.calls) - 1 - index; undo {
		next = inverse
	}
	require.False(t, f.startChild(newRequest(sc.calls[next])).Wait())
	runCalls(sc.calls[next:])
	f.RequireClean()
	runCalls(sc.calls)
	f.RequireClean()
	return killed
}

func (sc scenario) verifyVolume(f *kernelFixture, expanded bool) {
	path := f.Target + "/file"
	if sc.block {
		path = f.Target
	}
	file, err := os.Open(path)
	require.NoError(f.t, err)
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, int64(len(generatePayload()))))
	require.NoError(f.t, err)
	require.Equal(f.t, sha256.Sum256(generatePayload()), sha256.Sum256(data))
	require.Equal(f.t, attach.Health{Usable: true, Message: "healthy"}, f.GetHealth(f.Target))
	if stats, err := f.Stats(f.t.Context(), f.Volume.ID, f.Target); expanded {
		require.NoError(f.t, err)
		require.Greater(f.t, stats.TotalBytes, int64(330*mib))
	}
}

func TestKillAtEachStep(t *testing.T) {
	testenv.NeedRoot(t)
	kills := 0
	for _, sc := range listScenarios() {
		t.Run(sc.name, func(t *testing.T) {
			original := sc.createImage(t)
			for index, call := range sc.calls {
				for _, undo := range []bool{false, true} {
					// Killing the tools too makes a difference only in a call that runs one.
					killModes := []bool{false}
					if call == "stage" && (sc.blank || sc.dirty) {
						killModes = append(killModes, true)
					}
					for _, withTools := range killModes {
						for step, killed := 1, !undo || call != "expand"; killed; step++ {
							killed = false
							t.Run(fmt.Sprintf("%s/step=%d,undo=%t,children=%t", call, step, undo, withTools), func(t *testing.T) {
								if killed = sc.runWithCrash(t, original, index, undo, func(f *kernelFixture, request childRequest) bool {
									request.KillAt, request.KillTools = step, withTools
									return f.startChild(request).Wait()
								}); killed {
									kills++
								}
								require.True(t, killed || step > 1, "the call changed nothing")
							})
						}
					}
				}
			}
		})
	}
	t.Logf("%d kills", kills)
}

func TestKillAtRandomTime(t *testing.T) {
	testenv.NeedRoot(t)
	rng, all := rand.New(rand.NewPCG(*killSeed, 0)), listScenarios()
	var originals []string
	for _, sc := range all {
		originals = append(originals, sc.createImage(t))
	}
	// Each call's window shrinks when a kill comes too late and widens when it does not, so it fits any machine.
	windows := map[string]time.Duration{}
	for kills, round := 0, 0; kills < *randomKills && !t.Failed(); round++ {
		require.Less(t, round, 100**randomKills, "too few kills interrupt a call, or -run excludes the subtests")
		i := rng.IntN(len(all))
		sc := all[i]
		index, undo, withTools, fraction := rng.IntN(len(sc.calls)), rng.IntN(2) == 0, rng.IntN(2) == 0, rng.Float64()
		name := sc.name + "/" + sc.calls[index]
		window := max(windows[name], 200*time.Microsecond)
		t.Run(fmt.Sprint(round, "/", name), func(t *testing.T) {
			killed := sc.runWithCrash(t, originals[i], index, undo, func(f *kernelFixture, request childRequest) bool {
				child := f.startChild(request)
				time.Sleep(time.Duration(fraction * float64(window)))
				child.Kill(withTools)
				return child.Wait()
			})
			if windows[name] = window / 2; killed {
				kills, windows[name] = kills+1, window*3/2
			}
		})
	}
}
