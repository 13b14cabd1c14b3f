package reward

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

// DefaultTimeout is how long a program may stay silent while it owes an answer.
const DefaultTimeout = time.Minute

// Program is another process that stays running, reads one JSON object a line, and answers
// each with one. Its methods may be called from any goroutines.
//
// A command may hold a secret, such as a key among its arguments. So no error quotes it, and
// the program goes by a name of its own.
type Program struct {
	name    string
	process *process

	requests chan *request
	lastID   atomic.Int64
	scoring  sync.Mutex // held for a batch of rewards, since tasks' own ids repeat

	stop     context.CancelCauseFunc
	ended    chan struct{}
	err      error       // why it answers no more; set before ended is closed
	reported atomic.Bool // a request has failed with err
}

// Start runs a command, which is split into words at spaces outside quotes; no shell runs it.
// The name stands for the program in errors and metrics. If it owes an answer and gives none for
// the timeout, which is [DefaultTimeout] if 0, it is ended. The caller must call Close.
func Start(name, command string, timeout time.Duration) (*Program, error) {
	p := &Program{name: name, requests: make(chan *request), ended: make(chan struct{})}
	if timeout < 0 {
		return nil, p.named(fmt.Errorf("the timeout is %v, want 0 for the default, or more", timeout))
	}
	var err error
	if p.process, err = startProcess(command); err != nil {
		return nil, p.named(err)
	}
	ctx, stop := context.WithCancelCause(context.Background())
	p.stop = stop
	go p.run(ctx, cmp.Or(timeout, DefaultTimeout))
	return p, nil
}

var errClosed = errors.New("it has been closed")

func (p *Program) run(ctx context.Context, timeout time.Duration) {
	defer close(p.ended)
	e := exchange{process: p.process, timeout: timeout}
	p.err = e.serve(ctx, p.requests)
	idle := errors.Is(p.err, errClosed) && len(e.waiting) == 0
	if !errors.Is(p.err, errClosed) {
		p.Kill()
	}
	if line := p.process.end(); line != "" && idle {
		p.err = unaskedError(line)
	}
}

// Digest identifies a command without giving its text away, for a run's recorded settings.
func Digest(command string) string { return fmt.Sprintf("%.8x", sha256.Sum256([]byte(command))) }

// Close ends the program's input, and kills it if it has not exited two seconds later.
// It gives an error if the program wrote more answers than it was asked for, since some may
// then have been taken for those of other requests.
func (p *Program) Close() error {
	p.stop(errClosed)
	<-p.ended
	if errors.Is(p.err, errUnasked) && !p.reported.Load() {
		return p.named(p.err)
	}
	return nil
}

// Kill ends the program, and any that it has started, without waiting. It is for a process
// that is about to exit, since Ctrl-C does not reach the program.
func (p *Program) Kill() {
	select {
	case <-p.ended: // its process id may be another's by now
	default:
		killGroup(p.process.cmd.Process)
	}
}

// send never waits for the program. A failure shows when the answer is awaited.
func (p *Program) send(r *request) {
	select {
	case p.requests <- r:
	case <-p.ended:
	}
}

func (p *Program) await(ctx context.Context, r *request) (line string, err error) {
	select {
	case line := <-r.answer:
		return line, nil
	case <-ctx.Done():
		return "", context.Cause(ctx)
	case <-p.ended:
	}
	if len(r.answer) > 0 && !errors.Is(p.err, errUnasked) { // it answered before it ended
		return <-r.answer, nil
	}
	p.reported.Store(true)
	return "", p.err
}

func (p *Program) named(err error) error { return fmt.Errorf("the program %q: %w", p.name, err) }
