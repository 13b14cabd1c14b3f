package dist

import (
	"fmt"
	"unsafe"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/logitless/logitless/grpo"
	"github.com/logitless/logitless/internal/graph"
)

// Sum returns the sums of values over the ranks, with the same bits on each.
func Sum(g Group, values ...float64) ([]float64, error) {
	all, err := gather(g, values, nil)
	if err != nil {
		return nil, err
	}
	sums := make([]float64, len(values))
	for _, rank := range all {
		for i, x := range rank {
			sums[i] += x
		}
	}
	return sums, nil
}

// Normalizer is [grpo.Config.Normalizer] for a step whose sequences are spread
// over the ranks, given this rank's counts. With it, the summed gradients are
// those of one process with the whole batch, however unequal the shares.
func Normalizer(g Group, cfg grpo.Config, sequences, tokens int) (float64, error) {
	sums, err := Sum(g, float64(sequences), float64(tokens))
	if err != nil {
		return 0, err
	}
	return cfg.Normalizer(int(sums[0]), int(sums[1])), nil
}

// MergeMetrics merges every rank's metrics.
func MergeMetrics(g Group, m grpo.Metrics) (grpo.Metrics, error) {
	s, err := Sum(g, m.Loss, float64(m.Tokens), float64(m.ClippedLow), float64(m.ClippedHigh),
		m.SumKL, m.SumEntropy, m.SumDrift)
	if err != nil {
		return grpo.Metrics{}, err
	}
	return grpo.Metrics{
		Loss: s[0], Tokens: int(s[1]), ClippedLow: int(s[2]), ClippedHigh: int(s[3]),
		SumKL: s[4], SumEntropy: s[5], SumDrift: s[6],
	}, nil
}

// SumGradients sums the gradients of params over the ranks, in place, between a
// run and a step of a stock solver. For package nn, set OptimizerConfig.Reduce to
// the Group's Sum instead.
func SumGradients(g Group, params ...*gorgonia.Node) error {
	gradients, err := gradientsOf(params)
	if err := Agree(g, err); err != nil {
		return graph.Fail("SumGradients", err)
	}
	for _, t := range gradients {
		if err := g.Sum(t); err != nil {
			return graph.Fail("SumGradients", err)
		}
	}
	return nil
}

// gradientsOf lists each gradient once: after RunAll, a and b in a + b share theirs.
func gradientsOf(params gorgonia.Nodes) (gradients []tensor.Tensor, err error) {
	seen := map[uintptr]bool{}
	for i, n := range params {
		if n == nil {
			return nil, fmt.Errorf("parameter %d is nil", i)
		}
		value, err := n.Grad()
		if err != nil || value == nil {
			return nil, fmt.Errorf("%s has no gradient yet", n.Name())
		}
		if seen[value.Uintptr()] {
			continue
		}
		seen[value.Uintptr()] = true
		switch v := value.(type) {
		case *gorgonia.F32:
			gradients = append(gradients, asVector((*float32)(v)))
		case *gorgonia.F64:
			gradients = append(gradients, asVector((*float64)(v)))
		case tensor.Tensor:
			gradients = append(gradients, v)
		default:
			return nil, fmt.Errorf("the gradient of %s is a %T, not a float", n.Name(), v)
		}
	}
	return gradients, nil
}

// asVector returns a tensor in the memory of a scalar.
func asVector[F float32 | float64](scalar *F) tensor.Tensor {
	return tensor.New(tensor.WithShape(1), tensor.WithBacking(unsafe.Slice(scalar, 1)))
}
