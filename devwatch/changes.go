package devwatch

import (
	"context"
	"fmt"
	"iter"
	"maps"
	"slices"
)

// Change is the new state of one entry.
type Change struct {
	Entry
	// Removed is true if the selector no longer matches Name. Entry then has its last reported value.
	Removed bool
}

// Changes yields each entry that a selector matches now, and then each one that is added, changed or removed. An
// unusable entry has the reason in its Err. States between two evaluations are not reported, and a slow reader delays
// no other caller. A new size is reported immediately where udev runs, and within about a second elsewhere.
//
// The stream has no default deadline. It ends without an error when ctx is done, and with one if an evaluation fails or
// the Watcher is closed.
func (w *Watcher) Changes(ctx context.Context, selector Selector) iter.Seq2[Change, error] {
	return func(yield func(Change, error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		// Evaluations run in their own goroutine, so that one blocked in the kernel does not block the reader past ctx.
		snapshots, watchErr := make(chan []Entry), make(chan error, 1)
		go func() {
			_, err := w.evaluateUntil(ctx, selector, modeStream, func(e *evaluation) (bool, error) {
				select {
				case snapshots <- e.entries:
					return false, nil
				case <-ctx.Done():
					return true, nil
				}
			})
			watchErr <- err
		}()
		known := map[string]Entry{}
		for {
			select {
			case entries := <-snapshots:
				for _, change := range applyEntries(known, entries) {
					if !yield(change, nil) {
						return
					}
				}
			case err := <-watchErr:
				if err != nil && ctx.Err() == nil {
					yield(Change{}, err)
				}
				return
			case <-ctx.Done():
				return
			}
		}
	}
}

// applyEntries updates known to match entries, and returns the differences, removals first.
func applyEntries(known map[string]Entry, entries []Entry) (changes []Change) {
	current := make(map[string]Entry, len(entries))
	for _, entry := range entries {
		current[entry.Name] = entry
	}
	for _, name := range slices.Sorted(maps.Keys(known)) {
		if _, exists := current[name]; !exists {
			changes = append(changes, Change{Entry: known[name], Removed: true})
			delete(known, name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(current)) {
		if old, existed := known[name]; !existed || old.Device != current[name].Device || fmt.Sprint(old.Err) != fmt.Sprint(current[name].Err) {
			changes = append(changes, Change{Entry: current[name]})
			known[name] = current[name]
		}
	}
	return changes
}
