package grpo

import (
	"cmp"
	"fmt"
	"math"
)

// SamplerCorrection configures [SamplerWeights]. The zero value truncates each
// token's weight at 2.
type SamplerCorrection struct {
	PerSequence bool    // give every token the product of the sequence's weights
	Cap         float64 // 0 means 2
	Zero        bool    // a weight above Cap becomes 0, not Cap
}

// SamplerWeights returns the Weights of one completion that another engine
// sampled: exp(old − sampler) for each token, held to a cap.
func SamplerWeights(old, sampler []float64, c SamplerCorrection) ([]float64, error) {
	limit := cmp.Or(c.Cap, 2)
	if !(limit > 0) {
		return nil, fmt.Errorf("SamplerWeights: Cap is %v, want a positive value", c.Cap)
	}
	if len(old) != len(sampler) {
		return nil, fmt.Errorf("SamplerWeights: %d old log-probabilities, but %d from the sampler", len(old), len(sampler))
	}
	var sum float64
	for t := range old {
		if !finite(old[t] - sampler[t]) {
			return nil, fmt.Errorf("SamplerWeights: token %d has log-probabilities %v (old) and %v (sampler)",
				t, old[t], sampler[t])
		}
		sum += old[t] - sampler[t]
	}
	weights := make([]float64, len(old))
	for t := range weights {
		weights[t] = math.Exp(old[t] - sampler[t])
		if c.PerSequence {
			weights[t] = math.Exp(sum)
		}
		if weights[t] > limit && c.Zero {
			weights[t] = 0
		}
		weights[t] = min(weights[t], limit)
	}
	return weights, nil
}
