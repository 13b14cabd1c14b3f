package nn

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/logitless/logitless/internal/graph"
	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/internal/params"
)

// Grown returns a copy of m for a vocabulary of so many tokens, as after tokens have been added
// to its tokenizer. If m has room for them, it returns m itself. Each new row of the embedding
// and of the head is the mean of the old ones, so the new tokens start out unremarkable.
//
// m must have no adapter. An architecture of your own must have the field Vocab.
func (m *Model) Grown(vocab int) (*Model, error) {
	grown, err := m.grown(vocab)
	if err != nil {
		return nil, graph.Fail("Model.Grown", err)
	}
	return grown, nil
}

func (m *Model) grown(vocab int) (*Model, error) {
	if err := m.checkMutable(); err != nil || vocab <= m.cfg.Vocab {
		return m, err
	}
	if m.adapter != nil {
		return nil, errors.New("the model has an adapter: merge it first, or add it afterwards")
	}
	a, err := withVocab(m.architecture, vocab)
	if err != nil {
		return nil, err
	}
	grown, err := trace(a, m.Device())
	if err != nil {
		return nil, err
	}
	if grown.cfg.Vocab != vocab || !slices.EqualFunc(m.program.Tensors, grown.program.Tensors, growsInto) {
		return nil, fmt.Errorf("with a Vocab of %d, the architecture does not just give some tensors more rows", vocab)
	}
	added := slices.DeleteFunc(m.tensors(), func(t *params.Tensor) bool { return !m.isAdded(t) })
	trains := func(t *params.Tensor) bool { return m.trains(m.store.Find(t.Name)) }
	if err := grown.allocate(trains, added, nil, nil); err != nil {
		return nil, err
	}
	for _, t := range grown.tensors() {
		if err := grown.copyGrown(t, m); err != nil {
			return nil, err
		}
	}
	maps.Copy(grown.Metadata, m.Metadata)
	grown.addEndTokens(m.cfg.EndTokens)
	grown.origin = m.origin
	grown.recompute = m.recompute
	return grown, nil
}

func growsInto(old, t *params.Tensor) bool {
	return old.Name == t.Name && old.Shape[0] <= t.Shape[0] && slices.Equal(old.Shape[1:], t.Shape[1:])
}

// copyGrown sets t to the tensor of that name in another model, followed by its mean row.
func (m *Model) copyGrown(t *params.Tensor, from *Model) error {
	old := from.store.Find(t.Name)
	values := make([]float32, t.Size())
	if err := from.store.Backend.Copy(kernel.Host(values[:old.Size()]), from.store.Value(old)); err != nil {
		return err
	}
	if t.Size() > old.Size() {
		mean := meanRow(values[:old.Size()], old.Size()/old.Shape[0])
		for row := range slices.Chunk(values[old.Size():], len(mean)) {
			copy(row, mean)
		}
	}
	return m.store.Write(t, kernel.Host(values))
}

// meanRow rounds to bfloat16, so that a model in that type needs no float32 copy for its sake.
func meanRow(values []float32, width int) (mean []float32) {
	sums := make([]float64, width)
	for row := range slices.Chunk(values, width) {
		for i, x := range row {
			sums[i] += float64(x)
		}
	}
	for _, sum := range sums {
		mean = append(mean, kernel.ToBF16(float32(sum/float64(len(values)/width))).Float32())
	}
	return mean
}
