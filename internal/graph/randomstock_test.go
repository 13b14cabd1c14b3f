package graph_test

import (
	"slices"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"
)

// These grow a random graph by the stock ops that Gorgonia alone gets wrong.

// line returns the elements of x that differ from element i in one axis alone, and the place of i among them.
func line(x term, axis, i int) (elements []*number, place int) {
	length, stride := x.Shape()[axis], size(x.Shape()[axis+1:])
	place = i / stride % length
	return tabulate(length, func(k int) *number { return x.plain[i+(k-place)*stride] }), place
}

// softmax adds a LogSoftMax, a SoftMax, or a SoftMax and its Log.
func (g *randomGraph) softmax() term {
	x := g.anyTerm()
	if g.softmaxed[x.Node] { // a second would be refused
		x = g.input(x.Shape()...)
	}
	g.softmaxed[x.Node] = true
	axis := g.random.IntN(x.Dims())
	logs := tabulate(len(x.plain), func(i int) *number { return g.logSoftmax(line(x, axis, i)) })
	if g.random.IntN(3) == 0 {
		return term{g.Must(gorgonia.LogSoftMax(x.Node, axis)), logs}
	}
	p := g.term(g.Must(gorgonia.SoftMax(x.Node, axis)), func(i int) *number { return g.exp(logs[i]) })
	if g.random.IntN(2) == 0 {
		return p
	}
	g.terms = append(g.terms, p)
	return term{g.Must(gorgonia.Log(p.Node)), logs}
}

func (g *randomGraph) logSumExp() term {
	x := g.shaped(choose(g.random, append(shapes, tensor.Shape{1, 12}, tensor.Shape{12, 1})...)...)
	axis := g.random.IntN(x.Dims())
	return g.reduced(g.Must(gorgonia.LogSumExp(x.Node, axis)), x, axis, func(terms []*number) *number {
		return g.sub(terms[0], g.logSoftmax(terms, 0))
	})
}

// reduced pairs n with the result of reduce for each line of x along an axis.
func (g *randomGraph) reduced(n *gorgonia.Node, x term, axis int, reduce func([]*number) *number) term {
	length, stride := x.Shape()[axis], size(x.Shape()[axis+1:])
	return g.term(n, func(i int) *number {
		terms, _ := line(x, axis, i/stride*length*stride+i%stride)
		return reduce(terms)
	})
}

// ofPositive adds an InverseSqrt or a Log2.
func (g *randomGraph) ofPositive() term {
	x := g.anyTerm()
	positive := g.Must(gorgonia.Exp(g.Must(gorgonia.Tanh(x.Node))))
	plain := func(i int) *number { return g.exp(g.tanh(x.plain[i])) }
	if g.random.IntN(2) == 0 {
		return g.term(g.Must(gorgonia.Log2(positive)), func(i int) *number { return g.log2(plain(i)) })
	}
	return g.term(g.Must(gorgonia.InverseSqrt(positive)), func(i int) *number { return g.inverseSqrt(plain(i)) })
}

func (g *randomGraph) outerProduct() term {
	a, b := g.shaped(4), g.shaped(choose(g.random, 3, 4))
	cols := len(b.plain)
	return g.term(g.Must(gorgonia.OuterProd(a.Node, b.Node)), func(i int) *number {
		return g.mul(a.plain[i/cols], b.plain[i%cols])
	})
}

func (g *randomGraph) sumOfFour() term {
	x := g.shaped(choose(g.random, tensor.Shape{1, 2, 3, 2}, tensor.Shape{2, 2, 3, 3})...)
	axis := g.random.IntN(4)
	return g.reduced(g.Must(gorgonia.Sum(x.Node, axis)), x, axis, func(terms []*number) *number {
		return g.sum(len(terms), func(k int) *number { return terms[k] })
	})
}

func (g *randomGraph) byIndices() term {
	x := g.anyTerm()
	axis := g.random.IntN(x.Dims())
	node, ids := g.ids(x.Shape()[axis], x.Shape()[axis])
	return g.term(g.Must(gorgonia.ByIndices(x.Node, node, axis)), func(i int) *number {
		elements, place := line(x, axis, i)
		return elements[ids[place]]
	})
}

// columns slices a matrix.
func (g *randomGraph) columns(x term, first, width int) term {
	var plain []*number
	for row := range slices.Chunk(x.plain, x.Shape()[1]) {
		plain = append(plain, row[first:first+width]...)
	}
	return term{g.Must(gorgonia.Slice(x.Node, nil, gorgonia.S(first, first+width))), plain}
}
