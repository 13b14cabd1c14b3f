package conformance

import (
	"fmt"
	"slices"

	"github.com/logitless/logitless/internal/kernel"
)

// convolution is the operands of a ConvolutionJob.
type convolution struct {
	recurrence
	xType, yType kernel.DType
	x, weight    []float64
}

// Its prompts and completions are shorter than the taps, and longer than any slice of rows.
func (tr *trial) newConvolution(width, taps int, more ...family) *convolution {
	all := newFamilies(append(more, prompt(1, 1, 4, 2), prompt(2), prompt(35, 18, 1, 2), prompt(2, 3))...)
	c := &convolution{
		xType: tr.eitherType(), yType: tr.eitherType(), x: tr.normal(all.rows*width, 1), weight: tr.normal(width*taps, 1),
	}
	c.recurrence = recurrence{all, width, (taps - 1) * width, func(r *rig, rows []int, s kernel.Sequences) []float64 {
		job := c.job(r, rows, s)
		job.Y = r.outMatrix("Y", c.yType, len(rows), width)
		r.must(r.Convolution(job))
		return r.readMatrix(job.Y)
	}}
	return c
}

func (c *convolution) job(r *rig, rows []int, s kernel.Sequences) kernel.ConvolutionJob {
	return kernel.ConvolutionJob{
		Sequences: s, Weight: r.in("Weight", r.tr.fullType, c.weight),
		X: r.inMatrix("X", c.xType, rowsOf(c.x, c.outCols, rows), c.outCols),
	}
}

func (c *convolution) check(tr *trial) {
	p := pick(tr.rng, c.packed(), c.interleaved())
	dy := tr.normal(len(c.x), 1)
	dWeight := pick(tr.rng, nil, tr.normal(len(c.weight), 1), tr.normal(len(c.weight), 1))
	got := tr.both(func(r *rig) tensors {
		job := kernel.ConvolutionGradJob{
			ConvolutionJob: c.job(r, p.rows, kernel.Sequences{Segments: p.segments}),
			DX:             r.outMatrix("DX", c.xType, c.rows, c.outCols), DY: r.inMatrix("DY", c.yType, dy, c.outCols),
			DWeight: r.inOut("DWeight", tr.fullType, dWeight),
		}
		r.must(r.ConvolutionGrad(job))
		_, generated := c.generate(r, func() int { return 2 })
		return tensors{"Y": c.pack(r, p), "generated": generated, "DX": r.readMatrix(job.DX), "DWeight": r.read(job.DWeight)}
	})
	got.expectType("Y", c.outCols, c.yType)
	got.expectType("generated", c.outCols, c.yType)
	got.expectType("DX", c.outCols, c.xType)
	got.expectType("DWeight", len(c.weight)/c.outCols, tr.fullType)
}

func testConvolution(s suite) {
	check := func(name string, width, taps int, more ...family) {
		s.run(fmt.Sprintf("%sH%d_taps%d", name, width, taps), func(tr *trial) {
			tr.anyLayout()
			tr.newConvolution(width, taps, more...).check(tr)
		})
	}
	for i, width := range edgesTo(129) {
		check("", width, 2+i%3)
	}
	check("wide_", 1100, 4)
	check("many_slices_", 8, 4, prompt(2100), prompt(3, slices.Repeat([]int{2}, 150)...))
}

func testConvolutionInvariance(s suite) {
	for taps, width := range map[int]int{2: 5, 3: 64, 4: 37} {
		s.eachAlignment(fmt.Sprint("taps", taps), func(tr *trial) { tr.newConvolution(width, taps).checkInvariance(tr) })
	}
}
