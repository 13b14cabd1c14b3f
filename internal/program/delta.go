package program

import (
	"math"

	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/internal/params"
)

// DeltaRule is the gated delta rule. Its settings are those of a kernel.DeltaRuleJob.
type DeltaRule struct {
	kernel.DeltaShape
	LogRate, StepBias *params.Tensor
}

// DeltaRule applies the rule to keys of length 1, and queries of length 1/√KeyDim.
func (t *Tracer) DeltaRule(q, k, v, step, write *Value, rule DeltaRule) *Value {
	const eps = 1e-6 // beside a head's sum of squares, as in transformers
	size := float64(rule.KeyDim)
	q = t.Norm(q, Norm{Size: rule.KeyDim, Eps: eps / size, Offset: 1 / size})
	k = t.Norm(k, Norm{Size: rule.KeyDim, Eps: eps / size, Offset: 1 / math.Sqrt(size)})
	y := t.value(v.Width, t.operandType)
	t.emit(deltaRule{rule, t.keepFixed(rule.StateWidth())}, []*Value{q, k, v, step, write}, y)
	return t.result(y)
}

// deltaRule has the inputs q, k, v, step and write.
type deltaRule struct {
	DeltaRule
	state statePart
}

func (rule deltaRule) tensors() []*params.Tensor {
	return []*params.Tensor{rule.LogRate, rule.StepBias}
}

func (rule deltaRule) job(r *Runner, in []kernel.Matrix) kernel.DeltaRuleJob {
	return kernel.DeltaRuleJob{
		Sequences: r.sequencesOf(rule.state), DeltaShape: rule.DeltaShape,
		Q: in[0], K: in[1], V: in[2], Step: in[3], Write: in[4],
		LogRate: r.Weights.Of(rule.LogRate), StepBias: r.Weights.Of(rule.StepBias),
	}
}

func (rule deltaRule) run(r *Runner, in, out []kernel.Matrix) error {
	job := rule.job(r, in)
	job.Out = out[0]
	return r.backend.DeltaRule(job)
}

func (rule deltaRule) backward(d *differentiator, ins *instruction, dy *Value) {
	var in []*Value
	for _, x := range ins.in {
		in = append(in, d.saved(x))
	}
	full := func(width int) *Value { return d.value(width, kernel.Float32) }
	dq, dk, dv := full(in[0].Width), full(in[1].Width), d.gradOf(in[2])
	dStep, dWrite, dRate := full(rule.Heads), full(rule.Heads), full(rule.Heads)
	d.emit(deltaRuleGrad{rule}, append(in, dy), dq, dk, dv, dStep, dWrite, dRate, full(rule.WorkWidth()))
	d.sumRows(listOf(rule.LogRate), dRate)
	d.sumRows(listOf(rule.StepBias), dStep)
	for i, dx := range []*Value{dq, dk, dv, dStep, dWrite} {
		d.add(ins.in[i], dx)
	}
}

// deltaRuleGrad takes the inputs of its rule, and then dy.
type deltaRuleGrad struct{ rule deltaRule }

func (g deltaRuleGrad) run(r *Runner, in, out []kernel.Matrix) error {
	return r.backend.DeltaRuleGrad(kernel.DeltaRuleGradJob{
		DeltaRuleJob: g.rule.job(r, in), DOut: in[5],
		DQ: out[0], DK: out[1], DV: out[2], DStep: out[3], DWrite: out[4], DRate: out[5], Work: out[6].Buffer,
	})
}
