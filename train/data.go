package train

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/logitless/logitless/grpo"
	"github.com/logitless/logitless/nn"
)

// Example is one sequence of tokens that a model is taught to predict.
type Example struct {
	IDs []int

	// Mask is true for each token that is trained, and false for one that is only
	// context. Nil trains every token. The first token is always context.
	Mask []bool
}

// String shows what an example teaches, as the JSON {"ids": […], "mask": […]} with 1 for a trained token.
func (e Example) String() string {
	mask := make([]int, len(e.IDs))
	for i := 1; i < len(mask); i++ {
		if i >= len(e.Mask) || e.Mask[i] {
			mask[i] = 1
		}
	}
	line, _ := json.Marshal(map[string][]int{"ids": e.IDs, "mask": mask}) // numbers always encode
	return string(line)
}

func (e Example) check(model nn.Config) error {
	switch {
	case len(e.IDs) == 0 || len(e.IDs)-1 > model.Context:
		return fmt.Errorf("it has %d tokens, want 1 to %d for the context of %d", len(e.IDs), model.Context+1, model.Context)
	case e.Mask != nil && len(e.Mask) != len(e.IDs):
		return fmt.Errorf("its Mask has %d entries for %d tokens", len(e.Mask), len(e.IDs))
	}
	for i, id := range e.IDs {
		if id < 0 || id >= model.Vocab {
			return fmt.Errorf("id %d at position %d is outside the vocabulary of %d", id, i, model.Vocab)
		}
	}
	return nil
}

// sequence makes a prompt of the tokens before the first trained one, which equal neighbours then share.
func (e Example) sequence() grpo.Sequence {
	if e.Mask == nil {
		return grpo.Sequence{Prompt: e.IDs[:1], Completion: e.IDs[1:]}
	}
	first := 1 + max(slices.Index(e.Mask[1:], true), 0)
	return grpo.Sequence{Prompt: e.IDs[:first], Completion: e.IDs[first:], Mask: e.Mask[first:]}
}

// Data is what supervised training reads: a fixed number of items, in any order.
// An item is what a batch counts, such as a chat or a window of a corpus.
//
// It may also have a method EndTokens() []int, with the tokens that it teaches as the end
// of an answer. The model then records that it stops on them.
type Data interface {
	Len() int

	// Item returns the sequences of item i, none of which attends to another.
	// The caller does not change them.
	Item(i int) ([]Example, error)

	// Digest is equal for equal data, so that a resumed run can tell that it has changed.
	Digest() string
}

// Spread returns at most n items of d, evenly spaced, such as for an evaluation that must be quick.
func Spread(d Data, n int) Data { return spread{d, min(n, d.Len())} }

type spread struct {
	whole Data
	n     int
}

func (s spread) Len() int                      { return s.n }
func (s spread) Item(i int) ([]Example, error) { return s.whole.Item(i * s.whole.Len() / s.n) }
func (s spread) Digest() string                { return fmt.Sprint(s.n, " of ", s.whole.Digest()) }

// Examples is [Data] in memory, with one sequence in each item.
type Examples []Example

// Len implements [Data].
func (e Examples) Len() int { return len(e) }

// Item implements [Data].
func (e Examples) Item(i int) ([]Example, error) { return e[i : i+1], nil }

// Longest returns the most tokens in a sequence.
func (e Examples) Longest() (longest int) {
	for _, example := range e {
		longest = max(longest, len(example.IDs))
	}
	return longest
}

func (e Examples) check(model nn.Config) error {
	for i, example := range e {
		if err := example.check(model); err != nil {
			return fmt.Errorf("example %d: %w", i, err)
		}
	}
	return nil
}

// Digest implements [Data].
func (e Examples) Digest() string {
	hash := sha256.New()
	var data []byte
	for _, example := range e {
		data = binary.AppendVarint(data[:0], int64(len(example.IDs)))
		for i, id := range example.IDs {
			if i < len(example.Mask) && !example.Mask[i] {
				id = ^id
			}
			data = binary.AppendVarint(data, int64(id))
		}
		hash.Write(data)
	}
	return fmt.Sprintf("%.8x", hash.Sum(nil))
}
