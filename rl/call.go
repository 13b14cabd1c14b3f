package rl

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// call asks the user's function for one answer to each sample. The function runs on a
// goroutine of its own, so that even one that ignores its context cannot hang a run.
func call[T any](ctx context.Context, timeout time.Duration, f func(context.Context, []Sample) ([]T, error), samples []Sample) ([]T, error) {
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, timeout, fmt.Errorf("no answer within %v: %w", timeout, context.DeadlineExceeded))
		defer cancel()
	}
	var answers []T
	done := make(chan error, 1)
	go func() {
		err := errors.New("it ended its goroutine")
		defer func() {
			if p := recover(); p != nil {
				err = fmt.Errorf("panic: %v", p)
			}
			done <- err
		}()
		answers, err = f(ctx, samples)
	}()
	select {
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	case err := <-done:
		switch {
		case err != nil && ctx.Err() != nil:
			return nil, context.Cause(ctx)
		case err != nil:
			return nil, err
		case len(answers) != len(samples):
			return nil, fmt.Errorf("it gave %d answers for %d samples", len(answers), len(samples))
		}
		return answers, nil
	}
}
