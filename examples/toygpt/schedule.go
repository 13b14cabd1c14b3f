package main

import (
	"crypto/sha256"
	"fmt"
	"math/rand/v2"

	"github.com/logitless/logitless/nn"
)

// schedule holds what every kind of training is told.
type schedule struct {
	steps, warmup int
	adamW         nn.AdamWConfig
	seed          int64

	out                  string
	resume, saveBFloat16 bool
	saveEvery, evalEvery int
}

func newSchedule(steps int, rate float64) schedule {
	return schedule{steps: steps, warmup: 20, adamW: nn.DefaultAdamW(rate), seed: 1, saveEvery: 200, evalEvery: 100}
}

func (s *schedule) declare(in *invocation) {
	const many = 1 << 30
	in.count(&s.steps, "steps", 1, many, "steps in the whole run")
	in.count(&s.warmup, "warmup", 0, many, "steps over which the rate rises; it then falls along a cosine, to a tenth")
	in.amount(&s.adamW.Rate, "rate", "highest learning rate")
	in.amount(&s.adamW.Decay, "decay", "weight decay")
	in.amount(&s.adamW.MaxNorm, "clip", "bound on the gradient's norm; 0 means none")
	in.flags.Int64Var(&s.seed, "seed", s.seed, "decides new weights, batches and samples")
	in.flags.StringVar(&s.out, "out", "", "`folder` for the checkpoint, "+metricsName+" and "+curvesName)
	in.flags.BoolVar(&s.resume, "resume", false, "go on from the checkpoint in -out; repeat the other flags")
	in.flags.BoolVar(&s.saveBFloat16, "save-bfloat16", false, "round the saved weights to bfloat16")
	in.count(&s.saveEvery, "save-every", 1, many, "steps between checkpoints; the last step and Ctrl-C save too")
	in.count(&s.evalEvery, "eval-every", 1, many, "steps between evaluations")
	in.check("resume", "-out beside it", func() bool { return !s.resume || s.out != "" })
	in.deviceFlags()
}

// random returns the random numbers for one purpose in one step. They follow from
// the seed and the step, which are thus all the random state that a checkpoint needs.
func random(seed int64, step int, purpose string) *rand.Rand {
	return rand.New(rand.NewChaCha8(sha256.Sum256(fmt.Appendf(nil, "%d %d %s", seed, step, purpose))))
}
