package bpe

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// plainLearn counts all pairs again for each merge.
func plainLearn(counts map[string]int64) (merges [][2]int) {
	words := map[string][]int{}
	for text := range counts {
		for _, b := range []byte(text) {
			words[text] = append(words[text], int(b))
		}
	}
	for {
		pairs := map[[2]int]int64{}
		for text, tokens := range words {
			for i := 1; i < len(tokens); i++ {
				pairs[[2]int(tokens[i-1:])] += counts[text]
			}
		}
		if len(pairs) == 0 {
			return merges
		}
		sorted := slices.SortedFunc(maps.Keys(pairs), func(a, b [2]int) int { return slices.Compare(a[:], b[:]) })
		best := slices.MaxFunc(sorted, func(a, b [2]int) int { return int(pairs[a] - pairs[b]) })
		for text, tokens := range words {
			for i := 1; i < len(tokens); i++ {
				if [2]int(tokens[i-1:]) == best {
					tokens = slices.Replace(tokens, i-1, i+1, 256+len(merges))
				}
			}
			words[text] = tokens
		}
		merges = append(merges, best)
	}
}

func TestLearningMatchesTheDefinition(t *testing.T) {
	rng := rand.New(rand.NewPCG(5, 6))
	for range 100 {
		counts := map[string]int64{}
		for range 1 + rng.IntN(12) {
			counts[randomWord(rng, []string{"a", "b", "é"}, 1+rng.IntN(10), 4)] += 1 + rng.Int64N(4)
		}
		want := plainLearn(counts)
		got, err := Learn(t.Context(), counts, 1000)
		require.NoError(t, err)
		require.Equal(t, want, got, counts)

		got, err = Learn(t.Context(), counts, len(want)/2)
		require.NoError(t, err)
		require.True(t, slices.Equal(want[:len(want)/2], got))
	}
}

func TestLearningCanBeCancelled(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := Learn(ctx, map[string]int64{"ab": 1}, 1)
	require.ErrorIs(t, err, context.Canceled)
}

func TestCountsStayWithinTheirLimit(t *testing.T) {
	const batches, rareWords = 200, 500
	count := func() map[string]int64 {
		c := Counts{Limit: 100_000}
		for batch := range batches {
			words := map[string]int64{"the": 1000}
			for i := range rareWords {
				words[fmt.Sprintf("%c%03d%03d", 'a'+2*batch/batches, batch, i)] = 1
			}
			c.Add(words)
			require.LessOrEqual(t, len(c.Words)*wordOverhead, c.Limit)
		}
		return c.Words
	}
	words := count()
	assert.Equal(t, words, count())
	assert.EqualValues(t, 1000*batches, words["the"])

	// The early half of the text, whose words start with a, weighs as much as the late one.
	totals := map[byte]int64{}
	for word, n := range words {
		totals[word[0]] += n
	}
	assert.InEpsilon(t, batches*rareWords/2, totals['a'], 0.1)
	assert.InEpsilon(t, batches*rareWords/2, totals['b'], 0.1)
}
