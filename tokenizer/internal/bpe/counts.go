package bpe

import (
	"hash/fnv"
	"math/rand/v2"
	"strings"
)

// wordOverhead is what a word counts for in the size of [Counts], beside its bytes.
const wordOverhead = 16

// Counts holds how often each word occurs, in bounded memory. They are exact up to the limit. Beyond it
// rare words are sampled, and those that stay are weighted, so that each pair keeps its expected count.
// The same calls give the same counts.
type Counts struct {
	Words map[string]int64
	Limit int // of the words' size, in bytes

	size      int
	threshold int64  // words that are rarer than this are sampled
	rounds    uint64 // of sampling so far, each of which draws anew
}

// Add adds the counts of a part of the text. It does not keep their strings.
func (c *Counts) Add(words map[string]int64) {
	if c.Words == nil {
		c.Words = map[string]int64{}
		c.threshold = 2
	}
	for word, count := range words {
		before, known := c.Words[word]
		if !known {
			c.size += len(word) + wordOverhead
		}
		c.Words[strings.Clone(word)] = before + count // an assignment replaces the key too
	}
	if c.size <= c.Limit {
		return
	}
	c.sample()
	for c.size > c.Limit*3/4 {
		c.threshold *= 2
		c.sample()
	}
}

// sample keeps each rare word with the probability count/threshold, and raises its count to the threshold.
func (c *Counts) sample() {
	c.rounds++
	hash := fnv.New64a()
	for word, count := range c.Words {
		if count >= c.threshold {
			continue
		}
		hash.Reset()
		hash.Write([]byte(word))
		draw := rand.NewPCG(hash.Sum64(), c.rounds).Uint64()
		if int64(draw%uint64(c.threshold)) < count {
			c.Words[word] = c.threshold
		} else {
			delete(c.Words, word)
			c.size -= len(word) + wordOverhead
		}
	}
}
