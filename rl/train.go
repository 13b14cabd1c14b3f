package rl

import "github.com/logitless/logitless/train"

// Schedule says how long a run goes on, and what it keeps.
type Schedule = train.Schedule

// Metrics describes a step. docs/rl.md explains every key; the main ones are "reward",
// "length", "truncated", "no_signal", "loss", "entropy", "kl", "clipped" and "gradient_norm".
type Metrics = train.Metrics

// ErrDiverged is [train.ErrDiverged], with which [Trainer.Run] ends if it ruins the model.
var ErrDiverged = train.ErrDiverged

// Cosine is [train.Cosine].
func Cosine(peak float64, warmup, steps int) func(step int) float64 {
	return train.Cosine(peak, warmup, steps)
}

// ReadMetrics is [train.ReadMetrics].
func ReadMetrics(path string) ([]Metrics, error) { return train.ReadMetrics(path) }
