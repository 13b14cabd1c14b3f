package cpu

import (
	"slices"

	"github.com/logitless/logitless/internal/kernel"
)

// addTotals adds the logits of a patch to each row's Moments.Total.
func (s *sweep[F]) addTotals(w *worker[F], p *patch[F], moments []kernel.Moments) {
	totals := w.sum[:p.width]
	clear(totals)
	for t := range p.tokens {
		s.Add(totals, totals, row(p.z, t, p.width))
	}
	for r := range moments {
		moments[r].Total += float64(totals[r])
	}
}

// addUniform adds each row's LogitGrad.Uniform to a patch of gradients.
func (g *backward[F]) addUniform(p *patch[F]) {
	if !slices.ContainsFunc(g.uniform, func(x F) bool { return x != 0 }) {
		return
	}
	if g.Batch.Softcap == 0 {
		for t := range p.tokens {
			dz := p.z[t*p.width:][:p.rows]
			g.Add(dz, dz, g.uniform[:p.rows])
		}
		return
	}
	for i, s := range g.sources {
		z := g.forward.kept[s.offset+p.token*s.stride:]
		for t := range p.tokens {
			tanh := z[t*s.stride] * g.invCap[i]
			p.z[t*p.width+i] += g.uniform[i] * max(1-tanh*tanh, 0)
		}
	}
}
