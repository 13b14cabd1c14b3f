package decode

import (
	"slices"

	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/internal/program"
)

// pool is the rows of one program.State, for all sequences.
type pool struct {
	program.State
	memory kernel.Matrix
	users  []int32 // by row: the sequences that hold it
	spare  []int32
}

func pagesFor(tokens int) int { return (tokens + kernel.PageSize - 1) / kernel.PageSize }

// capacity leaves out kernel.SpareRow.
func (p *pool) capacity() int { return max(p.memory.Rows-1, 0) }

func (p *pool) used() int { return p.capacity() - len(p.spare) }

// rowsFor returns how many rows a sequence of so many tokens has written.
func (p *pool) rowsFor(tokens int) int {
	if p.Fixed {
		return min(tokens, 1)
	}
	return pagesFor(tokens)
}

// settled returns how many of those it will never write again.
func (p *pool) settled(tokens int) int {
	if p.Fixed {
		return 0
	}
	return tokens / kernel.PageSize
}

// passed returns how many of those it will never read again.
func (p *pool) passed(tokens int) int {
	if p.Window == 0 {
		return 0
	}
	return max(tokens-p.Window+1, 0) / kernel.PageSize
}

// take returns a row, of which the caller has made sure.
func (p *pool) take() int32 {
	last := len(p.spare) - 1
	row := p.spare[last]
	p.spare = p.spare[:last]
	p.users[row] = 1
	return row
}

func (p *pool) share(rows []int32) []int32 {
	for _, row := range rows {
		p.users[row]++
	}
	return slices.Clone(rows)
}

func (p *pool) giveBack(rows []int32) {
	for _, row := range rows {
		p.users[row]--
		if p.users[row] == 0 {
			p.spare = append(p.spare, row)
		}
	}
}

// state is what the model has kept of the first tokens of a sequence. The zero state has none.
type state struct {
	length int
	held   []holding // by pool, unless length is 0
}

// holding is a sequence's rows in one pool, from the one numbered first on.
type holding struct {
	first int
	rows  []int32
}

func (h holding) end() int { return h.first + len(h.rows) }

// cache holds the states of all sequences. Its sizes are the business of growth.go.
type cache struct {
	backend  kernel.Backend
	pools    []*pool
	passRows int // the most tokens that a state gains at once

	mostPages int   // in a pool; 0 means any number
	full      bool  // it has tried to grow, and met a bound
	grown     bool  // since the last call of crowds
	former    tally // its capacity before the last release
}

// tally is a number of rows for each pool.
type tally []int

func (c *cache) newTally() tally { return make(tally, len(c.pools)) }

func (c *cache) tallyOf(count func(*pool) int) tally {
	t := c.newTally()
	for k, p := range c.pools {
		t[k] = count(p)
	}
	return t
}

// covers reports whether t has at least the rows of other, in every pool.
func (t tally) covers(other tally) bool {
	for k := range t {
		if t[k] < other[k] {
			return false
		}
	}
	return true
}

// has reports whether so many rows can be taken.
func (c *cache) has(t tally) bool {
	return c.tallyOf(func(p *pool) int { return len(p.spare) }).covers(t)
}

// count adds to t the rows that s takes on its way to so many tokens.
func (c *cache) count(t tally, s *state, tokens int) {
	for k, p := range c.pools {
		t[k] += c.atOnce(p, p.rowsFor(tokens)-p.rowsFor(s.length))
	}
}

// countForks is count for some forks of a state of the given length.
func (c *cache) countForks(t tally, forks, length, tokens int) {
	for k, p := range c.pools {
		t[k] += forks * c.atOnce(p, p.rowsFor(tokens)-p.settled(length))
	}
}

// atOnce returns how many of some new rows a sequence needs at one time. Behind a window it reuses them.
func (c *cache) atOnce(p *pool, rows int) int {
	if p.Window > 0 {
		return min(rows, pagesFor(p.Window+c.passRows)+1)
	}
	return rows
}

// extend makes room in s for the rows of b from first on, and adds them to b's caches as a span.
func (c *cache) extend(s *state, b *program.Batch, first int) {
	if s.length == 0 {
		s.held = make([]holding, len(c.pools))
	}
	span := kernel.Span{First: int32(first), Len: int32(len(b.Tokens) - first), Position: int32(s.length)}
	s.length += int(span.Len)
	for k, p := range c.pools {
		h := &s.held[k]
		for h.end() < p.rowsFor(s.length) {
			h.rows = append(h.rows, p.take())
		}
		b.Caches[k].Rows = p.memory
		b.Caches[k].Add(span, h.first, h.rows)
	}
}

// slide gives back the pages that a window has left behind. The pass that read them must have been queued.
func (c *cache) slide(s *state) {
	for k, p := range c.pools {
		h := &s.held[k]
		passed := p.passed(s.length) - h.first
		p.giveBack(h.rows[:passed])
		*h = holding{h.first + passed, h.rows[passed:]}
	}
}

// fork returns a state equal to s. They share the rows that are settled, and it has a copy of any other.
func (c *cache) fork(s *state) (state, error) {
	twin := state{s.length, make([]holding, len(c.pools))}
	for k, p := range c.pools {
		h := s.held[k]
		settled := p.settled(s.length) - h.first
		rows := p.share(h.rows[:settled])
		for _, original := range h.rows[settled:] {
			row := p.take()
			rows = append(rows, row)
			if err := c.backend.Copy(p.memory.Row(int(row)), p.memory.Row(int(original))); err != nil {
				return state{}, err
			}
		}
		twin.held[k] = holding{h.first, rows}
	}
	return twin, nil
}

// keepsAll reports whether a state holds that of every shorter sequence.
func (c *cache) keepsAll() bool {
	return !slices.ContainsFunc(c.pools, func(p *pool) bool { return p.Fixed || p.Window > 0 })
}

// prefix returns the state of as many of the first tokens of s as can be shared, up to so many.
func (c *cache) prefix(s *state, tokens int) state {
	pages := min(tokens, s.length) / kernel.PageSize
	if pages == 0 || !c.keepsAll() {
		return state{}
	}
	start := state{pages * kernel.PageSize, make([]holding, len(c.pools))}
	for k, p := range c.pools {
		start.held[k].rows = p.share(s.held[k].rows[:pages])
	}
	return start
}

// free empties s.
func (c *cache) free(s *state) {
	for k, h := range s.held {
		c.pools[k].giveBack(h.rows)
	}
	*s = state{}
}
