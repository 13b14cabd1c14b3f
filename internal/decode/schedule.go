package decode

import (
	"fmt"
	"math"
	"slices"

	"github.com/logitless/logitless/internal/kernel"
)

// schedule decides when each sequence runs.
//
// Sequences start in the order of their arrival, but those that resume a state go first. When the
// cache is full and cannot grow, paused sequences lose their states, and then the running ones
// that started last. Such a sequence is encoded again when its turn comes, to the same bits.
type schedule struct {
	cache        *cache
	maxSequences int

	waiting  []*sequence
	running  []*sequence
	arriving []*sequence
	paused   []*Paused // those that hold a state, the oldest first
}

// headroom is how many positions all that run must have room for, before another may join them.
// With none, a sequence could start and lose its state again in every step.
const headroom = 128

// cohort is sequences of one request that start together. The first is encoded, and the others fork from it.
type cohort []*sequence

// cohortOf returns the one with which some sequences begin.
func cohortOf(sequences []*sequence) cohort {
	first, n := sequences[0], 1
	for n < len(sequences) && first.drawn == 0 && sequences[n].request == first.request && sequences[n].drawn == 0 {
		n++
	}
	return slices.Clone(sequences[:n])
}

// count adds to t the rows that c takes in so many steps.
func (c cohort) count(t tally, cache *cache, steps int) {
	first := c[0]
	cache.count(t, &first.state, first.ahead(steps))
	cache.countForks(t, len(c)-1, first.length(), first.ahead(steps))
}

// add queues the sequences of a call.
func (s *schedule) add(c *call) {
	var resumed []*sequence
	for _, seq := range c.sequences {
		if seq == seq.siblings[0] {
			s.resume(seq)
		}
		if seq.siblings[0].state.length > 0 {
			resumed = append(resumed, seq)
		} else {
			s.waiting = append(s.waiting, seq)
		}
	}
	s.waiting = slices.Insert(s.waiting, 0, resumed...)
}

// resume gives a sequence as much of a paused state as agrees with its prompt.
func (s *schedule) resume(seq *sequence) {
	p, prompt := seq.request.Resume, seq.request.Prompt
	if p == nil {
		return
	}
	// The last token must be encoded in any case, for its hidden state.
	agreed := 0
	for agreed < min(p.state.length, len(prompt)-1) && p.tokens[agreed] == prompt[agreed] {
		agreed++
	}
	if agreed == p.state.length {
		seq.state, p.state = p.state, state{}
	} else {
		seq.state = s.cache.prefix(&p.state, agreed)
	}
	p.Release()
}

// tidy forgets the sequences that have left their lists, and the states that have been released.
func (s *schedule) tidy() {
	s.running = slices.DeleteFunc(s.running, func(seq *sequence) bool { return seq.phase != running })
	s.waiting = slices.DeleteFunc(s.waiting, func(seq *sequence) bool { return seq.phase != waiting })
	s.arriving = slices.DeleteFunc(s.arriving, func(seq *sequence) bool { return seq.phase != arriving })
	s.paused = slices.DeleteFunc(s.paused, func(p *Paused) bool {
		released := p.released.Load()
		if released {
			s.drop(p)
		}
		return released
	})
}

func (s *schedule) drop(p *Paused) {
	s.cache.free(&p.state)
	p.tokens = nil
}

// runningNeed returns the rows that the running sequences take in so many steps.
func (s *schedule) runningNeed(steps int) tally {
	t := s.cache.newTally()
	for _, seq := range s.running {
		s.cache.count(t, &seq.state, seq.ahead(steps))
	}
	return t
}

// need is runningNeed, with the sequences that only a lack of rows keeps from running.
func (s *schedule) need(steps int) tally {
	t := s.runningNeed(steps)
	for rest := s.waiting[:min(len(s.waiting), s.maxSequences-len(s.running))]; len(rest) > 0; {
		c := cohortOf(rest)
		c.count(t, s.cache, steps)
		rest = rest[len(c):]
	}
	return t
}

// makeRoom sees to it that every running sequence can take its next token.
func (s *schedule) makeRoom() error {
	if err := s.grow(); err != nil {
		return err
	}
	for !s.cache.has(s.runningNeed(1)) {
		if !s.evict(0) {
			s.preempt()
		}
	}
	return nil
}

func (s *schedule) grow() error {
	if s.cache.full && len(s.running) > 0 {
		return nil
	}
	soon := s.need(headroom)
	if s.cache.has(soon) {
		return nil
	}
	longest := 0
	for _, seq := range slices.Concat(s.running, s.waiting) {
		longest = max(longest, seq.request.longest())
	}
	return s.cache.grow(soon, s.need(math.MaxInt32), s.cache.leastFor(longest), s.empty)
}

// empty frees every state.
func (s *schedule) empty() {
	for len(s.running) > 0 {
		s.preempt()
	}
	for s.evict(0) {
	}
	for _, seq := range s.arriving {
		s.cache.free(&seq.state)
	}
}

// retire takes from the running sequences those whose last token is being drawn.
func (s *schedule) retire() {
	for _, seq := range s.running {
		if seq.drawn == seq.request.MaxTokens {
			seq.phase = arriving
			s.arriving = append(s.arriving, seq)
		}
	}
}

// preempt sends the sequence that started last back to wait, without its state.
func (s *schedule) preempt() {
	last := len(s.running) - 1
	seq := s.running[last]
	s.running = s.running[:last]
	s.cache.free(&seq.state)
	seq.phase = waiting
	s.waiting = slices.Insert(s.waiting, 0, seq)
}

// evict frees the state of a sequence that is not running, if more than so many have one.
func (s *schedule) evict(spared int) bool {
	holders, last := len(s.paused), (*sequence)(nil)
	for _, seq := range s.waiting {
		if seq.state.length > 0 {
			holders++
			last = seq
		}
	}
	switch {
	case holders <= spared:
		return false
	case len(s.paused) > 0:
		s.drop(s.paused[0])
		s.paused = slices.Delete(s.paused, 0, 1)
	default:
		s.cache.free(&last.state)
	}
	return true
}

// admit starts as many waiting sequences as fit, in order. The cache has the rows that they will take.
func (s *schedule) admit() (cohorts []cohort) {
	if len(s.waiting) == 0 {
		return nil
	}
	promised := s.runningNeed(headroom)
	for len(s.waiting) > 0 {
		c := s.fitting(cohortOf(s.waiting), promised)
		if len(c) == 0 {
			break
		}
		c.count(promised, s.cache, headroom)
		for _, seq := range c {
			seq.phase = running
		}
		s.waiting = s.waiting[len(c):]
		s.running = append(s.running, c...)
		cohorts = append(cohorts, c)
	}
	return cohorts
}

// fitting returns as much of c as can start now. It starts in parts only if waiting cannot help.
func (s *schedule) fitting(c cohort, promised tally) cohort {
	first, alone := c[0], len(s.running) == 0
	tokenAwaited := len(first.Tokens) < first.drawn
	if tokenAwaited || !alone && len(s.running)+len(c) > s.maxSequences || !s.sharePrompt(first) {
		return nil
	}
	c = c[:min(len(c), s.maxSequences)]
	for len(c) > 0 {
		t := slices.Clone(promised)
		c.count(t, s.cache, headroom)
		switch {
		case s.cache.has(t):
			return c
		case s.evict(len(s.running)): // those who rest may not crowd out those who work
		case alone:
			c = c[:len(c)-max(len(c)/8, 1)]
		default:
			return nil
		}
	}
	return nil
}

// sharePrompt gives a sequence without a state the prompt's pages, if a sibling runs.
// It returns false if they will be there in the next step.
func (s *schedule) sharePrompt(seq *sequence) bool {
	shared := len(seq.request.Prompt) - 1
	i := slices.IndexFunc(seq.siblings, func(sibling *sequence) bool { return sibling.phase == running })
	switch {
	case i < 0 || seq.state.length > 0 || shared < kernel.PageSize || !s.cache.keepsAll():
		return true
	case seq.siblings[i].state.length < shared:
		return false
	}
	seq.state = s.cache.prefix(&seq.siblings[i].state, shared)
	return true
}

// errNoRoom is for a sequence that cannot run even alone, since memory has gone since its request was checked.
func (s *schedule) errNoRoom(seq *sequence) error {
	return fmt.Errorf("%w: %v has no room left for the cache of %d tokens: lower MaxTokens, or shorten the prompt",
		kernel.ErrOutOfMemory, s.cache.backend, seq.ahead(headroom))
}
