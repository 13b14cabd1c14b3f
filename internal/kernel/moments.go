package kernel

import "math"

// NoMoments returns the Moments of no tokens, which Merge leaves unchanged.
func NoMoments() Moments { return Moments{Ref: math.Inf(-1), Target: math.Inf(-1)} }

// LogSumExp returns ln Σ exp(z).
func (m Moments) LogSumExp() float64 { return m.Ref + Log(m.Sum) }

// LogProb returns the log-probability of a token whose logit is z.
func (m Moments) LogProb(z float64) float64 { return z - m.Ref - Log(m.Sum) }

// Entropy returns −Σ p·ln p.
func (m Moments) Entropy() float64 { return Log(m.Sum) - m.Dot/m.Sum }

// Stats returns LogProb(m.Target), LogSumExp and Entropy, to the bit, for one logarithm.
func (m *Moments) Stats() (logProb, logSumExp, entropy float64) {
	logSum := Log(m.Sum)
	return m.Target - m.Ref - logSum, m.Ref + logSum, logSum - m.Dot/m.Sum
}

// Merge returns the Moments of two disjoint sets of tokens together.
func (m Moments) Merge(o Moments) Moments {
	if o.Ref > m.Ref || m.Sum == 0 {
		m, o = o, m
	}
	m.Target = max(m.Target, o.Target)
	m.Total += o.Total
	if o.Sum != 0 {
		shift := o.Ref - m.Ref
		weight := math.Exp(shift)
		m.Sum += weight * o.Sum
		m.Dot += weight * (o.Dot + shift*o.Sum)
	}
	return m
}
