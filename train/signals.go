package train

import (
	"context"
	"os"
	"os/signal"
	"syscall"
)

// Interruptible returns a context that a signal to stop cancels, so that a run can finish its step and
// save: Ctrl-C, SIGTERM, SIGUSR1, or a hang-up. Another such signal calls again, which may end the
// process at once. Another hang-up does not, since a terminal that closes may send several; nor
// does it matter that it takes the reader of the output with it. release ends all this.
func Interruptible(parent context.Context, again func()) (ctx context.Context, release func()) {
	ctx, cancel := context.WithCancel(parent)
	signals, brokenPipes := make(chan os.Signal, 2), make(chan os.Signal, 1)
	signal.Notify(signals, stopSignals...)
	signal.Notify(brokenPipes, syscall.SIGPIPE)
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
	go func() {
		for received := range signals {
			if ctx.Err() != nil && received != syscall.SIGHUP && again != nil {
				again()
			}
			cancel()
		}
	}()
	return ctx, func() {
		signal.Stop(signals)
		signal.Stop(brokenPipes)
		close(signals)
		cancel()
	}
}
