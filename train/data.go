package train

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
)

// Example is one sequence of tokens that a model is taught to predict.
type Example struct {
	IDs []int

	// Mask is true for each token that is trained, and false for one that is only
	// context. Nil trains every token. The first token is always context.
	Mask []bool
}

// Data is what supervised training reads: a fixed number of items, in any order.
// An item is what a batch counts, such as a chat or a window of a corpus.
type Data interface {
	Len() int

	// Item returns the sequences of item i, none of which attends to another.
	// The caller does not change them.
	Item(i int) ([]Example, error)

	// Digest is equal for equal data, so that a resumed run can tell that it has changed.
	Digest() string
}

// Examples is [Data] in memory, with one sequence in each item.
type Examples []Example

// Len implements [Data].
func (e Examples) Len() int { return len(e) }

// Item implements [Data].
func (e Examples) Item(i int) ([]Example, error) { return e[i : i+1], nil }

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
