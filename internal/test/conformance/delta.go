package conformance

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/logitless/logitless/internal/kernel"
)

// deltaRule is the operands of a DeltaRuleJob.
type deltaRule struct {
	recurrence
	shape                                   kernel.DeltaShape
	types                                   [4]kernel.DType // of Out, of Q and K, of V, and of the gates
	q, k, v, step, write, logRate, stepBias []float64
}

func (tr *trial) newDeltaRule(shape kernel.DeltaShape, list ...family) *deltaRule {
	all := newFamilies(list...)
	d := &deltaRule{
		shape: shape,
		q:     tr.normal(all.rows*shape.KeyHeads*shape.KeyDim, 1),
		k:     tr.normal(all.rows*shape.KeyHeads*shape.KeyDim, 1),
		v:     tr.normal(all.rows*shape.Heads*shape.ValueDim, 1),
		step:  tr.normal(all.rows*shape.Heads, 1), write: tr.normal(all.rows*shape.Heads, 2),
		logRate: tr.normal(shape.Heads, 0.5), stepBias: tr.normal(shape.Heads, 1),
	}
	for i := range d.types {
		d.types[i] = tr.eitherType()
	}
	for head := range d.logRate {
		d.logRate[head] += float64(3*(head%3) - 5) // the heads remember hundreds of positions, ten, and one
	}
	for key := range slices.Chunk(d.k, shape.KeyDim) {
		length := 0.0
		for _, x := range key {
			length = math.Hypot(length, x)
		}
		for i := range key {
			key[i] /= length
		}
	}
	d.recurrence = recurrence{all, shape.Heads * shape.ValueDim, shape.StateWidth(), d.advance}
	return d
}

func (d *deltaRule) job(r *rig, rows []int, s kernel.Sequences) kernel.DeltaRuleJob {
	in := func(name string, t kernel.DType, values []float64) kernel.Matrix {
		cols := len(values) / d.rows
		return r.inMatrix(name, t, rowsOf(values, cols, rows), cols)
	}
	return kernel.DeltaRuleJob{
		Sequences: s, DeltaShape: d.shape,
		Q: in("Q", d.types[1], d.q), K: in("K", d.types[1], d.k), V: in("V", d.types[2], d.v),
		Step: in("Step", d.types[3], d.step), Write: in("Write", d.types[3], d.write),
		LogRate: r.in("LogRate", r.tr.fullType, d.logRate), StepBias: r.in("StepBias", r.tr.fullType, d.stepBias),
	}
}

func (d *deltaRule) advance(r *rig, rows []int, s kernel.Sequences) []float64 {
	job := d.job(r, rows, s)
	job.Out = r.outMatrix("Out", d.types[0], len(rows), d.outCols)
	r.must(r.DeltaRule(job))
	return r.readMatrix(job.Out)
}

func (d *deltaRule) check(tr *trial) {
	p := pick(tr.rng, d.packed(), d.interleaved())
	dOut := tr.normal(len(d.v), 1)
	keyCols := d.shape.KeyHeads * d.shape.KeyDim
	fullCols := map[string]int{
		"DQ": keyCols, "DK": keyCols, "DStep": d.shape.Heads, "DWrite": d.shape.Heads, "DRate": d.shape.Heads,
	}
	c := tr.both(func(r *rig) tensors {
		full := func(name string) kernel.Matrix { return r.outMatrix(name, tr.fullType, d.rows, fullCols[name]) }
		job := kernel.DeltaRuleGradJob{
			DeltaRuleJob: d.job(r, p.rows, kernel.Sequences{Segments: p.segments}),
			DOut:         r.inMatrix("DOut", d.types[0], dOut, d.outCols),
			DV:           r.outMatrix("DV", d.types[2], d.rows, d.outCols),
			DQ:           full("DQ"), DK: full("DK"), DStep: full("DStep"), DWrite: full("DWrite"), DRate: full("DRate"),
			Work: r.out("Work", tr.fullType, d.rows*d.shape.WorkWidth()),
		}
		r.must(r.DeltaRuleGrad(job))
		_, generated := d.generate(r, func() int { return 1 + d.rows/8 })
		rateSums := make([]float64, d.shape.Heads)
		for i, x := range r.readMatrix(job.DRate) {
			rateSums[i%len(rateSums)] += x
		}
		return tensors{
			"Out": d.pack(r, p), "generated": generated, "DV": r.readMatrix(job.DV),
			"DQ": r.readMatrix(job.DQ), "DK": r.readMatrix(job.DK), "DStep": r.readMatrix(job.DStep),
			"DWrite": r.readMatrix(job.DWrite), "DRate": r.readMatrix(job.DRate), "the sums of DRate": rateSums,
		}
	})
	c.expectType("Out", d.outCols, d.types[0])
	c.expectType("generated", d.outCols, d.types[0])
	c.expectType("DV", d.outCols, d.types[2])
	c.expectType("the sums of DRate", d.shape.Heads, tr.fullType)
	for name, cols := range fullCols {
		c.expectType(name, cols, tr.fullType)
	}
}

func deltaShape(heads, keyHeads, keyDim, valueDim int) kernel.DeltaShape {
	return kernel.DeltaShape{Heads: heads, KeyHeads: keyHeads, KeyDim: keyDim, ValueDim: valueDim}
}

func eachDeltaShape(test func(name string, shape kernel.DeltaShape)) {
	shapes := []kernel.DeltaShape{deltaShape(3, 3, 1, 1), deltaShape(6, 2, 5, 17), deltaShape(2, 1, 32, 8)}
	if !testing.Short() {
		shapes = append(shapes, deltaShape(3, 1, 33, 47), deltaShape(1, 1, 127, 65), deltaShape(2, 2, 128, 128))
	}
	for _, shape := range shapes {
		test(fmt.Sprintf("V%dx%d_K%dx%d", shape.Heads, shape.ValueDim, shape.KeyHeads, shape.KeyDim), shape)
	}
}

func testDeltaRule(s suite) {
	check := func(name string, shape kernel.DeltaShape, change func(*deltaRule), list ...family) {
		s.run(name, func(tr *trial) {
			tr.anyLayout()
			d := tr.newDeltaRule(shape, list...)
			change(d)
			d.check(tr)
		})
	}
	asDrawn := func(*deltaRule) {}
	eachDeltaShape(func(name string, shape kernel.DeltaShape) {
		// In their first order, the last family has an anchor at the end of its prompt.
		check(name, shape, asDrawn, prompt(1, 1, 3), prompt(17), prompt(33, 16, 2, 40), prompt(15, 9, 1))
	})
	small := deltaShape(3, 1, 8, 6)
	check("anchors_in_completions", small, asDrawn, prompt(100, 29, 270, 5), prompt(129, 130))
	check("long", small, asDrawn, prompt(4000))
	// The gradient of the decay is tiny here, and must not drown in the rounding of larger terms.
	check("forgets_at_once", small, func(d *deltaRule) {
		d.logRate = filled(small.Heads, 1.5)
		d.stepBias = filled(small.Heads, 5)
	}, prompt(40, 9, 9))
	check("extreme_gates", small, func(d *deltaRule) {
		copy(d.step[30:], []float64{200, -200, 100, -100, 30, 90})
		copy(d.write[40:], []float64{200, -200, 100, -100, 30, 90})
	}, prompt(40, 9, 9))
	check("decay_underflows", small, func(d *deltaRule) {
		d.logRate = filled(small.Heads, 1.5)
		copy(d.step[30:], filled(2*small.Heads, 600))
	}, prompt(40, 9, 9))
}

func testDeltaRuleInvariance(s suite) {
	eachDeltaShape(func(name string, shape kernel.DeltaShape) {
		s.eachAlignment(name, func(tr *trial) {
			tr.newDeltaRule(shape, prompt(1, 3), prompt(21, 18, 2), prompt(5)).checkInvariance(tr)
		})
	})
}
