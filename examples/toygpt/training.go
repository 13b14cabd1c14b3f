package main

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"

	"github.com/logitless/logitless/examples/toygpt/internal/curves"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/rl"
	"github.com/logitless/logitless/train"
)

// training holds the flags that every kind of training has.
type training struct {
	in *invocation

	steps, warmup int
	adamW         nn.AdamWConfig
	seed          int64
	tokenBudget   int

	out                  string
	resume, saveBFloat16 bool
	saveEvery, evalEvery int

	settings map[string]string // what a resumed run must share with this one, beside its flags or in place of one
	progress *progress
}

func newTraining(in *invocation, steps int, rate float64) *training {
	return &training{
		in: in, steps: steps, warmup: 20, adamW: nn.DefaultAdamW(rate), seed: 1, tokenBudget: train.DefaultTokenBudget,
		saveEvery: 200, evalEvery: 100, settings: map[string]string{},
	}
}

func (t *training) declare() {
	in := t.in
	in.count(&t.steps, "steps", 1, many, "steps in the whole run")
	in.count(&t.warmup, "warmup", 0, many, "steps over which the rate rises; it then falls along a cosine, to a tenth")
	in.amount(&t.adamW.Rate, "rate", "highest learning rate")
	in.amount(&t.adamW.Decay, "decay", "weight decay")
	in.amount(&t.adamW.MaxNorm, "clip", "bound on the gradient's norm; 0 means none")
	in.amount(&t.adamW.Beta1, "adam-beta1", "AdamW's decay of the gradient's mean")
	in.amount(&t.adamW.Beta2, "adam-beta2", "AdamW's decay of the gradient's square")
	in.amount(&t.adamW.Eps, "adam-eps", "AdamW's term beside the gradient's root mean square")
	in.flags.Int64Var(&t.seed, "seed", t.seed, "decides new weights, batches and samples")
	in.count(&t.tokenBudget, "token-budget", 1, many, "tokens in one pass through the model; it bounds memory, and changes results only by rounding")
	in.flags.StringVar(&t.out, "out", "", "`folder` for the checkpoint and the logs")
	in.flags.BoolVar(&t.resume, "resume", false, "go on from the checkpoint in -out, if there is one; repeat the other flags")
	in.flags.BoolVar(&t.saveBFloat16, "save-bfloat16", false, "round the saved weights to bfloat16")
	in.count(&t.saveEvery, "save-every", 1, many, "steps between checkpoints; the last step and Ctrl-C save too")
	in.count(&t.evalEvery, "eval-every", 1, many, "steps between evaluations")
	in.check("out", "a folder, not a file", func() bool {
		info, err := os.Stat(t.out)
		return err != nil || info.IsDir()
	})
	in.check("resume", "-out beside it", func() bool { return !t.resume || t.out != "" })
	in.deviceFlags()
}

// run calls train with a schedule that shows its progress, and a context that Ctrl-C cancels.
func (t *training) run(label string, train func(context.Context, rl.Schedule) error) error {
	ctx, release := t.in.interruptible()
	defer release()
	done := 0
	err := train(ctx, rl.Schedule{
		Steps: t.steps, Rate: rl.Cosine(t.adamW.Rate, t.warmup, t.steps),
		Dir: t.out, Resume: t.resume, SaveBFloat16: t.saveBFloat16, SaveEvery: t.saveEvery, Settings: t.allSettings(),
		OnStart: func(step int) {
			t.announce(step)
			done, t.progress = step, newProgress(t.in.stderr, label, step, t.steps)
		},
		OnStep: func(metrics rl.Metrics) error {
			done++
			t.progress.update(metrics)
			return nil
		},
		OnSave: func(history []rl.Metrics) error {
			return curves.Draw(filepath.Join(t.out, curvesName), []curves.Series{{Runs: []curves.Run{history}}})
		},
	})
	t.progress.endLine()
	return t.advise(err, done)
}

func (t *training) announce(step int) {
	if step > 0 {
		t.in.logf("resuming %s after step %d\n", t.out, step)
	} else if t.resume {
		t.in.logf("%s holds no checkpoint yet, so the run starts from its beginning\n", t.out)
	}
}

// advise adds to an error the flag that deals with it.
func (t *training) advise(err error, done int) error {
	switch {
	case errors.Is(err, context.Canceled) && t.out != "" && done > 0:
		return fmt.Errorf("%w after step %d, which is saved in %s: add -resume to go on", errInterrupted, done, t.out)
	case errors.Is(err, context.Canceled):
		return errInterrupted
	case errors.Is(err, train.ErrOccupied):
		return fmt.Errorf("%w: add -resume to go on from it, or name another folder", err)
	case errors.Is(err, rl.ErrDiverged):
		return fmt.Errorf("%w; try a lower -rate", err)
	}
	return err
}

// random returns the random numbers for one purpose in one step. They follow from
// the seed and the step, which are thus all the random state that a checkpoint needs.
func random(seed int64, step int, purpose string) *rand.Rand {
	return rand.New(rand.NewChaCha8(sha256.Sum256(fmt.Appendf(nil, "%d %d %s", seed, step, purpose))))
}
