package decode

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/internal/cpu"
	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/internal/program"
)

// twin is a state, and the tokens that it must hold.
type twin struct {
	state
	tokens []float32
}

// The test acts as three ops, which keep each token, those of a window, and the sum of all.
func TestEveryKindOfStateForksAndIsFreed(t *testing.T) {
	const window = 21
	c := &cache{backend: cpu.New(), passRows: 40, pools: []*pool{
		{State: program.State{Type: kernel.Float32, Width: kernel.PageSize}},
		{State: program.State{Type: kernel.Float32, Width: kernel.PageSize, Window: window}},
		{State: program.State{Type: kernel.Float32, Width: 1, Fixed: true}},
	}}
	// provide leaves no row to spare, so a count that is too low would fail.
	provide := func(need tally) {
		for k, p := range c.pools {
			need[k] += p.used()
		}
		require.NoError(t, c.resize(need))
	}
	extend := func(s *twin, n int, random *rand.Rand) {
		need, batch := c.newTally(), program.Batch{Caches: make([]program.Cache, len(c.pools))}
		c.count(need, &s.state, s.length+n)
		provide(need)
		batch.AddTokens(make([]int, n), s.length)
		c.extend(&s.state, &batch, 0)
		at := func(k, position int) *float32 {
			cache := batch.Caches[k]
			page := cache.PageTable[int(cache.Spans[0].Pages)+position/kernel.PageSize]
			return &kernel.View[float32](cache.Rows.Row(int(page)))[position%kernel.PageSize]
		}
		sum, first := at(2, 0), len(s.tokens)
		if first == 0 {
			*sum = 0
		}
		for position := first; position < first+n; position++ {
			token := float32(random.IntN(100))
			s.tokens = append(s.tokens, token)
			*at(0, position), *at(1, position) = token, token
			*sum += token
		}
		var want float32
		for position, token := range s.tokens {
			want += token
			require.True(t, *at(0, position) == token && (position <= first-window || *at(1, position) == token))
		}
		require.Equal(t, want, *sum)
		c.slide(&s.state)
		require.LessOrEqual(t, len(s.held[1].rows), pagesFor(window)+1)
	}

	random := rand.New(rand.NewPCG(1, 1))
	all := make([]twin, 6)
	for range 1000 {
		s, other := &all[random.IntN(len(all))], &all[random.IntN(len(all))]
		if s == other || other.length == 0 || random.IntN(3) > 0 {
			extend(s, 1+random.IntN(c.passRows), random)
			continue
		}
		c.free(&s.state)
		s.tokens = nil
		if random.IntN(2) == 0 {
			need := c.newTally()
			c.countForks(need, 1, other.length, other.length)
			provide(need)
			forked, err := c.fork(&other.state)
			require.NoError(t, err)
			*s = twin{forked, slices.Clone(other.tokens)}
		}
	}
	for i := range all {
		c.free(&all[i].state)
	}
	require.Equal(t, tally{0, 0, 0}, c.tallyOf((*pool).used))
}
