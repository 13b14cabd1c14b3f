package cpu

import "github.com/logitless/logitless/internal/kernel"

// convolutionRows is the size of a slice: no fewer than a state has, so that only the first reads it.
const convolutionRows = 8

// convolution is a kernel.ConvolutionJob. A lag counts rows back from the current one.
type convolution struct {
	pieces      []kernel.Piece
	slices      []kernel.Slice
	x           operand[float32]
	states      matrix[float32] // each holds the latest row first
	weights     []float32       // [lag, width]
	width, taps int
}

func newConvolution(job *kernel.ConvolutionJob, scratch *arena[float32]) *convolution {
	c := &convolution{
		pieces: job.Pieces(make([]kernel.Piece, job.Len())), x: operandOf(job.X), states: view(job.States),
		weights: scratch.packed.take(job.Weight.Len), width: job.X.Cols, taps: job.Taps(),
	}
	c.slices = kernel.Slices(c.pieces, convolutionRows)
	stored := floats(job.Weight)
	c.eachWeight(func(byLag, byColumn int) { c.weights[byLag] = stored[byColumn] })
	return c
}

// eachWeight gives the index of every weight here, and in the job.
func (c *convolution) eachWeight(do func(byLag, byColumn int)) {
	for lag := range c.taps {
		for column := range c.width {
			do(lag*c.width+column, (column+1)*c.taps-1-lag)
		}
	}
}

func (c *convolution) state(p kernel.Piece, lag int) []float32 {
	return row(c.states.row(int(p.Before), (c.taps-1)*c.width), lag-1, c.width)
}

// input returns row t of a piece. A negative t is one of the rows before it.
func (c *convolution) input(w *worker[float32], p kernel.Piece, t int) []float32 {
	switch {
	case t >= 0:
		return w.readRow(&w.staged[0], &c.x, int(p.First)+t, c.width)
	case t < -int(p.Position):
		return w.staged[0].zeros(c.width)
	case c.states.data != nil:
		return c.state(p, -t)
	}
	return w.readRow(&w.staged[0], &c.x, int(p.Before)+t, c.width)
}

// addProduct adds a·b to sum, element by element.
func (w *worker[F]) addProduct(sum, a, b []F) {
	product := w.spare.take(len(sum))
	w.Multiply(product, a, b, 1)
	w.Add(sum, sum, product)
}

// Convolution implements kernel.Layers.
func (b *Backend) Convolution(job kernel.ConvolutionJob) error {
	return guarded("Convolution", func() {
		scratch := b.single.borrow()
		defer b.single.giveBack(scratch)
		c := newConvolution(&job, scratch)
		y := operandOf(job.Y)
		threads := threadsFor(cost(job.X.Rows, job.Weight.Len, elementCost))
		b.single.each(len(c.slices), threads, func(w *worker[float32], i int) { c.forward(w, &y, c.slices[i]) })
	})
}

func (c *convolution) forward(w *worker[float32], y *operand[float32], s kernel.Slice) {
	p := c.pieces[s.Piece]
	for t := int(s.Start); t < int(s.End); t++ {
		sum := rowRoom(&w.staged[1], y, int(p.First)+t, c.width)
		clear(sum)
		for lag := range c.taps {
			w.addProduct(sum, row(c.weights, lag, c.width), c.input(w, p, t-lag))
		}
		w.writeRow(y, int(p.First)+t, sum)
	}
	if c.states.data == nil || s.Start > 0 || p.Before == kernel.SpareRow {
		return
	}
	// The oldest comes first, since it may be a newer row of the state itself.
	for lag := c.taps - 1; lag > 0; lag-- {
		copy(c.state(p, lag), c.input(w, p, int(p.Len)-lag))
	}
}

// ConvolutionGrad implements kernel.Layers.
func (b *Backend) ConvolutionGrad(job kernel.ConvolutionGradJob) error {
	return guarded("ConvolutionGrad", func() {
		scratch := b.single.borrow()
		defer b.single.giveBack(scratch)
		c := convolutionGrad{newConvolution(&job.ConvolutionJob, scratch), operandOf(job.DX), operandOf(job.DY)}
		sums := scratch.factors.zeros(job.Weight.Len)
		costEach := 2 * convolutionRows * elementCost
		b.single.sumOver(sums, len(c.slices), len(sums), costEach, func(w *worker[float32], partial []float32, i int) {
			c.backward(w, partial, c.slices[i])
		})
		if dWeight := floats(job.DWeight); dWeight != nil {
			c.eachWeight(func(byLag, byColumn int) { dWeight[byColumn] += sums[byLag] })
		}
	})
}

type convolutionGrad struct {
	*convolution
	dx, dy operand[float32]
}

func (c *convolutionGrad) backward(w *worker[float32], dWeights []float32, s kernel.Slice) {
	p := c.pieces[s.Piece]
	for t := int(s.Start); t < int(s.End); t++ {
		x := c.input(w, p, t)
		dx := rowRoom(&w.staged[1], &c.dx, int(p.First)+t, c.width)
		clear(dx)
		for lag := range c.taps {
			dy := c.outputGrad(w, p, t+lag)
			w.addProduct(dx, row(c.weights, lag, c.width), dy)
			w.addProduct(row(dWeights, lag, c.width), x, dy)
		}
		w.writeRow(&c.dx, int(p.First)+t, dx)
	}
}

// outputGrad returns that of row t of a piece. Beyond its end, that is the sum over its continuations.
func (c *convolutionGrad) outputGrad(w *worker[float32], p kernel.Piece, t int) []float32 {
	beyond := t - int(p.Len)
	if beyond < 0 {
		return w.readRow(&w.staged[2], &c.dy, int(p.First)+t, c.width)
	}
	sum := w.block.zeros(c.width)
	for later := range continuations(c.pieces, p) {
		if beyond < int(later.Len) {
			w.Add(sum, sum, w.readRow(&w.staged[2], &c.dy, int(later.First)+beyond, c.width))
		}
	}
	return sum
}
