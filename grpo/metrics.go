package grpo

// Metrics describes a run of a loss. The fields are sums over the unmasked
// tokens, so those of micro-batches and of processes merge exactly; the methods
// give the means, which are 0 without tokens.
type Metrics struct {
	Loss                    float64 // of micro-batches, adds up to the step's if they have a Normalizer
	Tokens                  int
	ClippedLow, ClippedHigh int
	SumKL                   float64 // 0 while Beta is
	SumEntropy              float64 // 0 from LossFromLogProbs
	SumDrift                float64 // of ℓ_old − ℓ
}

// Merge returns the metrics of both runs together.
func (m Metrics) Merge(other Metrics) Metrics {
	return Metrics{
		Loss:        m.Loss + other.Loss,
		Tokens:      m.Tokens + other.Tokens,
		ClippedLow:  m.ClippedLow + other.ClippedLow,
		ClippedHigh: m.ClippedHigh + other.ClippedHigh,
		SumKL:       m.SumKL + other.SumKL,
		SumEntropy:  m.SumEntropy + other.SumEntropy,
		SumDrift:    m.SumDrift + other.SumDrift,
	}
}

func (m Metrics) mean(sum float64) float64 { return sum / float64(max(m.Tokens, 1)) }

// KL returns the mean KL term, against the reference policy.
func (m Metrics) KL() float64 { return m.mean(m.SumKL) }

// Entropy returns the mean entropy.
func (m Metrics) Entropy() float64 { return m.mean(m.SumEntropy) }

// Drift returns the mean of ℓ_old − ℓ, which estimates the KL from the old policy.
func (m Metrics) Drift() float64 { return m.mean(m.SumDrift) }

// ClipShares returns the shares of tokens that were clipped below and above.
func (m Metrics) ClipShares() (low, high float64) {
	return m.mean(float64(m.ClippedLow)), m.mean(float64(m.ClippedHigh))
}
