package oracle

import (
	"errors"
	"math"
	"slices"

	"github.com/logitless/logitless/internal/kernel"
)

// deltaOperands are those of a kernel.DeltaRuleJob, or their gradients. A head's S is [KeyDim, ValueDim].
type deltaOperands struct {
	kernel.DeltaShape
	q, k, v, step, write, out []float64
}

// at returns the part for one row and value head.
func (d deltaOperands) at(r, head int) deltaOperands {
	key, value := r*d.KeyHeads+head*d.KeyHeads/d.Heads, r*d.Heads+head
	return deltaOperands{
		d.DeltaShape, row(d.q, key, d.KeyDim), row(d.k, key, d.KeyDim), row(d.v, value, d.ValueDim),
		row(d.step, value, 1), row(d.write, value, 1), row(d.out, value, d.ValueDim),
	}
}

type deltaRule struct {
	deltaOperands
	logRate, stepBias []float64
}

func newDeltaRule(job kernel.DeltaRuleJob) deltaRule {
	return deltaRule{deltaOperands{
		job.DeltaShape, Elements(job.Q), Elements(job.K), Elements(job.V), Elements(job.Step), Elements(job.Write),
		make([]float64, job.V.Rows*job.V.Cols),
	}, Values(job.LogRate), Values(job.StepBias)}
}

func logistic(x float64) float64 { return 1 / (1 + math.Exp(-x)) }

// decay multiplies S by eᵍ, and returns g and the error of S's prediction.
func (d deltaRule) decay(s []float64, x deltaOperands, head int) (g float64, errs []float64) {
	g = -math.Exp(d.logRate[head]) * math.Log1p(math.Exp(x.step[0]+d.stepBias[head]))
	for i := range s {
		s[i] *= math.Exp(g)
	}
	errs = slices.Clone(x.v)
	for i, k := range x.k {
		addScaled(errs, -k, row(s, i, d.ValueDim))
	}
	return g, errs
}

func (d deltaRule) advance(state []float64, r int) {
	for head := range d.Heads {
		x, s := d.at(r, head), row(state, head, d.KeyDim*d.ValueDim)
		_, errs := d.decay(s, x, head)
		for i, k := range x.k {
			addScaled(row(s, i, d.ValueDim), k*logistic(x.write[0]), errs)
			addScaled(x.out, x.q[i], row(s, i, d.ValueDim))
		}
	}
}

// DeltaRule implements kernel.Layers.
func (o *Backend) DeltaRule(job kernel.DeltaRuleJob) error {
	d := newDeltaRule(job)
	_, err := o.recur(job.Sequences, job.StateWidth(), d.advance)
	return errors.Join(err, o.storeMatrix(job.Out, d.out))
}

// DeltaRuleGrad implements kernel.Layers. Unlike the real back ends, it keeps every state, and undoes each step.
func (o *Backend) DeltaRuleGrad(job kernel.DeltaRuleGradJob) error {
	d := newDeltaRule(job.DeltaRuleJob)
	states, err := o.recur(job.Sequences, job.StateWidth(), d.advance)
	zeros := func(like []float64) []float64 { return make([]float64, len(like)) }
	grads := deltaOperands{
		d.DeltaShape, zeros(d.q), zeros(d.k), zeros(d.v), zeros(d.step), zeros(d.write), Elements(job.DOut),
	}
	dRate := zeros(d.step)
	size := d.KeyDim * d.ValueDim
	dStates := make([]float64, len(states)*job.StateWidth())
	for r, before := range slices.Backward(predecessors(job.Segments)) {
		for head := range d.Heads {
			earlier := make([]float64, size)
			if before >= 0 {
				copy(earlier, row(states[before], head, size))
			}
			ds := row(dStates, r*d.Heads+head, size)
			g, dg := d.undo(earlier, row(states[r], head, size), ds, d.at(r, head), grads.at(r, head), head)
			dRate[r*d.Heads+head] = dg * g
			if before >= 0 {
				addScaled(row(dStates, before*d.Heads+head, size), math.Exp(g), ds)
			}
		}
	}
	return errors.Join(err, o.storeMatrix(job.DQ, grads.q), o.storeMatrix(job.DK, grads.k),
		o.storeMatrix(job.DV, grads.v), o.storeMatrix(job.DStep, grads.step), o.storeMatrix(job.DWrite, grads.write),
		o.storeMatrix(job.DRate, dRate))
}

// undo turns ds from the gradient of the later S into that of the decayed earlier one. It returns g and its gradient.
func (d deltaRule) undo(earlier, later, ds []float64, x, dx deltaOperands, head int) (g, dg float64) {
	g, errs := d.decay(earlier, x, head)
	beta := logistic(x.write[0])
	dWritten := make([]float64, d.ValueDim)
	for i, k := range x.k {
		dx.q[i] += dot(row(later, i, d.ValueDim), dx.out)
		addScaled(row(ds, i, d.ValueDim), x.q[i], dx.out)
		dx.k[i] += beta * dot(row(ds, i, d.ValueDim), errs)
		addScaled(dWritten, k, row(ds, i, d.ValueDim))
	}
	dx.write[0] = dot(dWritten, errs) * beta * (1 - beta)
	addScaled(dx.v, beta, dWritten)
	for i, k := range x.k {
		dx.k[i] -= dot(row(earlier, i, d.ValueDim), dx.v)
		addScaled(row(ds, i, d.ValueDim), -k, dx.v)
	}
	dg = dot(ds, earlier)
	dx.step[0] = -dg * math.Exp(d.logRate[head]) * logistic(x.step[0]+d.stepBias[head])
	return g, dg
}
