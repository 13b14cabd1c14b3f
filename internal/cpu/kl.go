package cpu

import (
	"math"

	"github.com/logitless/logitless/internal/cpu/simd"
	"github.com/logitless/logitless/internal/kernel"
)

// directKL is the comparison of a panel of rows, in vectors, where it is a plain KL(a‖b).
type directKL[F kernel.Float] struct {
	a, b, teacher                *sweep[F] // nil if the panel needs the general way
	ref, shift, constant, linear [simd.MaxPanel]F
}

func (c comparison[F]) directKL(top, rows int) (d directKL[F]) {
	h := c.student.Batch
	mix := c.job.Mix
	if mix != 0 && mix != 1 || h.Softcap != 0 || rows%c.Lanes != 0 {
		return d
	}
	d.a = c.student
	d.b = c.teacher
	d.teacher = c.teacher
	if mix == 0 {
		d.a, d.b = d.b, d.a
	}
	for r := range rows {
		a := &d.a.moments[top+r]
		b := &d.b.moments[top+r]
		d.ref[r] = F(a.Ref)
		d.shift[r] = F(b.LogSumExp() - a.LogSumExp())
		factor := F(c.job.Weight * h.Scale * h.InvTemp[c.student.first+top+r] / a.Sum)
		if mix == 0 {
			d.constant[r] = -factor
		} else {
			d.linear[r] = factor
		}
	}
	return d
}

// compare is comparison.compare, unless it returns false, as it does for a patch with a forbidden token.
func (d *directKL[F]) compare(w *worker[F], p *patch[F], sums []float64) bool {
	if d.a == nil {
		return false
	}
	a := d.a.keptPatch(p)
	b := d.b.keptPatch(p)
	pulls := w.block.take(p.tokens * p.rows)
	for lane := 0; lane < p.rows; lane += w.Lanes {
		end := lane + w.Lanes
		w.Diverge(pulls[lane:], a[lane:], b[lane:], p.rows, p.tokens,
			d.ref[lane:end], d.shift[lane:end], d.constant[lane:end], d.linear[lane:end],
			w.sum[lane:end], w.dot[lane:end])
	}
	for _, dot := range w.dot[:p.rows] {
		if !(math.Abs(float64(dot)) <= math.MaxFloat64) {
			return false
		}
	}
	copy(d.teacher.keptPatch(p), pulls)
	for r := range p.rows {
		total := d.a.moments[p.row+r].Sum
		divergence := float64(w.dot[r]) / total
		sums[2*r] += divergence
		if d.a == d.teacher {
			sums[2*r+1] -= float64(w.sum[r]) / total
		} else {
			sums[2*r+1] += divergence
		}
	}
	return true
}
