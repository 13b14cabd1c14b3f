package graph_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/logitless/logitless/internal/test/testenv"
	"github.com/logitless/logitless/ops"
)

// term is a node, and the same thing in the plain evaluator.
type term struct {
	*gorgonia.Node
	plain []*number
}

// randomGraph grows a graph and its plain twin together. Its terms have few
// shapes, and most have 12 elements, so that they meet often.
type randomGraph struct {
	*testenv.Graph
	evaluator
	random        *rand.Rand
	inputs, terms []term
	softmaxed     map[*gorgonia.Node]bool // operands of a SoftMax or a LogSoftMax
}

func newRandomGraph(t *testing.T, seed int) *randomGraph {
	return &randomGraph{
		Graph:     testenv.Env{Dtype: gorgonia.Float64}.Graph(t),
		random:    rand.New(rand.NewPCG(uint64(seed), 0)),
		softmaxed: map[*gorgonia.Node]bool{},
	}
}

var shapes = []tensor.Shape{{4, 3}, {3, 4}, {6, 2}, {2, 2, 3}, {12}}

func choose[T any](r *rand.Rand, from ...T) T { return from[r.IntN(len(from))] }

func (g *randomGraph) input(shape ...int) term {
	data := testenv.Normal(g.random, size(shape), 0.7)
	name := fmt.Sprint("input ", len(g.inputs))
	x := term{plain: tabulate(len(data), func(i int) *number { return g.number(data[i], nil) })}
	if len(shape) == 0 {
		x.Node = g.Scalar(name, data[0])
	} else {
		x.Node = g.Floats(name, data, shape...)
	}
	g.inputs = append(g.inputs, x)
	return x
}

// term pairs a new node with its elements.
func (g *randomGraph) term(n *gorgonia.Node, element func(i int) *number) term {
	return term{n, tabulate(size(n.Shape()), element)}
}

// shaped returns a term of the given shape: an old one, reshaped if need be, or a new input.
func (g *randomGraph) shaped(shape ...int) term {
	fitting := slices.DeleteFunc(slices.Clone(g.terms), func(x term) bool { return len(x.plain) != size(shape) })
	if len(fitting) == 0 || g.random.IntN(5) == 0 {
		return g.input(shape...)
	}
	x := choose(g.random, fitting...)
	if slices.Equal(x.Shape(), shape) {
		return x
	}
	return g.reshape(x, shape)
}

func (g *randomGraph) reshape(x term, shape tensor.Shape) term {
	return term{g.Must(gorgonia.Reshape(x.Node, shape.Clone())), x.plain}
}

func (g *randomGraph) anyTerm() term { return g.shaped(choose(g.random, shapes...)...) }

func (g *randomGraph) matrix() (x term, rows, cols int) {
	shape := choose(g.random, shapes[:3]...)
	return g.shaped(shape...), shape[0], shape[1]
}

// grow adds one op.
func (g *randomGraph) grow() {
	op := choose(g.random, g.anyTerm, g.binary, g.binary, g.binary, g.unary, g.scale, g.transpose, g.product,
		g.centre, g.broadcast, g.rotate, g.selectRows, g.candidates, g.logProb,
		g.softmax, g.logSumExp, g.ofPositive, g.outerProduct, g.sumOfFour, g.byIndices)
	g.terms = append(g.terms, op())
}

func (g *randomGraph) binary() term {
	a := g.anyTerm()
	b := g.shaped(a.Shape()...)
	which := g.random.IntN(3)
	stock := []func(a, b *gorgonia.Node) (*gorgonia.Node, error){gorgonia.Add, gorgonia.Sub, gorgonia.HadamardProd}[which]
	plain := []func(a, b *number) *number{g.add, g.sub, g.mul}[which]
	return g.term(g.Must(stock(a.Node, b.Node)), func(i int) *number { return plain(a.plain[i], b.plain[i]) })
}

func (g *randomGraph) unary() term {
	x := g.anyTerm()
	if g.random.IntN(2) == 0 {
		return g.term(g.Must(gorgonia.Neg(x.Node)), func(i int) *number { return g.neg(x.plain[i]) })
	}
	return g.term(g.Must(gorgonia.Tanh(x.Node)), func(i int) *number { return g.tanh(x.plain[i]) })
}

// scale has a scalar on one side, so that the op overwrites the other.
func (g *randomGraph) scale() term {
	x, s := g.anyTerm(), g.input()
	if g.random.IntN(2) == 0 {
		return g.term(g.Must(gorgonia.Sub(s.Node, x.Node)), func(i int) *number { return g.sub(s.plain[0], x.plain[i]) })
	}
	return g.term(g.Must(gorgonia.Mul(x.Node, s.Node)), func(i int) *number { return g.mul(x.plain[i], s.plain[0]) })
}

func (g *randomGraph) transpose() term {
	x, rows, cols := g.matrix()
	return g.term(g.Must(gorgonia.Transpose(x.Node)), func(i int) *number { return x.plain[i%rows*cols+i/rows] })
}

func (g *randomGraph) product() term {
	x, _, k := g.matrix()
	return g.productOf(x, g.shaped(k, choose(g.random, k, 12/k)))
}

func (g *randomGraph) productOf(x, w term) term {
	k, n := w.Shape()[0], w.Shape()[1]
	return g.term(g.Must(gorgonia.Mul(x.Node, w.Node)), func(i int) *number {
		return g.sum(k, func(j int) *number { return g.mul(x.plain[i/n*k+j], w.plain[j*n+i%n]) })
	})
}

func (g *randomGraph) centre() term {
	x, _, _ := g.matrix()
	return g.centred(x)
}

// centred takes each row's mean from it, as a LayerNorm does.
func (g *randomGraph) centred(x term) term {
	cols := x.Shape()[1]
	mean := g.term(g.Must(gorgonia.Mean(x.Node, 1)), func(i int) *number {
		return g.mul(g.sum(cols, func(j int) *number { return x.plain[i*cols+j] }), g.number(1/float64(cols), nil))
	})
	g.terms = append(g.terms, mean)
	return g.term(g.Must(gorgonia.BroadcastSub(x.Node, mean.Node, nil, []byte{1})),
		func(i int) *number { return g.sub(x.plain[i], mean.plain[i/cols]) })
}

func (g *randomGraph) broadcast() term {
	x, _, cols := g.matrix()
	bias := g.shaped(cols)
	return g.term(g.Must(gorgonia.BroadcastAdd(x.Node, bias.Node, nil, []byte{0})),
		func(i int) *number { return g.add(x.plain[i], bias.plain[i%cols]) })
}

// rotate slices a matrix in two, and joins the parts the other way round.
func (g *randomGraph) rotate() term {
	x := g.shaped(6, 2)
	first, rest := g.Must(gorgonia.Slice(x.Node, gorgonia.S(0, 2))), g.Must(gorgonia.Slice(x.Node, gorgonia.S(2, 6)))
	return g.term(g.Must(gorgonia.Concat(0, rest, first)), func(i int) *number { return x.plain[(i+4)%12] })
}

func (g *randomGraph) ids(count, limit int) (*gorgonia.Node, []int) {
	ids := tabulate(count, func(int) int { return g.random.IntN(limit) })
	return g.Ints(fmt.Sprint("ids ", len(g.AllNodes())), ids), ids
}

func (g *randomGraph) selectRows() term {
	x, rows, cols := g.matrix()
	node, ids := g.ids(rows, rows)
	return g.term(g.Must(ops.SelectRows(x.Node, node)), func(i int) *number { return x.plain[ids[i/cols]*cols+i%cols] })
}

// head returns hidden states, a head of as many tokens as they have rows, and its logits.
func (g *randomGraph) head() (hidden term, head ops.Head, logit func(row, token int) *number) {
	hidden, rows, cols := g.matrix()
	w := g.shaped(rows, cols)
	if w.Node == hidden.Node {
		w = g.input(rows, cols)
	}
	return hidden, ops.Head{Weight: w.Node}, func(row, token int) *number { return g.dot(hidden, row, w, token) }
}

// dot multiplies row i of x by row j of w.
func (g *randomGraph) dot(x term, i int, w term, j int) *number {
	cols := w.Shape()[1]
	return g.sum(cols, func(k int) *number { return g.mul(x.plain[i*cols+k], w.plain[j*cols+k]) })
}

func (g *randomGraph) candidates() term {
	hidden, head, logit := g.head()
	rows, k := hidden.Shape()[0], hidden.Shape()[1]
	node, ids := g.ids(k, rows)
	return g.term(g.Must(ops.CandidateLogits(head, hidden.Node, node)), func(i int) *number {
		return logit(i/k, ids[i%k])
	})
}

func (g *randomGraph) logProb() term {
	hidden, head, logit := g.head()
	rows := hidden.Shape()[0]
	node, targets := g.ids(rows, rows)
	return g.term(g.Must(ops.LinearLogProb(head, hidden.Node, node)), func(i int) *number {
		return g.logSoftmax(tabulate(rows, func(v int) *number { return logit(i, v) }), targets[i])
	})
}

// cost is made of the last term and some of the others.
func (g *randomGraph) cost() term {
	others := slices.DeleteFunc(slices.Clone(g.terms), func(term) bool { return g.random.IntN(3) > 0 })
	return g.weightedSum(append(others, g.terms[len(g.terms)-1]))
}

// weightedSum adds up all elements of the terms, with random weights.
func (g *randomGraph) weightedSum(terms []term) term {
	cost := g.input()
	for _, x := range terms {
		w, before := g.input(x.Shape()...), cost
		dot := g.Must(gorgonia.Sum(g.Must(gorgonia.HadamardProd(x.Node, w.Node))))
		cost = g.term(g.Must(gorgonia.Add(cost.Node, dot)), func(int) *number {
			return g.add(before.plain[0], g.sum(len(x.plain), func(i int) *number { return g.mul(x.plain[i], w.plain[i]) }))
		})
	}
	return cost
}
