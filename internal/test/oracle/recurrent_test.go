package oracle

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/internal/kernel"
)

// forked is a prompt of two rows, with completions of three and of one.
var forked = kernel.Sequences{Segments: []kernel.Segment{
	{First: 0, Len: 2}, {First: 2, Len: 3, PrefixLen: 2}, {First: 5, Len: 1, PrefixLen: 2},
}}

func TestConvolution(t *testing.T) {
	job := kernel.ConvolutionJob{
		Sequences: forked, Y: random(0, 6, 1), X: rowsOf(1, 1, 2, 3, 4, 5, 6), Weight: host(100, 10, 1),
	}
	require.NoError(t, New().Convolution(job))
	assert.Equal(t, []float64{1, 12, 123, 234, 345, 126}, Elements(job.Y))

	job = kernel.ConvolutionJob{Sequences: forked, Y: random(0, 6, 2), X: random(1, 6, 2), Weight: normal(2, 8)}
	grad := kernel.ConvolutionGradJob{ConvolutionJob: job, DX: random(0, 6, 2), DY: random(3, 6, 2), DWeight: zeros(8)}
	require.NoError(t, New().ConvolutionGrad(grad))
	forward := func() error { return New().Convolution(job) }
	checkGradient(t, grad.DX.Buffer, job.X.Buffer, job.Y.Buffer, grad.DY.Buffer, forward)
	checkGradient(t, grad.DWeight, job.Weight, job.Y.Buffer, grad.DY.Buffer, forward)
}

func TestDeltaRule(t *testing.T) {
	// With these gates, S halves and then moves half of the way to v.
	job := kernel.DeltaRuleJob{
		Sequences: forked, DeltaShape: kernel.DeltaShape{Heads: 1, KeyHeads: 1, KeyDim: 1, ValueDim: 1},
		Out: random(0, 6, 1), Q: rowsOf(1, 1, 1, 1, 1, 2, 1), K: rowsOf(1, 1, 1, 1, 1, 1, 1),
		V: rowsOf(1, 16, 4, 6, 2, 1, 0), Step: kernel.Dense(zeros(6), 1), Write: kernel.Dense(zeros(6), 1),
		LogRate: host(0), StepBias: host(0),
	}
	require.NoError(t, New().DeltaRule(job))
	assertClose(t, "Out", []float64{8, 4, 4, 2, 2, 1}, Elements(job.Out), 1e-14)
}

func TestDeltaRuleGrad(t *testing.T) {
	job := kernel.DeltaRuleJob{
		Sequences: forked, DeltaShape: kernel.DeltaShape{Heads: 4, KeyHeads: 2, KeyDim: 2, ValueDim: 3},
		Out: random(0, 6, 12), Q: random(1, 6, 4), K: random(2, 6, 4), V: random(3, 6, 12),
		Step: random(4, 6, 4), Write: random(5, 6, 4), LogRate: normal(6, 4), StepBias: normal(7, 4),
	}
	require.NoError(t, New().Scale(job.K.Buffer, math.Sqrt2/2))
	grad := kernel.DeltaRuleGradJob{
		DeltaRuleJob: job, DOut: random(8, 6, 12), DV: random(0, 6, 12), DQ: random(0, 6, 4), DK: random(0, 6, 4),
		DStep: random(0, 6, 4), DWrite: random(0, 6, 4), DRate: random(0, 6, 4),
	}
	require.NoError(t, New().DeltaRuleGrad(grad))
	dLogRate, dStepBias := zeros(4), zeros(4)
	require.NoError(t, New().SumRows(dLogRate, grad.DRate))
	require.NoError(t, New().SumRows(dStepBias, grad.DStep))
	for _, pair := range [][2]kernel.Buffer{
		{grad.DQ.Buffer, job.Q.Buffer}, {grad.DK.Buffer, job.K.Buffer}, {grad.DV.Buffer, job.V.Buffer},
		{grad.DStep.Buffer, job.Step.Buffer}, {grad.DWrite.Buffer, job.Write.Buffer},
		{dLogRate, job.LogRate}, {dStepBias, job.StepBias},
	} {
		checkGradient(t, pair[0], pair[1], job.Out.Buffer, grad.DOut.Buffer, func() error { return New().DeltaRule(job) })
	}
}
