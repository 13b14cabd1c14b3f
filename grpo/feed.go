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

// Layout describes the nodes that [NewFeed] makes. They are padded, [B,T], unless Rows is set.
type Layout struct {
	Sequences int          // B
	Positions int          // T: the longest prompt and completion together, less 1
	Dtype     tensor.Dtype // of the float nodes; the zero value is Float32
	Pad       int          // an id that the model takes, for the inputs past a sequence's end

	// Which of the Batch's optional nodes to make.
	OldLogProbs, RefLogProbs, Weights, PromptTokens, Normalizer bool

	// Candidates, if not 0, is the most that a Sequence lists. See Feed.Candidates.
	Candidates int

	// Rows, given in place of Sequences and Positions, makes the nodes packed: [N]
	// with N = Rows. Sequences then lie end to end, and neighbours with equal
	// prompts share one copy. See [CountRows] and [Pack].
	Rows int
}

func (l Layout) packed() bool { return l.Rows != 0 }

func (l Layout) shape() tensor.Shape {
	if l.packed() {
		return tensor.Shape{l.Rows}
	}
	return tensor.Shape{l.Sequences, l.Positions}
}

func (l Layout) check() error {
	switch err := graph.CheckShape("the layout", l.shape()); {
	case err != nil:
		return err
	case l.packed() && (l.Sequences != 0 || l.Positions != 0):
		return fmt.Errorf("the layout is packed into %d Rows, so it cannot have %d Sequences and %d Positions",
			l.Rows, l.Sequences, l.Positions)
	case l.shape().TotalSize() > graph.MaxBatch:
		return fmt.Errorf("the layout has shape %v, beyond the limit of %d positions in all", l.shape(), graph.MaxBatch)
	case l.Candidates < 0 || l.Candidates > graph.MaxBatch/l.shape().TotalSize():
		return fmt.Errorf("Layout.Candidates is %d, want 0 to %d", l.Candidates, graph.MaxBatch/l.shape().TotalSize())
	case !graph.IsFloat(l.Dtype):
		return fmt.Errorf("Layout.Dtype is %v, want one of %v", l.Dtype, graph.Floats)
	}
	return nil
}

// Feed is a Batch that is filled from ragged sequences.
type Feed struct {
	Batch
	Inputs *ops.Node // ids for the model, one position behind Targets

	// Segments, in a packed layout, is the table that nn.Model.HiddenPacked takes
	// beside Inputs. Each of its rows is the length of a run of Inputs, and the index
	// of the earlier run that is its prompt, or −1. Unused rows have the length 0.
	Segments *ops.Node

	// Candidates, if the Layout has any, is each position's list, for [ops.WithCandidates].
	Candidates *ops.Node

	layout                Layout
	values                map[*ops.Node]tensor.Tensor // which share the memory below
	inputs, targets       []int
	sequenceIDs, segments []int
	candidates            []int
	mask                  []bool
	columns               []column
	spans                 [][2]int // of each completion, in the flattened batch
}

// column is a float node and the field of a Sequence that fills it.
type column struct {
	name string
	of   func(Sequence) []float64
	data kernel.Buffer
}

// NewFeed adds the inputs of a loss to g, each under a name of its own. Until
// [Feed.Set] is called, every position is masked.
func NewFeed(g *gorgonia.ExprGraph, layout Layout) (*Feed, error) {
	if g == nil {
		return nil, errors.New("NewFeed: the graph is nil")
	}
	layout.Dtype = cmp.Or(layout.Dtype, gorgonia.Float32)
	if err := layout.check(); err != nil {
		return nil, graph.Fail("NewFeed", err)
	}
	shape := layout.shape()
	size := shape.TotalSize()
	prefix := fmt.Sprintf("batch%d.", len(g.AllNodes()))
	f := &Feed{
		layout: layout, values: map[*ops.Node]tensor.Tensor{},
		inputs: make([]int, size), targets: make([]int, size), mask: make([]bool, size),
	}
	input := func(name string, value tensor.Tensor) *ops.Node {
		n := gorgonia.NodeFromAny(g, value, gorgonia.WithName(prefix+name))
		f.values[n] = value
		return n
	}
	ints := func(name string, data []int, shape ...int) *ops.Node {
		return input(name, tensor.New(tensor.WithShape(shape...), tensor.WithBacking(data)))
	}
	floats := func(wanted bool, name string, of func(Sequence) []float64) *ops.Node {
		if !wanted {
			return nil
		}
		data := kernel.NewHost(graph.FullTypeOf(layout.Dtype), size)
		f.columns = append(f.columns, column{name, of, data})
		return input(name, graph.Wrap(device.Handle{}.Backend(), data, shape))
	}
	f.Inputs = ints("Inputs", f.inputs, shape...)
	f.Targets = ints("Targets", f.targets, shape...)
	f.Mask = input("Mask", tensor.New(tensor.WithShape(shape...), tensor.WithBacking(f.mask)))
	f.Advantages = floats(true, "Advantages", Sequence.advantages)
	f.OldLogProbs = floats(layout.OldLogProbs, "OldLogProbs", func(s Sequence) []float64 { return s.OldLogProbs })
	f.RefLogProbs = floats(layout.RefLogProbs, "RefLogProbs", func(s Sequence) []float64 { return s.RefLogProbs })
	f.Weights = floats(layout.Weights, "Weights", func(s Sequence) []float64 { return s.Weights })
	f.PromptTokens = floats(layout.PromptTokens, "PromptTokens", Sequence.promptTokens)
	if layout.Candidates > 0 {
		f.candidates = make([]int, size*layout.Candidates)
		f.Candidates = ints("Candidates", f.candidates, append(shape.Clone(), layout.Candidates)...)
	}
	if layout.packed() {
		// A segment has at least one row, so the table cannot overflow.
		f.sequenceIDs = make([]int, size)
		f.segments = make([]int, 2*size)
		f.SequenceIDs = ints("SequenceIDs", f.sequenceIDs, size)
		f.Segments = ints("Segments", f.segments, size, 2)
	}
	if layout.Normalizer {
		// It starts at 0, which a loss refuses, so that forgetting SetNormalizer is an error.
		name := gorgonia.WithName(prefix + "Normalizer")
		f.Normalizer = gorgonia.NewScalar(g, gorgonia.Float64, name, gorgonia.WithValue(0.0))
	}
	return f, f.Set(nil)
}

// SetNormalizer sets the divisor of the whole step; see [Config.Normalizer].
func (f *Feed) SetNormalizer(z float64) error {
	if f.Normalizer == nil {
		return errors.New("Feed.SetNormalizer: the Layout has no Normalizer")
	}
	return gorgonia.Let(f.Normalizer, z)
}

// Completions copies out of a node of the batch's shape the entries of each completion
// that was last Set. It turns a no-grad pass into Sequence.OldLogProbs or RefLogProbs.
func (f *Feed) Completions(n *ops.Node) ([][]float64, error) {
	const name = "Feed.Completions"
	if err := graph.CheckNode("the node", n, graph.Floats, f.layout.shape()); err != nil {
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
