package oracle

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/logitless/logitless/internal/kernel"
)

const defaultWorkspace = 64 << 20

var negInf = math.Inf(-1)

// head is a Batch with its operands in float64, and W as [V,H].
type head struct {
	*kernel.Batch
	x, w, bias []float64
}

func newHead(b *kernel.Batch) head {
	h := head{Batch: b, x: Values(b.X), w: Values(b.W), bias: plus(make([]float64, b.V), b.Bias)}
	if b.Transposed {
		h.w = transpose(h.w, b.H)
	}
	return h
}

// logit returns z for live row i and token v, and its derivative with respect
// to x·W_v + Bias_v.
func (h head) logit(i, v int) (z, derivative float64) {
	x := row(h.x, int(h.Live[i]), h.H)
	var product float64
	if h.Identity {
		product = x[v]
	} else {
		product = dot(x, row(h.w, v, h.H))
	}
	y := h.Scale * (product + h.bias[v])
	switch {
	case h.Softcap == 0:
		return y * h.InvTemp[i], h.Scale * h.InvTemp[i]
	case y == negInf:
		return negInf, 0
	default:
		t := math.Tanh(y / h.Softcap)
		return h.Softcap * t * h.InvTemp[i], h.Scale * (1 - t*t) * h.InvTemp[i]
	}
}

// logits returns logit(i, v) for the whole vocabulary.
func (h head) logits(i int) (z, derivatives []float64) {
	z, derivatives = make([]float64, h.Vocab), make([]float64, h.Vocab)
	for v := range z {
		z[v], derivatives[v] = h.logit(i, v)
	}
	return z, derivatives
}

func (h head) target(i int) int {
	if h.Targets == nil {
		return -1
	}
	return int(h.Targets[i])
}

func moments(z []float64, target int, entropy bool) kernel.Moments {
	m := kernel.Moments{Ref: slices.Max(z), Target: negInf}
	if target >= 0 {
		m.Target = z[target]
	}
	for _, x := range z {
		m.Total += x
		if x == negInf {
			continue
		}
		e := math.Exp(x - m.Ref)
		m.Sum += e
		if entropy {
			m.Dot += e * (x - m.Ref)
		}
	}
	return m
}

// BlockRows implements kernel.Heads.
func (o *Backend) BlockRows(shape kernel.HeadShape, _ kernel.Pass, workspace int) (int, error) {
	least := shape.Vocab * kernel.Float64.Size()
	if workspace == 0 {
		workspace = max(defaultWorkspace, least)
	}
	if workspace < least {
		return 0, fmt.Errorf("oracle: %w: %d bytes, and one row takes %d", kernel.ErrWorkspace, workspace, least)
	}
	return workspace / least, o.Sync()
}

// reserve checks that the logits of so many rows fit in the batch's workspace.
func (o *Backend) reserve(b *kernel.Batch, rows int) error {
	most, err := o.BlockRows(b.HeadShape, kernel.TrainPass, b.Workspace)
	if err != nil {
		return err
	}
	if rows < 1 || rows > most {
		return fmt.Errorf("oracle: a block of %d rows, where 1 to %d fit", rows, most)
	}
	o.workspace.Store(int64(rows * b.Vocab * kernel.Float64.Size()))
	return nil
}

// Score implements kernel.Heads.
func (o *Backend) Score(job *kernel.ScoreJob) error {
	if err := o.reserve(&job.Batch, 1); err != nil {
		return err
	}
	h := newHead(&job.Batch)
	for i := range job.Live {
		z, _ := h.logits(i)
		job.Moments[i] = moments(z, h.target(i), job.Entropy)
	}
	return nil
}

// gradients are HeadGrads in float64, with dw as [V,H].
type gradients struct {
	head
	dx, dw, dbias []float64
}

func (h head) zeroGradients() gradients {
	return gradients{h, make([]float64, len(h.x)), make([]float64, len(h.w)), make([]float64, h.V)}
}

// add takes d, the gradient of x·W_v + Bias_v in live row i, to the operands.
func (g gradients) add(i, v int, d float64) {
	n := int(g.Live[i])
	g.dbias[v] += d
	if g.Identity {
		row(g.dx, n, g.H)[v] += d
		return
	}
	addScaled(row(g.dx, n, g.H), d, row(g.w, v, g.H))
	addScaled(row(g.dw, v, g.H), d, row(g.x, n, g.H))
}

// storeGradients sets dst = g + addend.
func (o *Backend) storeGradients(dst kernel.HeadGrads, g gradients, addend kernel.HeadGrads) error {
	if g.Transposed {
		g.dw = transpose(g.dw, g.V)
	}
	return errors.Join(
		o.store(dst.DX, plus(g.dx, addend.DX)),
		o.store(dst.DW, plus(g.dw, addend.DW)),
		o.store(dst.DBias, plus(g.dbias, addend.DBias)))
}

// Train implements kernel.Heads.
func (o *Backend) Train(job *kernel.TrainJob) error {
	g := newHead(&job.Batch).zeroGradients()
	first := 0
	for _, end := range job.Ends {
		if err := o.reserve(&job.Batch, end-first); err != nil {
			return err
		}
		if err := trainBlock(job, g, first, end-first); err != nil {
			return err
		}
		first = end
	}
	if first != len(job.Live) {
		return fmt.Errorf("oracle: the blocks end at %d of %d live rows", first, len(job.Live))
	}
	return o.storeGradients(job.Grads, g, kernel.HeadGrads{})
}

func trainBlock(job *kernel.TrainJob, g gradients, first, rows int) error {
	z, derivatives := make([][]float64, rows), make([][]float64, rows)
	block := make([]kernel.Moments, rows)
	logitGrads := make([]kernel.LogitGrad, rows)
	for r := range rows {
		z[r], derivatives[r] = g.logits(first + r)
		block[r] = moments(z[r], g.target(first+r), job.Entropy)
	}
	if err := job.Differentiate(first, block, logitGrads); err != nil {
		return err
	}
	for r, s := range logitGrads {
		if s.LogProb != 0 && !job.LogProbs {
			return fmt.Errorf("oracle: live row %d has LogitGrad.LogProb %g in a job without LogProbs", first+r, s.LogProb)
		}
		if s.Uniform != 0 && !job.Total {
			return fmt.Errorf("oracle: live row %d has LogitGrad.Uniform %g in a job without Total", first+r, s.Uniform)
		}
		if s.Target == 0 && s.Prob == 0 && s.LogProb == 0 && s.Uniform == 0 {
			continue
		}
		for v, logit := range z[r] {
			dz := s.Uniform
			if logit != negInf {
				logProb := logit - s.LogSumExp
				dz += math.Exp(logProb) * (s.Prob + s.LogProb*logProb)
			}
			if v == g.target(first+r) {
				dz += s.Target
			}
			g.add(first+r, v, dz*derivatives[r][v])
		}
	}
	return nil
}

// listed returns the token in column k of row n.
func listed(job *kernel.ProjectJob, n, k int) int {
	switch {
	case job.IDs == nil:
		return k
	case job.PerRow:
		return int(job.IDs[n*job.K+k])
	default:
		return int(job.IDs[k])
	}
}

// Project implements kernel.Heads.
func (o *Backend) Project(job *kernel.ProjectJob) error {
	h := newHead(&job.Batch)
	z := make([]float64, job.Z.Len)
	for i, n := range job.Live {
		out := row(z, int(n), job.K)
		for k := range out {
			out[k] = negInf
			if v := listed(job, int(n), k); v >= 0 {
				out[k], _ = h.logit(i, v)
			}
		}
	}
	return o.store(job.Z, z)
}

// ProjectGrad implements kernel.Heads.
func (o *Backend) ProjectGrad(job *kernel.ProjectJob, grads kernel.HeadGrads) error {
	g := newHead(&job.Batch).zeroGradients()
	dz := Values(job.Z)
	for i, n := range job.Live {
		for k, d := range row(dz, int(n), job.K) {
			if v := listed(job, int(n), k); v >= 0 {
				g.add(i, v, d)
			}
		}
	}
	return o.storeGradients(grads, g, grads)
}
