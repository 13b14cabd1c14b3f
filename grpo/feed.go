package grpo

import (
	"cmp"
	"errors"
	"fmt"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/logitless/logitless/internal/device"
	"github.com/logitless/logitless/internal/graph"
	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/ops"
)

// Sequence is one prompt with one sampled completion.
type Sequence struct {
	Prompt     []int // not empty
	Completion []int // through its stop token, if it has one
	Advantage  float64

	// These have one entry for each token of the completion. Those that the
	// Layout lacks are not read.
	Advantages  []float64 // optional, in place of Advantage
	OldLogProbs []float64
	RefLogProbs []float64
	Weights     []float64
}

// CountTokens returns the number of completion tokens, for [Config.Normalizer].
func CountTokens(sequences []Sequence) (tokens int) {
	for _, s := range sequences {
		tokens += len(s.Completion)
	}
	return tokens
}

// Layout describes the nodes that [NewFeed] makes.
type Layout struct {
	Sequences int          // B
	Positions int          // T: the longest prompt and completion together, less 1
	Dtype     tensor.Dtype // of the float nodes; the zero value is Float32
	Pad       int          // an id that the model takes, for the inputs past a sequence's end

	// Which of the Batch's optional nodes to make.
	OldLogProbs, RefLogProbs, Weights, Normalizer bool
}

// Feed is a Batch that is filled from ragged sequences.
type Feed struct {
	Batch
	Inputs *ops.Node // [B,T] ids for the model, one position behind Targets

	layout          Layout
	values          map[*ops.Node]tensor.Tensor // which share the memory below
	inputs, targets []int
	mask            []bool
	columns         []column
	spans           [][2]int // of each completion, in the flattened batch
}

// column is a float node [B,T] and the field of a Sequence that fills it.
type column struct {
	name string
	of   func(Sequence) []float64
	data kernel.Buffer
}

// NewFeed adds the inputs of a loss to g, each under a name of its own. Until
// [Feed.Set] is called, every position is masked.
func NewFeed(g *gorgonia.ExprGraph, layout Layout) (*Feed, error) {
	layout.Dtype = cmp.Or(layout.Dtype, gorgonia.Float32)
	shape := tensor.Shape{layout.Sequences, layout.Positions}
	switch err := graph.CheckShape("the layout", shape); {
	case g == nil:
		return nil, errors.New("NewFeed: the graph is nil")
	case err != nil:
		return nil, graph.Fail("NewFeed", err)
	case shape.TotalSize() > graph.MaxBatch:
		return nil, fmt.Errorf("NewFeed: the layout has shape %v, beyond the limit of %d positions in all", shape, graph.MaxBatch)
	case !graph.IsFloat(layout.Dtype):
		return nil, fmt.Errorf("NewFeed: Layout.Dtype is %v, want one of %v", layout.Dtype, graph.Floats)
	}
	size, prefix := shape.TotalSize(), fmt.Sprintf("batch%d.", len(g.AllNodes()))
	f := &Feed{layout: layout, values: map[*ops.Node]tensor.Tensor{}, inputs: make([]int, size), targets: make([]int, size), mask: make([]bool, size)}
	input := func(name string, value tensor.Tensor) *ops.Node {
		n := gorgonia.NodeFromAny(g, value, gorgonia.WithName(prefix+name))
		f.values[n] = value
		return n
	}
	f.Inputs = input("Inputs", tensor.New(tensor.WithShape(shape...), tensor.WithBacking(f.inputs)))
	f.Targets = input("Targets", tensor.New(tensor.WithShape(shape...), tensor.WithBacking(f.targets)))
	f.Mask = input("Mask", tensor.New(tensor.WithShape(shape...), tensor.WithBacking(f.mask)))
	floats := func(wanted bool, name string, of func(Sequence) []float64) *ops.Node {
		if !wanted {
			return nil
		}
		data := kernel.NewHost(graph.WideOf(layout.Dtype), size)
		f.columns = append(f.columns, column{name, of, data})
		return input(name, graph.Wrap(device.Handle{}.Backend(), data, shape))
	}
	f.Advantages = floats(true, "Advantages", Sequence.advantages)
	f.OldLogProbs = floats(layout.OldLogProbs, "OldLogProbs", func(s Sequence) []float64 { return s.OldLogProbs })
	f.RefLogProbs = floats(layout.RefLogProbs, "RefLogProbs", func(s Sequence) []float64 { return s.RefLogProbs })
	f.Weights = floats(layout.Weights, "Weights", func(s Sequence) []float64 { return s.Weights })
	if layout.Normalizer {
		// It starts at 0, which a loss refuses, so that forgetting SetNormalizer is an error.
		f.Normalizer = gorgonia.NewScalar(g, gorgonia.Float64, gorgonia.WithName(prefix+"Normalizer"), gorgonia.WithValue(0.0))
	}
	return f, f.Set(nil)
}

func (s Sequence) advantages() []float64 {
	if s.Advantages != nil {
		return s.Advantages
	}
	advantages := make([]float64, len(s.Completion))
	for t := range advantages {
		advantages[t] = s.Advantage
	}
	return advantages
}

// Set pads, shifts and masks sequences into the nodes. On an error it changes nothing.
//
// There may be fewer than B. The empty rows that are left still count in the B of
// SequenceMean and FixedLength, unless the batch has a Normalizer.
func (f *Feed) Set(sequences []Sequence) error {
	if len(sequences) > f.layout.Sequences {
		return fmt.Errorf("Feed.Set: %d sequences, but the batch has room for %d", len(sequences), f.layout.Sequences)
	}
	for i, s := range sequences {
		if err := f.checkSequence(s); err != nil {
			return fmt.Errorf("Feed.Set: sequence %d: %w", i, err)
		}
	}
	for n, value := range f.values { // in case the caller has bound another
		if err := gorgonia.Let(n, value); err != nil {
			return graph.Fail("Feed.Set", err)
		}
	}
	for at := range f.inputs {
		f.inputs[at], f.targets[at], f.mask[at] = f.layout.Pad, f.layout.Pad, false
	}
	for _, c := range f.columns {
		clear(c.data.Bytes())
	}
	f.spans = f.spans[:0]
	for i, s := range sequences {
		row := i * f.layout.Positions
		first := row + len(s.Prompt) - 1
		end := first + len(s.Completion)
		copy(f.inputs[row:end], s.Prompt)
		copy(f.inputs[min(first+1, end):end], s.Completion)
		copy(f.targets[row:], s.Prompt[1:])
		copy(f.targets[first:], s.Completion)
		for at := first; at < end; at++ {
			f.mask[at] = true
		}
		for _, c := range f.columns {
			for t, x := range c.of(s) {
				c.data.Set(first+t, x)
			}
		}
		f.spans = append(f.spans, [2]int{first, end})
	}
	return nil
}

func (f *Feed) checkSequence(s Sequence) error {
	if len(s.Prompt) == 0 {
		return errors.New("the prompt is empty, so nothing predicts the first token")
	}
	if len(s.Prompt)+len(s.Completion)-1 > f.layout.Positions {
		return fmt.Errorf("a prompt of %d tokens and a completion of %d need more than the batch's %d positions", len(s.Prompt), len(s.Completion), f.layout.Positions)
	}
	for _, c := range f.columns {
		if n := len(c.of(s)); n != len(s.Completion) {
			return fmt.Errorf("%s has %d entries for a completion of %d tokens", c.name, n, len(s.Completion))
		}
	}
	return nil
}

// SetNormalizer sets the divisor of the whole step; see [Config.Normalizer].
func (f *Feed) SetNormalizer(z float64) error {
	if f.Normalizer == nil {
		return errors.New("Feed.SetNormalizer: the Layout has no Normalizer")
	}
	return gorgonia.Let(f.Normalizer, z)
}

// Completions copies out of a node [B,T] the entries of each completion that was
// last Set. It turns a no-grad pass into Sequence.OldLogProbs or RefLogProbs.
func (f *Feed) Completions(n *ops.Node) ([][]float64, error) {
	const name = "Feed.Completions"
	if err := graph.CheckNode("the node", n, graph.Floats, tensor.Shape{f.layout.Sequences, f.layout.Positions}); err != nil {
		return nil, graph.Fail(name, err)
	}
	values, err := graph.Values[float64](n)
	if err != nil {
		return nil, graph.Fail(name, err)
	}
	completions := make([][]float64, len(f.spans))
	for i, span := range f.spans {
		completions[i] = values[span[0]:span[1]:span[1]]
	}
	return completions, nil
}
