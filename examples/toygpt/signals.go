package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"syscall"
)

var errInterrupted = errors.New("interrupted")

// interruptedStatus is the shells' exit status for Ctrl-C.
const interruptedStatus = 130

// interruptible returns a context that the first stop signal cancels, so that training can finish
// its step and save. A second one ends the process at once, unless it is a hang-up: a terminal
// that closes may send several, and take the reader of our output with it.
func (in *invocation) interruptible() (ctx context.Context, release func()) {
	ctx, cancel := context.WithCancel(in.ctx)
	signals, brokenPipes := make(chan os.Signal, 2), make(chan os.Signal, 1)
	signal.Notify(signals, stopSignals...)
	signal.Notify(brokenPipes, syscall.SIGPIPE)
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
	go func() {
		for received := range signals {
			if ctx.Err() != nil && received != syscall.SIGHUP {
				if in.abort != nil {
					in.abort()
				}
				os.Exit(interruptedStatus)
			}
			cancel()
		}
	}()
	return ctx, func() {
		signal.Stop(signals)
		signal.Stop(brokenPipes)
		close(signals)
	}
}
