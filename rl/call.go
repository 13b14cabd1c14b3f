package rl

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// guard calls a function of the user's. That runs on a goroutine of its own, so that even one
// that ignores its context cannot hang a run, and one that panics cannot end it unsaved.
func guard[T any](ctx context.Context, timeout time.Duration, f func(context.Context) (T, error)) (none T, _ error) {
	if timeout > 0 {
		late := fmt.Errorf("no answer within %v: %w", timeout, context.DeadlineExceeded)
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, timeout, late)
		defer cancel()
	}
	var answer T
	returned := make(chan error, 1)
	go func() {
		err := errors.New("it ended its goroutine")
		defer func() {
			if p := recover(); p != nil {
				err = fmt.Errorf("panic: %v", p)
			}
			returned <- err
		}()
		answer, err = f(ctx)
	}()
	select {
	case <-ctx.Done():
		return none, context.Cause(ctx)
	case err := <-returned:
		switch {
		case err == nil:
			return answer, nil
		case ctx.Err() != nil:
			return none, context.Cause(ctx)
		}
		return none, err
	}
}

// call is guard for a function that gives one answer to each sample.
func call[T any](
	ctx context.Context, timeout time.Duration, f func(context.Context, []Sample) ([]T, error), samples []Sample,
) ([]T, error) {
	answers, err := guard(ctx, timeout, func(ctx context.Context) ([]T, error) { return f(ctx, samples) })
	if err == nil && len(answers) != len(samples) {
		return nil, fmt.Errorf("it gave %d answers for %d samples", len(answers), len(samples))
	}
	return answers, err
}
