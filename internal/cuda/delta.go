//go:build gpu

package cuda

import (
	"github.com/logitless/logitless/internal/cuda/driver"
	"github.com/logitless/logitless/internal/cuda/kernels"
	"github.com/logitless/logitless/internal/kernel"
)

// These repeat delta.cuh.
const (
	deltaLines   = 16
	deltaThreads = 128
)

// deltaParams is DeltaRule in delta.cuh.
type deltaParams struct {
	Out, Q, K, V, Step, Write, States matrix
	LogRate, StepBias, Pieces         driver.Ptr
	kernel.DeltaShape
}

// deltaGradParams is DeltaRuleGrad in delta_grad.cu.
type deltaGradParams struct {
	Forward                                deltaParams
	DOut, DV, DQ, DK, DStep, DWrite, DRate matrix
	Errors, Shares, Pulls, Anchors         matrix
	Rows                                   int
}

var (
	deltaModule     = kernels.Module{File: "delta.cu"}
	deltaGradModule = kernels.Module{File: "delta_grad.cu"}
)

func (b *Backend) deltaParams(c *driver.Call, job *kernel.DeltaRuleJob) deltaParams {
	return deltaParams{
		Out: b.either(c, job.Out), Q: b.either(c, job.Q), K: b.either(c, job.K), V: b.either(c, job.V),
		Step: b.either(c, job.Step), Write: b.either(c, job.Write), States: operand(c, job.States, kernel.Float32),
		LogRate: float32s(c, job.LogRate), StepBias: float32s(c, job.StepBias), Pieces: piecesOf(c, job.Sequences),
		DeltaShape: job.DeltaShape,
	}
}

func deltaGrid(job *kernel.DeltaRuleJob, heads, lines int) driver.Grid {
	return driver.Grid{X: job.Len(), Y: heads, Z: ceilDiv(lines, deltaLines), Threads: deltaThreads}
}

// DeltaRule implements kernel.Layers.
func (b *Backend) DeltaRule(job kernel.DeltaRuleJob) error {
	return b.do(func(c *driver.Call) {
		p := b.deltaParams(c, &job)
		grid := deltaGrid(&job, job.Heads, job.ValueDim)
		switch len(job.Spans) {
		case 0:
			driver.LaunchStruct(c, deltaModule.Kernel("advanceSegments"), grid, p)
		case job.V.Rows:
			driver.LaunchStruct(c, deltaModule.Kernel("advanceSingleRows"), awaiting(grid), p)
		default:
			driver.LaunchStruct(c, deltaModule.Kernel("advanceSpans"), awaiting(grid), p)
		}
	})
}

// DeltaRuleGrad implements kernel.Layers.
func (b *Backend) DeltaRuleGrad(job kernel.DeltaRuleGradJob) error {
	return b.do(func(c *driver.Call) {
		full := func(m kernel.Matrix) matrix { return operand(c, m, kernel.Float32) }
		vectors, anchors := job.WorkParts()
		p := deltaGradParams{
			Forward: b.deltaParams(c, &job.DeltaRuleJob), DOut: b.either(c, job.DOut), DV: b.either(c, job.DV),
			DQ: full(job.DQ), DK: full(job.DK), DStep: full(job.DStep), DWrite: full(job.DWrite), DRate: full(job.DRate),
			Errors: full(vectors[0]), Shares: full(vectors[1]), Pulls: full(vectors[2]), Anchors: full(anchors),
			Rows: job.V.Rows,
		}
		byColumns := deltaGrid(&job.DeltaRuleJob, job.Heads, job.ValueDim)
		byRows := deltaGrid(&job.DeltaRuleJob, job.KeyHeads, job.KeyDim)
		driver.LaunchStruct(c, deltaGradModule.Kernel("recall"), byColumns, p)
		driver.LaunchStruct(c, deltaGradModule.Kernel("valueGrad"), byColumns, p)
		driver.LaunchStruct(c, deltaGradModule.Kernel("keyGrad"), byRows, p)
		driver.LaunchStruct(c, deltaGradModule.Kernel("gateGrad"), cells(p.Rows*job.Heads, kernel.MaxDeltaDim, 4), p)
	})
}
