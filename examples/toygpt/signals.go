package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
)

var errInterrupted = errors.New("interrupted")

// interruptedStatus is the shells' exit status for Ctrl-C.
const interruptedStatus = 130

// interruptible returns a context that the first stop signal cancels, so that
// training can finish its step and save. A second one ends the process at once.
func (in *invocation) interruptible() (ctx context.Context, release func()) {
	ctx, cancel := context.WithCancel(in.ctx)
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, stopSignals...)
	go func() {
		<-signals
		cancel()
		if _, again := <-signals; again {
			if in.abort != nil {
				in.abort()
			}
			os.Exit(interruptedStatus)
		}
	}()
	return ctx, func() {
		signal.Stop(signals)
		close(signals)
	}
}
