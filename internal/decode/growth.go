package decode

import (
	"errors"
	"fmt"

	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/internal/room"
)

// The cache starts at the size that its first sequences need, and doubles while the device has
// room. Then it takes what is left, and from there on sequences take turns: see schedule.go.

func (c *cache) capacity() tally { return c.tallyOf((*pool).capacity) }

// bytes returns the memory of pools with so many rows.
func (c *cache) bytes(t tally) (bytes int) {
	for k, p := range c.pools {
		if t[k] > 0 {
			bytes += (t[k] + 1) * p.Width * p.Type.Size()
		}
	}
	return bytes
}

// leastFor returns the rows that a sequence of so many tokens needs on its own.
func (c *cache) leastFor(tokens int) tally {
	least := c.newTally()
	c.count(least, &state{}, tokens)
	return least
}

// check refuses a request whose completions could not reach their end even one at a time.
func (c *cache) check(r *Request) error {
	least := c.leastFor(r.longest())
	if c.capacity().covers(least) {
		return nil
	}
	what := fmt.Sprintf("a prompt of %d tokens and a completion of up to %d", len(r.Prompt), r.MaxTokens)
	if !c.bounded(least).covers(least) {
		return fmt.Errorf("%s do not fit in the CacheTokens of %d", what, c.mostPages*kernel.PageSize)
	}
	needed, held := c.bytes(least), c.bytes(c.capacity())
	free, err := room.Make(c.backend, needed-held)
	if err == nil && needed-held > free {
		err = fmt.Errorf("%w: %s need a cache of %s, and %v has %s free: lower MaxTokens, or shorten the prompt",
			kernel.ErrOutOfMemory, what, room.Size(needed), c.backend, room.Size(free+held))
	}
	c.full = false
	return err
}

// bounded returns t within mostPages. That also bounds states of fixed size, since a running sequence has a page.
func (c *cache) bounded(t tally) tally {
	within := c.newTally()
	for k := range c.pools {
		within[k] = t[k]
		if c.mostPages > 0 {
			within[k] = min(t[k], c.mostPages)
		}
	}
	return within
}

// doubled returns the next capacity, for sequences that will soon take some rows, and at most others.
func (c *cache) doubled(soon, most tally) tally {
	t := c.capacity()
	for k, p := range c.pools {
		if soon[k] > len(p.spare) {
			ample := max(2*(p.used()+soon[k]), c.former[k])
			t[k] = max(min(ample, p.used()+most[k]), 2*t[k])
		}
	}
	return c.bounded(t)
}

// filling returns a capacity of about so many bytes. Each pool has least, and shares the rest as in t.
func (c *cache) filling(bytes int, t, most, least tally) tally {
	extra := c.newTally()
	for k := range t {
		extra[k] = max(t[k]-least[k], 1)
	}
	factor := float64(max(bytes-c.bytes(least), 0)) / float64(c.bytes(extra))
	filled := c.newTally()
	for k, p := range c.pools {
		useful := max(t[k], p.used()+most[k])
		filled[k] = min(least[k]+int(factor*float64(extra[k])), max(useful, least[k]))
	}
	return c.bounded(filled)
}

// grow makes the cache larger, if it can. Sequences will soon take some more rows, and at most others,
// and the longest needs least on its own. Where the device has no room for a copy, grow calls empty,
// which must free every state.
func (c *cache) grow(soon, most, least tally, empty func()) error {
	have, want := c.capacity(), c.doubled(soon, most)
	c.full = have.covers(want)
	if c.full {
		return nil
	}
	free, err := room.Make(c.backend, 2*c.bytes(want))
	if err != nil {
		return err
	}
	held := c.bytes(have)
	if usable := room.Usable(c.backend, free+held); 2*c.bytes(want) > usable { // it could not double again
		want = c.filling(usable, want, most, least)
		c.full = have.covers(least) && c.bytes(want) < held+held/4
		if c.full {
			return nil // the gain is not worth encoding everything again
		}
	}
	if !want.covers(have) || c.bytes(want) > room.Usable(c.backend, free) {
		empty()
		c.releasePools()
	}
	err = c.resize(want)
	if errors.Is(err, kernel.ErrOutOfMemory) && c.capacity().covers(least) {
		c.full = true // another process was quicker
		return nil
	}
	return err
}

// crowds reports whether the cache has grown to more than it leaves free.
func (c *cache) crowds() bool {
	if !c.grown {
		return false
	}
	c.grown = false
	free, _, err := room.Of(c.backend)
	return err == nil && c.bytes(c.capacity()) > free
}

// resize gives each pool at least so many rows, and keeps its content.
func (c *cache) resize(t tally) error {
	for k, p := range c.pools {
		if t[k] <= p.capacity() {
			continue
		}
		larger, err := c.backend.Alloc(p.Type, (t[k]+1)*p.Width)
		if err != nil {
			return fmt.Errorf("a cache of %s: %w", room.Size(c.bytes(t)), err)
		}
		if p.used() > 0 {
			err = c.backend.Copy(larger.Slice(0, p.memory.Len), p.memory.Buffer)
		}
		for row := t[k]; row > kernel.SpareRow+p.capacity(); row-- {
			p.spare = append(p.spare, int32(row))
		}
		c.backend.Free(p.memory.Buffer)
		c.grown = true
		p.memory = kernel.Dense(larger, p.Width)
		p.users = append(p.users, make([]int32, p.memory.Rows-len(p.users))...)
		if err != nil {
			return err
		}
	}
	return nil
}

// release frees the memory. No state may be left.
func (c *cache) release() {
	if have := c.capacity(); c.bytes(have) > 0 {
		c.former = have
	}
	c.releasePools()
	c.full = false
}

func (c *cache) releasePools() {
	for _, p := range c.pools {
		c.backend.Free(p.memory.Buffer)
		*p = pool{State: p.State}
	}
}
