// Package decode generates completions with any program that has a head.
//
// An [Engine] runs the sequences of all its callers as one batch, on a goroutine that
// lasts while there is work. Each step gives every running sequence one token.
//
//	request.go   a caller's requests, their sequences, and what ends one
//	schedule.go  which sequences run
//	cache.go     what the model keeps for each, in pages that forks share
//	growth.go    how much memory that takes
//	model.go     the passes through the model
//	draw.go      the passes through its head
//
// On a device the engine is one position ahead of the results: it queues a position
// while the one before is running, whose tokens go from the head to the embedding
// without leaving the device. So the device never waits for the host, and a sequence
// runs for one position past its stop token.
package decode

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/logitless/logitless/internal/params"
	"github.com/logitless/logitless/internal/program"
	"github.com/logitless/logitless/internal/room"
)

// Limits are those of an nn.GeneratorConfig.
type Limits struct {
	MaxSequences int
	CacheTokens  int // 0 means what the device has room for
}

// Engine holds the memory of generation between calls. It is safe for concurrent use.
type Engine struct {
	mu      sync.Mutex
	rested  sync.Cond // of active turning false
	active  bool      // its goroutine runs
	arrived []*call

	// The rest is that goroutine's or, while there are no calls, the holder's.
	holder *room.Holder
	schedule
	model *model
	store *params.Store
	stamp params.Stamp // of the store, when the paused states were made
	calls []*call

	next, previous *draw // the same one, unless the device is remote
}

// New returns an engine that has taken no memory yet.
func New(p *program.Program, opts program.Options, limits Limits) *Engine {
	backend := opts.Store.Backend
	c := &cache{backend: backend, mostPages: pagesFor(min(limits.CacheTokens, 1<<40))}
	for _, s := range p.States {
		c.pools = append(c.pools, &pool{State: s})
	}
	c.former = c.newTally()
	e := &Engine{
		schedule: schedule{cache: c, maxSequences: limits.MaxSequences},
		model:    newModel(p, opts, c), store: opts.Store, next: new(draw),
	}
	e.previous = e.next
	if backend.Remote() {
		e.previous = new(draw)
	}
	e.rested.L = &e.mu
	e.holder = room.NewHolder(backend, e.free)
	return e
}

// Generate returns the completions of all requests, in the order of their seeds.
// The caller holds the store meanwhile.
func (e *Engine) Generate(ctx context.Context, requests []Request) ([]Completion, error) {
	if len(requests) == 0 {
		return nil, nil
	}
	c := newCall(ctx, requests)
	e.mu.Lock()
	e.arrived = append(e.arrived, c)
	if !e.active {
		e.active = true
		go e.serve()
	}
	e.mu.Unlock()
	<-c.done
	if c.err != nil {
		return nil, c.err
	}
	return c.completions, nil
}

// Release waits until no call is under way, and frees the cache and the activations.
func (e *Engine) Release() {
	e.mu.Lock()
	defer e.mu.Unlock()
	for e.active {
		e.rested.Wait()
	}
	e.holder.Release()
}

func (e *Engine) free() {
	e.empty()
	e.cache.release()
	e.model.release()
}

// serve works until no call is left. The last caller returns to an engine that is at rest.
func (e *Engine) serve() {
	for active := true; active; {
		finished := e.work()
		e.mu.Lock()
		active = len(e.calls)+len(e.arrived) > 0
		e.active = active
		e.mu.Unlock()
		for _, c := range finished {
			close(c.done)
		}
	}
	e.rested.Broadcast()
}

// work takes one step, and returns the calls that have ended.
func (e *Engine) work() (finished []*call) {
	if len(e.calls) == 0 {
		e.wake()
	}
	err := e.receive()
	if err == nil {
		err = e.step()
	}
	if err != nil {
		for _, c := range e.calls {
			e.fail(c, err)
		}
	}
	e.tidy()
	e.calls = slices.DeleteFunc(e.calls, func(c *call) bool {
		if c.left == 0 {
			finished = append(finished, c)
		}
		return c.left == 0
	})
	if len(e.calls) == 0 {
		e.rest(err != nil)
	}
	return finished
}

func (e *Engine) wake() {
	e.holder.Use()
	e.cache.full = false
	if stamp := e.store.Stamp(); stamp != e.stamp {
		e.stamp = stamp
		e.empty()
	}
}

// rest keeps the memory for the next call, unless the device has failed or the cache leaves little for others.
func (e *Engine) rest(failed bool) {
	e.next.reset()
	e.previous.reset()
	if failed || len(e.paused) == 0 && e.cache.crowds() {
		e.free()
	}
	e.holder.Rest()
}

// receive queues the calls that have arrived, and refuses those that cannot fit.
func (e *Engine) receive() error {
	e.mu.Lock()
	arrived := e.arrived
	e.arrived = nil
	e.mu.Unlock()
	if len(arrived) == 0 {
		return nil
	}
	first := len(e.calls)
	e.calls = append(e.calls, arrived...)
	if e.fit(e.calls, first) != nil {
		if err := e.fitInTurn(first); err != nil {
			return err
		}
	}
	for _, c := range arrived {
		if c.err == nil {
			e.disown(c)
			e.add(c)
		}
	}
	return nil
}

// fit takes the activations of calls, of which those from first on are new, and checks
// that each can still have its cache.
func (e *Engine) fit(calls []*call, first int) error {
	held := e.model.size()
	if err := e.reserve(calls); err != nil {
		return err
	}
	if err := e.checkCache(calls[first:]); err != nil || e.model.size() == held {
		return err
	}
	if err := e.checkCache(calls[:first]); err != nil {
		return fmt.Errorf("its activations would leave too little for a call that is under way: %w", err)
	}
	return nil
}

// fitInTurn refuses each call, from the first that is new, which has no room beside those before it.
func (e *Engine) fitInTurn(first int) error {
	e.model.shrink()
	for i := first; i < len(e.calls); i++ {
		if err := e.fit(e.calls[:i+1], i); err != nil {
			e.fail(e.calls[i], err)
			e.model.shrink() // what it has taken for that call would crowd the cache
		}
	}
	return e.reserve(e.calls)
}

func (e *Engine) reserve(calls []*call) error {
	sequences, tokens := 0, 0
	for _, c := range calls {
		if c.left > 0 {
			sequences += c.left
			tokens += c.tokens
		}
	}
	if sequences == 0 {
		return nil
	}
	return e.model.reserve(min(sequences, e.maxSequences), tokens)
}

func (e *Engine) checkCache(calls []*call) error {
	for _, c := range calls {
		if c.left == 0 {
			continue
		}
		if err := e.cache.check(&c.requests[c.longest]); err != nil {
			return fmt.Errorf("request %d: %w", c.longest, err)
		}
	}
	return nil
}

// disown has a request start afresh if it resumes a state of another engine.
func (e *Engine) disown(c *call) {
	for i := range c.requests {
		if r := &c.requests[i]; r.Resume != nil && r.Resume.engine != e {
			r.Resume.Release()
			r.Resume = nil
		}
	}
}

// step queues a token for each running sequence, and for each that can start now.
func (e *Engine) step() error {
	e.endCancelled()
	e.tidy()
	if err := e.makeRoom(); err != nil {
		return err
	}
	if err := e.model.advance(e.running); err != nil {
		return err
	}
	first := len(e.running)
	if err := e.model.start(e.admit(), first); err != nil {
		return err
	}
	if len(e.running) == 0 && len(e.waiting) > 0 && !e.previous.underWay() {
		e.fail(e.waiting[0].call, e.errNoRoom(e.waiting[0]))
	}
	if err := e.model.queueDraw(e.next, e.running); err != nil {
		return err
	}
	e.retire()
	e.endCancelled()
	e.next, e.previous = e.previous, e.next
	return e.collect(e.next)
}

func (e *Engine) endCancelled() {
	for _, c := range e.calls {
		if err := c.ctx.Err(); err != nil {
			e.fail(c, err)
		}
	}
}

// collect adds the tokens of a draw to their completions.
func (e *Engine) collect(d *draw) error {
	defer d.reset()
	if err := d.finish(); err != nil {
		return err
	}
	for seq, selection := range d.results() {
		if seq.phase == ended { // since the draw was queued
			continue
		}
		logProb, err := logProbOf(selection)
		if err == nil {
			err = seq.add(int(selection.Drawn.ID), logProb)
		}
		switch {
		case err != nil:
			e.fail(seq.call, fmt.Errorf("token %d of completion %d: %w", len(seq.Tokens), seq.index, err))
		case seq.Stopped || len(seq.Tokens) == seq.request.MaxTokens:
			e.end(seq)
		}
	}
	return nil
}

// end finishes a sequence, and frees its state or keeps it for later.
func (e *Engine) end(seq *sequence) {
	seq.phase = ended
	seq.call.left--
	if !seq.request.Pause {
		e.cache.free(&seq.state)
		return
	}
	seq.Paused = &Paused{engine: e, tokens: seq.text(), state: seq.state}
	seq.state = state{}
	e.paused = append(e.paused, seq.Paused)
}

// fail ends a call, unless it has ended, and frees all that it holds.
func (e *Engine) fail(c *call, err error) {
	if c.left == 0 {
		return
	}
	c.err = err
	c.left = 0
	for _, seq := range c.sequences {
		seq.phase = ended
		e.cache.free(&seq.state)
		if seq.Paused != nil {
			seq.Paused.Release()
		}
	}
}
