package conformance

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/logitless/logitless/internal/kernel"
)

var headDims = []int{2, 8, 16, 32, 48, 64, 128}

// attentionShapes has each head size, and each way of grouping heads.
func attentionShapes() []attentionShape {
	if testing.Short() {
		return []attentionShape{{3, 1, 2}, {4, 2, 16}, {1, 1, 64}}
	}
	shapes := []attentionShape{{1, 1, kernel.MaxHeadDim}, {3, 3, 6}, {9, 3, 16}, {7, 1, 64}, {20, 1, 8}, {2, 2, 80}}
	for _, d := range headDims {
		shapes = append(shapes, attentionShape{4, 2, d})
	}
	return shapes
}

// anySequences is newSequences in any layout, and mostly with a rotation.
func (tr *trial) anySequences(shape attentionShape, families ...family) *sequences {
	tr.anyLayout()
	s := tr.newSequences(shape, tr.rng.IntN(4) > 0, families...)
	s.fused = tr.rng.IntN(2) == 0
	tr.describe("Angles: %t, one matrix: %t", s.angles != nil, s.fused)
	return s
}

// latePeak has one key far ahead of the rest, late in the sequence. That makes a
// running softmax rescale, and overflows one that subtracts no maximum.
func (tr *trial) latePeak() *sequences {
	s := tr.newSequences(attentionShape{1, 1, 32}, false, prompt(40, 30))
	for t := range 70 {
		row(s.q, t, 32)[15] = 8
	}
	row(s.k, 66, 32)[15] = 80
	return s
}

// eachWindow runs a test on sequences whose windows are on both sides of a page and of a tile. They have
// prompts that are shorter and longer than the window, and a scale of their own.
func (s suite) eachWindow(test func(*trial, *sequences)) {
	run := func(window int, shape attentionShape, families ...family) {
		s.eachAlignment(fmt.Sprint(shape, "_window", window), func(tr *trial) {
			all := tr.newSequences(shape, true, families...)
			all.window = window
			all.scale = 0.7 / math.Sqrt(float64(shape.headDim))
			test(tr, all)
		})
	}
	run(1, attentionShape{2, 1, 8}, prompt(18, 3, 2))
	run(7, attentionShape{2, 2, 16}, prompt(3, 9), prompt(37, 14, 2))
	run(17, attentionShape{2, 1, 64}, prompt(50, 20, 1), prompt(16, 3))
	if testing.Short() {
		return
	}
	run(16, attentionShape{1, 1, 128}, prompt(140, 9))
	run(64, attentionShape{1, 1, kernel.MaxHeadDim}, prompt(130, 5))
	run(129, attentionShape{3, 1, 32}, prompt(300, 12, 3))
	run(40, attentionShape{1, 1, 8}, prompt(1040, 12))
	run(1<<30, attentionShape{2, 1, 16}, prompt(21, 4))
}

func testAttention(s suite) {
	run := func(name string, shape attentionShape, families ...family) {
		s.run(fmt.Sprint(shape, "_", name), func(tr *trial) {
			all := tr.anySequences(shape, families...)
			all.checkAttention(tr, pick(tr.rng, all.packed(), all.interleaved()))
		})
	}
	for _, shape := range attentionShapes() {
		run("one_row", shape, prompt(1))
		run("apart", shape, prompt(19), prompt(1), prompt(34))
		run("prefixes", shape, prompt(1, 1, 5), prompt(3), prompt(21, 13, 1, 18))
	}
	for i, t := range edgesTo(65) {
		shape := attentionShape{2, 1 + i%2, headDims[i%len(headDims)]}
		run(fmt.Sprint("T", t), shape, prompt(t), prompt(t))
		run(fmt.Sprint("prefix", t), shape, prompt(t, 66-t, 3))
	}
	s.eachWindow(func(tr *trial, all *sequences) { all.checkAttention(tr, all.interleaved()) })
	s.run("late_peak", func(tr *trial) {
		all := tr.latePeak()
		all.checkAttention(tr, all.packed())
	})
	run("many_completions", attentionShape{2, 1, 16}, prompt(45, slices.Repeat([]int{2, 1}, 20)...), prompt(2, 3))
	if testing.Short() {
		return
	}
	run("T127", attentionShape{2, 1, 32}, prompt(127), prompt(128))
	run("T129", attentionShape{1, 1, 128}, prompt(129))
	run("T257", attentionShape{2, 1, 8}, prompt(255), prompt(256), prompt(257))
	run("long_prefix", attentionShape{2, 1, 64}, prompt(131, 70, 129))
	run("T530", attentionShape{1, 1, 16}, prompt(500, 30))
	run("one_long_prompt", attentionShape{3, 1, 64}, prompt(420, 9, 2))
}

func (s *sequences) attend(r *rig, p packing) kernel.AttentionJob {
	job := kernel.AttentionJob{
		AttentionInput: s.input(r, p.rows, r.in("Angles", r.tr.fullType, s.angles)), Segments: p.segments,
		Out:   r.outMatrix("Out", r.tr.operandType, len(p.rows), s.qCols),
		Saved: r.out("Saved", r.tr.fullType, len(p.rows)*s.heads),
	}
	r.must(r.Attention(job))
	return job
}

func (s *sequences) checkAttention(tr *trial, p packing) {
	dOut := tr.normal(len(s.q), 1)
	c := tr.both(func(r *rig) tensors {
		job := kernel.AttentionGradJob{AttentionJob: s.attend(r, p)}
		job.DOut = r.inMatrix("DOut", tr.operandType, dOut, s.qCols)
		out := r.readMatrix(job.Out)
		job.DQ, job.DK, job.DV = s.place(r, "D", filled(len(s.q), nan), filled(len(s.k), nan), filled(len(s.v), nan))
		r.must(r.AttentionGrad(job))
		return tensors{"Out": out, "DQ": r.readMatrix(job.DQ), "DK": r.readMatrix(job.DK), "DV": r.readMatrix(job.DV)}
	})
	c.expectType("Out", s.qCols, tr.operandType)

	// The three are one gradient, with one scale: at position 0, DQ and DK are exactly 0.
	tolerance := accuracyOf(tr.operandType).relative * largest(slices.Concat(c.want["DQ"], c.want["DK"], c.want["DV"]))
	c.absolute("DQ", s.qCols, tolerance)
	c.absolute("DK", s.kCols, tolerance)
	c.absolute("DV", s.kCols, tolerance)
}

func testAttentionInvariance(s suite) {
	run := func(name string, shape attentionShape, families ...family) {
		s.eachAlignment(fmt.Sprint(shape, "_", name), func(tr *trial) {
			tr.newSequences(shape, tr.rng.IntN(4) > 0, families...).checkInvariance(tr)
		})
	}
	for _, shape := range attentionShapes() {
		run("short", shape, prompt(1, 3), prompt(21, 14, 2), prompt(5))
	}
	s.eachWindow(func(tr *trial, all *sequences) { all.checkInvariance(tr) })
	run("T70", attentionShape{2, 1, 64}, prompt(61, 9, 5), prompt(16, 17))
	if !testing.Short() {
		run("T140", attentionShape{2, 1, 128}, prompt(100, 40))
		run("T270", attentionShape{3, 1, 32}, prompt(250, 20, 7))
		run("T530", attentionShape{1, 1, 16}, prompt(505, 25))
	}
}

// checkInvariance takes the same rows through every kind of batch.
func (s *sequences) checkInvariance(tr *trial) {
	attend := func(p packing) []float64 {
		return tr.results(func(r *rig) []float64 { return r.readMatrix(s.attend(r, p).Out) })
	}
	want := attend(s.packed())
	for name, p := range s.repackings(tr) {
		tr.expect(name, attend(p), rowsOf(want, s.qCols, p.rows), s.qCols, 0)
	}
	for _, g := range []*generation{s.prefilled(), s.chunked(tr), s.decoded()} {
		got := tr.results(func(r *rig) []float64 { return s.generate(r, g)["Out"] })
		tr.expect(g.name, got, rowsOf(want, s.qCols, g.rows()), s.qCols, 0)
	}
}
