package dist

import (
	"errors"
	"fmt"
	"hash/fnv"

	"github.com/logitless/logitless/internal/graph"
	"github.com/logitless/logitless/internal/head"
	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/ops"
)

// Shard is one rank's part of a vocabulary. The first Tokens rows of its
// Head.Weight and Head.Bias are tokens First onwards, and any further rows are
// padding. Shards follow one another in order of rank, and may differ in size.
type Shard struct {
	Group  Group
	Vocab  int // tokens on all ranks together
	First  int
	Tokens int // may be 0
}

// EvenShard splits a vocabulary into parts of one size, with the padding at the
// end. rows is that size, for this rank's Head.Weight.
func EvenShard(g Group, vocab int) (s Shard, rows int, err error) {
	if g == nil || vocab < 1 || vocab > graph.MaxAxis {
		return s, 0, fmt.Errorf("EvenShard: the group is %v and the vocabulary %d, want a group and 1 to %d tokens",
			g, vocab, graph.MaxAxis)
	}
	rows = (vocab + g.Size() - 1) / g.Size()
	first := min(g.Rank()*rows, vocab)
	return Shard{Group: g, Vocab: vocab, First: first, Tokens: min(rows, vocab-first)}, rows, nil
}

// WithShard says that an op's head is one shard of many. Every rank passes the
// same hidden states, targets and other options, with ids of the whole
// vocabulary, and gets the results and the gradient of the hidden states that one
// process would. The gradients of the weight and the bias are its own shard's.
//
// Ranks exchange a few numbers for each row, never the logits. Top-p would need
// them, so it is refused unless it follows [ops.WithTopK] or [ops.WithCandidates].
func WithShard(s Shard) ops.Option {
	return func(o *head.Options) {
		o.Given |= head.Sharded
		o.Shard = member{s}
	}
}

// member is a Shard as package head sees it.
type member struct{ shard Shard }

func (m member) Tokens() (here, total int, err error) {
	s := m.shard
	if s.Group == nil {
		return 0, 0, errors.New("the shard's Group is nil")
	}
	if s.Vocab < 1 || s.Vocab > graph.MaxAxis || s.First < 0 || s.Tokens < 0 || s.Tokens > s.Vocab-s.First {
		return 0, 0, fmt.Errorf("the shard has %d tokens from %d on, outside a vocabulary of %d",
			s.Tokens, s.First, s.Vocab)
	}
	return s.Tokens, s.Vocab, nil
}

func (m member) Heads(local kernel.Backend) kernel.Heads {
	return &sharded{Shard: m.shard, local: local}
}

func (m member) Agree(description string, digest uint32, err error) error {
	s := m.shard
	h := fnv.New32a()
	_, _ = h.Write([]byte(description)) // never fails
	own := []float64{float64(h.Sum32()), float64(digest), float64(s.First), float64(s.Tokens)}
	all, err := gather(s.Group, own, err)
	if err != nil {
		return err
	}
	var next float64
	for rank, got := range all {
		switch {
		case got[0] != all[0][0]:
			texts, err := gatherText(s.Group, description)
			if err != nil {
				return err
			}
			return fmt.Errorf("rank 0 runs %s, but rank %d runs %s", texts[0], rank, texts[rank])
		case got[1] != all[0][1]:
			return fmt.Errorf("ranks 0 and %d differ in an input for each row "+
				"(targets, mask, advantages, seeds and the like), or in its gradient", rank)
		case got[2] != next:
			return fmt.Errorf("the shard of rank %d starts at token %.0f, but those before it hold %.0f",
				rank, got[2], next)
		}
		next += got[3]
	}
	if int(next) != s.Vocab {
		return fmt.Errorf("the shards hold %.0f tokens of a vocabulary of %d", next, s.Vocab)
	}
	return nil
}

// sizes returns how many tokens each rank holds.
func (s Shard) sizes(err error) (sizes []int, largest int, _ error) {
	all, err := gather(s.Group, []float64{float64(s.Tokens)}, err)
	for _, got := range all {
		sizes = append(sizes, int(got[0]))
		largest = max(largest, int(got[0]))
	}
	return sizes, largest, err
}

// localID returns the row of this rank's weight for a token, or −1 for another rank's.
func (s Shard) localID(id int32) int32 {
	if int(id) < s.First || int(id) >= s.First+s.Tokens {
		return -1
	}
	return id - int32(s.First)
}
