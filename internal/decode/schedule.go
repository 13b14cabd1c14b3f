package decode

import (
	"fmt"
	"math"
	"slices"

	"github.com/logitless/logitless/internal/kernel"
)

// group is those completions of a request that start together, and share its prompt.
type group struct {
	Request
	sequences []*sequence
	pages     []int32 // the prompt's; once it is encoded, only those that it fills
	running   int
}

// sharedPages is the number of pages that the prompt fills.
func (r *Request) sharedPages() int { return len(r.Prompt) / kernel.PageSize }

// ownPages is the most that a completion takes besides. Its last token is never fed back.
func (r *Request) ownPages() int { return pagesFor(len(r.Prompt)+r.MaxTokens-1) - r.sharedPages() }

// sequence is a completion under way.
type sequence struct {
	*Completion
	group *group
	index int   // in the result
	key   int64 // its token t is drawn with the seed key+t
	pages []int32
	drawn int // tokens, with any that has not arrived yet
	row   int // of its token in the latest draw
}

func (s *sequence) length() int { return len(s.group.Prompt) + s.drawn }

// schedule decides when each completion of one call runs.
type schedule struct {
	completions  []Completion
	promptTokens int

	waiting []Request // with the seeds that have not started
	started int
	running []*sequence

	cache        *cache
	maxSequences int
	sparePages   int // that no running sequence may come to need
}

func newSchedule(requests []Request, cfg Config, c *cache) (*schedule, error) {
	s := &schedule{waiting: slices.Clone(requests), cache: c, maxSequences: cfg.MaxSequences, sparePages: math.MaxInt32}
	if cfg.CacheTokens > 0 {
		s.sparePages = min(s.sparePages, (cfg.CacheTokens-1)/kernel.PageSize+1)
	}
	count, mostPages := 0, 0
	for i, r := range requests {
		if r.sharedPages()+r.ownPages() > s.sparePages {
			return nil, fmt.Errorf("request %d: a prompt of %d tokens and a completion of up to %d do not fit in the CacheTokens of %d", i, len(r.Prompt), r.MaxTokens, cfg.CacheTokens)
		}
		count, s.promptTokens, mostPages = count+len(r.Seeds), s.promptTokens+len(r.Prompt), mostPages+r.sharedPages()+len(r.Seeds)*r.ownPages()
	}
	s.completions = make([]Completion, count)
	c.reset(min(mostPages, s.sparePages))
	return s, nil
}

// admit starts as many of the waiting requests as fit, in order.
func (s *schedule) admit() (groups []*group) {
	for len(s.waiting) > 0 {
		r := &s.waiting[0]
		fitting := min(len(r.Seeds), s.maxSequences-len(s.running))
		if room := s.sparePages - r.sharedPages(); room < fitting*r.ownPages() {
			fitting = max(room, 0) / max(r.ownPages(), 1)
		}
		// A request that starts in parts has its prompt encoded for each, so it waits if that may help.
		if fitting < len(r.Seeds) && len(s.running) > 0 {
			break
		}
		g := &group{Request: *r, running: fitting}
		for _, seed := range r.Seeds[:fitting] {
			g.sequences = append(g.sequences, &sequence{Completion: &s.completions[s.started], group: g, index: s.started, key: int64(kernel.KeyOf(seed))})
			s.started++
		}
		groups, s.running = append(groups, g), append(s.running, g.sequences...)
		s.sparePages -= r.sharedPages() + fitting*r.ownPages()
		if r.Seeds = r.Seeds[fitting:]; len(r.Seeds) == 0 {
			s.waiting = s.waiting[1:]
		}
	}
	return groups
}

// retire removes the sequences that need no more tokens, and gives back their pages.
func (s *schedule) retire() {
	s.running = slices.DeleteFunc(s.running, func(seq *sequence) bool {
		g := seq.group
		if !seq.Stopped && seq.drawn < g.MaxTokens {
			return false
		}
		s.cache.giveBack(seq.pages[len(g.pages):])
		s.sparePages += g.ownPages()
		if g.running--; g.running == 0 {
			s.cache.giveBack(g.pages)
			s.sparePages += len(g.pages)
		}
		return true
	})
}
