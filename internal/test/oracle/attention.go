package oracle

import (
	"errors"
	"math"
	"slices"

	"github.com/logitless/logitless/internal/kernel"
)

// rotate turns every head in each row of x to the row's position, or back from
// it. Without angles it does nothing.
func rotate(x []float64, headDim int, angles kernel.Buffer, positions []int32, back bool) []float64 {
	if !angles.Present() {
		return x
	}
	half := headDim / 2
	for n, t := range positions {
		table := Values(angles.Slice(int(t)*headDim, int(t+1)*headDim))
		for head := range slices.Chunk(row(x, n, len(x)/len(positions)), headDim) {
			for i := range half {
				cos, sin := table[i], table[half+i]
				if back {
					sin = -sin
				}
				head[i], head[half+i] = head[i]*cos-head[half+i]*sin, head[half+i]*cos+head[i]*sin
			}
		}
	}
	return x
}

// Rotary implements kernel.Layers.
func (o *Backend) Rotary(job kernel.RotaryJob) error {
	x := Elements(job.X)
	turned := job.HeadDim - job.Unturned
	for n := range job.Positions {
		for head := range slices.Chunk(row(x, n, job.X.Cols), job.HeadDim) {
			rotate(head[:turned], turned, job.Angles, job.Positions[n:n+1], job.Back)
		}
	}
	return o.storeMatrix(job.Y, x)
}

// attention is the operands of an attention, or their gradients, with Q and K rotated.
type attention struct {
	kernel.AttentionInput
	q, k, v []float64
}

// newAttention also rounds what it has rotated, as a cache would.
func newAttention(in kernel.AttentionInput, positions []int32) attention {
	rotated := func(m kernel.Matrix) []float64 {
		return Values(Rounded(m.Type, rotate(Elements(m), in.HeadDim, in.Angles, positions, false)))
	}
	return attention{in, rotated(in.Q), rotated(in.K), Elements(in.V)}
}

// query returns head h of row n in a matrix that is shaped like Q.
func (a *attention) query(m []float64, n, h int) []float64 { return row(m, n*a.Heads+h, a.HeadDim) }

// shared returns what query h uses of row n in a matrix that is shaped like K.
func (a *attention) shared(m []float64, n, h int) []float64 {
	return row(m, n*a.KVHeads+h/(a.Heads/a.KVHeads), a.HeadDim)
}

// scale returns the factor of the scores.
func (a *attention) scale() float64 {
	if a.Scale != 0 {
		return a.Scale
	}
	return 1 / math.Sqrt(float64(a.HeadDim))
}

// within returns those of a sequence's rows that the last of them sees.
func within(window int, rows []int) []int {
	if window == 0 || len(rows) <= window {
		return rows
	}
	return rows[len(rows)-window:]
}

// weights returns the softmax of query h of row n over the visible rows.
func (a *attention) weights(n, h int, visible []int) []float64 {
	p := make([]float64, len(visible))
	for j, m := range visible {
		p[j] = dot(a.query(a.q, n, h), a.shared(a.k, m, h)) * a.scale()
	}
	largest := slices.Max(p)
	sum := 0.0
	for j := range p {
		p[j] = math.Exp(p[j] - largest)
		sum += p[j]
	}
	for j := range p {
		p[j] /= sum
	}
	return p
}

// attend returns the result of each row of Q, given the rows of K and V that it sees.
func (a *attention) attend(visible [][]int) []float64 {
	out := make([]float64, len(a.q))
	for n, seen := range visible {
		for h := range a.Heads {
			for j, p := range a.weights(n, h, seen) {
				addScaled(a.query(out, n, h), p, a.shared(a.v, seen[j], h))
			}
		}
	}
	return out
}

// unpack returns each row's position, and the rows that it sees.
func unpack(job kernel.AttentionJob) (positions []int32, visible [][]int) {
	for _, s := range job.Segments {
		var seen []int
		for t := range s.PrefixLen {
			seen = append(seen, int(s.Prefix+t))
		}
		for t := range s.Len {
			seen = append(seen, int(s.First+t))
			positions = append(positions, s.PrefixLen+t)
			visible = append(visible, within(job.Window, seen))
		}
	}
	return positions, visible
}

// Attention implements kernel.Layers. It keeps nothing for AttentionGrad.
func (o *Backend) Attention(job kernel.AttentionJob) error {
	positions, visible := unpack(job)
	a := newAttention(job.AttentionInput, positions)
	return o.storeMatrix(job.Out, a.attend(visible))
}

// AttentionGrad implements kernel.Layers.
func (o *Backend) AttentionGrad(job kernel.AttentionGradJob) error {
	positions, visible := unpack(job.AttentionJob)
	a := newAttention(job.AttentionInput, positions)
	dOut := Elements(job.DOut)
	dq, dk, dv := make([]float64, len(a.q)), make([]float64, len(a.k)), make([]float64, len(a.v))
	for n, seen := range visible {
		for h := range a.Heads {
			p := a.weights(n, h, seen)
			dp := make([]float64, len(seen))
			for j, m := range seen {
				dp[j] = dot(a.query(dOut, n, h), a.shared(a.v, m, h))
			}
			mean := dot(p, dp)
			for j, m := range seen {
				dScore := p[j] * (dp[j] - mean) * a.scale()
				addScaled(a.query(dq, n, h), dScore, a.shared(a.k, m, h))
				addScaled(a.shared(dk, m, h), dScore, a.query(a.q, n, h))
				addScaled(a.shared(dv, m, h), p[j], a.query(dOut, n, h))
			}
		}
	}
	return errors.Join(
		o.storeMatrix(job.DQ, rotate(dq, a.HeadDim, a.Angles, positions, true)),
		o.storeMatrix(job.DK, rotate(dk, a.HeadDim, a.Angles, positions, true)),
		o.storeMatrix(job.DV, dv),
	)
}

// CachedAttention implements kernel.Layers. A slot holds its rotated keys and then its values.
func (o *Backend) CachedAttention(job kernel.CachedAttentionJob) error {
	width := job.KVHeads * job.HeadDim
	slot := func(s kernel.Span, t int32) kernel.Buffer {
		at := int(t%kernel.PageSize) * 2 * width
		return job.Cache.Row(int(job.PageTable[s.Pages+t/kernel.PageSize])).Slice(at, at+2*width)
	}
	var positions []int32
	for _, s := range job.Spans {
		for t := range s.Len {
			positions = append(positions, s.Position+t)
		}
	}
	a := newAttention(job.AttentionInput, positions)
	for _, s := range job.Spans {
		for n := int(s.First); n < int(s.First+s.Len); n++ {
			stored := slices.Concat(row(a.k, n, width), row(a.v, n, width))
			if err := o.store(slot(s, positions[n]), stored); err != nil {
				return err
			}
		}
	}

	a.k, a.v = nil, nil
	var visible [][]int
	for _, s := range job.Spans {
		var seen []int
		for t := range s.Position + s.Len {
			if job.Window > 0 && int(s.Position-t) >= job.Window {
				continue
			}
			stored := Values(slot(s, t))
			seen = append(seen, len(a.k)/width)
			a.k = append(a.k, stored[:width]...)
			a.v = append(a.v, stored[width:]...)
			if t >= s.Position {
				visible = append(visible, within(job.Window, seen))
			}
		}
	}
	return o.storeMatrix(job.Out, a.attend(visible))
}
