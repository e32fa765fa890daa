package task

import (
	"context"
	"time"

	"github.com/blockdock/blockdock"
)

type observer struct {
	volume string
	report func(blockdock.Step)
}

type observerKey struct{}

// WithObserver makes each step under the returned context report to report, which may be nil.
func WithObserver(ctx context.Context, volume string, report func(blockdock.Step)) context.Context {
	if report == nil {
		return ctx
	}
	return context.WithValue(ctx, observerKey{}, observer{volume, report})
}

// RunStep runs step, names it in timeout errors and reports it to the observer.
func RunStep(ctx context.Context, name string, step func() error) error {
	if running := getJob(ctx); running != nil {
		defer running.swapStep(running.swapStep(name))
	}
	o, observed := ctx.Value(observerKey{}).(observer)
	if !observed {
		return step()
	}
	start := time.Now()
	err := step()
	o.report(blockdock.Step{Name: name, Volume: o.volume, Duration: time.Since(start), Code: blockdock.Code(err)})
	return err
}
