package main

import "gorgonia.org/tensor"

// team is the processes that run rl together. All draw the same prompts and seeds
// for a step and each takes its share, so the team computes what one process would.
// Rank 0 alone writes files.
type team struct {
	rank, size   int
	sum          func([]float64) error     // over all ranks, in place
	sumGradients func(tensor.Tensor) error // likewise; see nn.AdamWConfig.Reduce
}

var alone = team{size: 1, sum: func([]float64) error { return nil }}

// share returns this rank's part of n items.
func (t team) share(n int) (from, to int) { return n * t.rank / t.size, n * (t.rank + 1) / t.size }
