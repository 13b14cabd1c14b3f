package bpe

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// plainEncode applies one merge at a time to the whole word, as the definition says.
func plainEncode(c Config, word string) []int {
	ranks := map[[2]string]int{}
	for rank, merge := range c.Merges {
		ranks[merge] = rank
	}
	tokens := strings.Split(word, "")
	for {
		best, at := len(c.Merges), -1
		for i := range len(tokens) - 1 {
			if rank, ok := ranks[[2]string(tokens[i:])]; ok && rank < best {
				best, at = rank, i
			}
		}
		if at < 0 {
			break
		}
		tokens = slices.Replace(tokens, at, at+2, tokens[at]+tokens[at+1])
	}
	var ids []int
	for _, token := range tokens {
		ids = append(ids, int(c.Vocab[token]))
	}
	return ids
}

func configOf(chars []string, merges [][2]string) Config {
	c := Config{Vocab: map[string]int32{"?": 0}, Unknown: "?", Merges: merges}
	tokens := slices.Clone(chars)
	for _, merge := range merges {
		tokens = append(tokens, merge[0]+merge[1])
	}
	for _, token := range tokens {
		if _, known := c.Vocab[token]; !known {
			c.Vocab[token] = int32(len(c.Vocab))
		}
	}
	return c
}

func newEncoder(t testing.TB, c Config) *Encoder {
	m, err := New(c)
	require.NoError(t, err)
	return m.NewEncoder()
}

// Converted vocabularies have merges in any order, and several for one token. So do these.
func randomMerges(rng *rand.Rand, chars []string, withinWords bool) (merges [][2]string) {
	tokens := slices.Clone(chars)
	for len(merges) < 40 {
		merge := [2]string{tokens[rng.IntN(len(tokens))], tokens[rng.IntN(min(len(tokens), 8))]}
		if !withinWords || !reachesNextWord(merge) {
			merges, tokens = append(merges, merge), append(tokens, merge[0]+merge[1])
		}
	}
	if rng.IntN(2) == 0 {
		rng.Shuffle(len(merges), func(i, j int) { merges[i], merges[j] = merges[j], merges[i] })
	}
	return merges
}

func randomWord(rng *rand.Rand, chars []string, length, longestRun int) string {
	var word strings.Builder
	for word.Len() < length {
		word.WriteString(strings.Repeat(chars[rng.IntN(len(chars))], 1+rng.IntN(longestRun)))
	}
	return word.String()
}

func TestEncodingMatchesTheDefinition(t *testing.T) {
	for seed := range uint64(32) {
		rng := rand.New(rand.NewPCG(seed, 0))
		chars := []string{"a", "b", space}[:2+seed%2]
		c := configOf(chars, randomMerges(rng, chars, seed%4 == 1))
		e := newEncoder(t, c)
		require.Equal(t, seed%4 == 1, e.cutsAtSpaces)
		for _, length := range []int{1, 7, window + 1, 3 * window} {
			word := randomWord(rng, chars, length, 1+rng.IntN(3)*rng.IntN(20))
			want := plainEncode(c, word)
			require.Equal(t, want, e.Append(nil, word), "seed %d", seed)
			require.Equal(t, want, e.Append(nil, word), "seed %d, from the cache", seed)
		}
	}
}

// Here each merge outranks the one to its left, so the last character decides how all the others pair up.
func TestLastCharacterCanChangeEarlierWindows(t *testing.T) {
	var chars []string
	var merges [][2]string
	for i := range 3*window + 1 {
		if chars = append(chars, string(rune(0x4E00+i))); i > 0 {
			merges = slices.Insert(merges, 0, [2]string(chars[i-1:]))
		}
	}
	c, word := configOf(chars, merges), strings.Join(chars, "")
	require.Equal(t, plainEncode(c, word), newEncoder(t, c).Append(nil, word))
}

func TestLongWordIsMergedInSmallParts(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 0))
	chars := []string{"a", "b"}
	e := newEncoder(t, configOf(chars, randomMerges(rng, chars, false)))
	e.Append(nil, randomWord(rng, chars, 100_000, 3)+strings.Repeat("a", 100_000))
	require.LessOrEqual(t, cap(e.nodes), 4*window)
}

func TestCacheIsBounded(t *testing.T) {
	e := newEncoder(t, configOf([]string{"a"}, nil))
	for i := range maxCachedWords + 10 {
		e.Append(nil, fmt.Sprint(i))
	}
	require.Len(t, e.cache, 10)
}
