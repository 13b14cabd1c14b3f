package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/train"
	"github.com/logitless/logitless/train/compare"
)

var (
	optimizers = map[string]nn.Rule{"adamw": nil, "muon": nn.Muon{}}
	schedules  = map[string]func(peak float64, warmup, steps int) func(int) float64{
		"cosine": train.Cosine, "wsd": train.WarmupStableDecay,
	}
)

// training holds the flags that every kind of training has.
type training struct {
	in        *invocation
	method    train.Method
	schedule  train.Schedule
	optimizer nn.OptimizerConfig
	shape     func(peak float64, warmup, steps int) func(int) float64

	seed                           int64
	warmup, tokenBudget, evalEvery int

	evaluationOnly []string // flags that may change when this command resumes
	progress       *progress
}

// newTraining takes the default of -steps, where 0 leaves it to the library.
func newTraining(in *invocation, method train.Method, steps int) *training {
	t := &training{in: in, method: method, optimizer: method.Optimizer(), evalEvery: 100}
	presets := map[train.Method][2]string{train.Pretraining: {"wsd", "muon"}}[method]
	t.schedule = train.Schedule{Steps: steps, SaveEvery: 200, Files: []string{curvesName}, Settings: map[string]string{}}
	s, o := &t.schedule, &t.optimizer
	in.then = slices.Insert(in.then, 0, t.adoptRecordedFlags)
	in.count(&s.Steps, "steps", min(steps, 1), many, "steps in the whole run; 0 chooses them for the model and the data")
	in.count(&t.warmup, "warmup", 0, many, "steps over which the rate rises (default a few)")
	in.amount(&o.Rate, "rate", "highest learning rate (default one that suits the model)")
	choose(in, &t.shape, "schedule", cmp.Or(presets[0], "cosine"), schedules, "the rate's shape; wsd has a plateau")
	choose(in, &o.Matrices, "optimizer", cmp.Or(presets[1], "adamw"), optimizers, "the update of matrices")
	in.amount(&o.Decay, "decay", "weight decay")
	in.amount(&o.MaxNorm, "clip", "bound on the gradient's norm; 0 means none")
	in.amount(&o.Beta1, "adam-beta1", "AdamW's decay of the gradient's mean")
	in.amount(&o.Beta2, "adam-beta2", "AdamW's decay of the gradient's square")
	in.amount(&o.Eps, "adam-eps", "AdamW's term beside the gradient's root mean square")
	in.check("adam-eps", "more than 0", func() bool { return o.Eps > 0 })
	in.flags.Int64Var(&t.seed, "seed", 1, "decides new weights, batches and samples")
	in.count(&t.tokenBudget, "token-budget", 0, many, "tokens in one pass through the model (default what fits)")
	in.flags.StringVar(&s.Dir, "out", "", "`folder` for the checkpoint and the logs")
	in.flags.BoolVar(&s.Resume, "resume", false, "go on from the checkpoint in -out, if there is one")
	in.flags.BoolVar(&s.SaveBFloat16, "save-bfloat16", false, "round the saved weights to bfloat16")
	in.count(&s.SaveEvery, "save-every", 1, many, "steps between checkpoints; a run also saves when it ends or fails")
	in.count(&t.evalEvery, "eval-every", 1, many, "steps between evaluations")
	in.check("out", "a folder, not a file", func() bool {
		info, err := os.Stat(s.Dir)
		return err != nil || info.IsDir()
	})
	in.check("resume", "-out beside it", func() bool { return !s.Resume || s.Dir != "" })
	in.deviceFlags()
	in.then = append(in.then, in.connectGPUs)
	return t
}

// chooseRate completes the optimiser and the schedule, whose Steps are known by now.
func (t *training) chooseRate(m model) (err error) {
	if t.method == train.Pretraining && t.optimizer.Matrices == nil {
		t.method = train.Supervised // whose rate suits AdamW
	}
	if !t.in.given("rate") && !t.in.adopted["rate"] {
		if t.optimizer.Rate, err = t.schedule.ChooseRate(t.optimizer.Rate, m.Model, t.method); err != nil {
			return err
		}
	}
	if !t.in.given("warmup") && !t.in.adopted["warmup"] {
		t.warmup = t.method.Warmup(t.schedule.Steps)
	}
	t.schedule.Rate = t.shape(t.optimizer.Rate, t.warmup, t.schedule.Steps)
	t.in.logf("%d steps, at a rate of up to %.3g\n", t.schedule.Steps, t.optimizer.Rate)
	return nil
}

// run calls do with a schedule that shows its progress, and a context that Ctrl-C cancels.
func (t *training) run(label string, do func(context.Context, train.Schedule) error) error {
	ctx, release := train.Interruptible(t.in.ctx, func() {
		t.in.abort()
		os.Exit(interruptedStatus)
	})
	defer release()
	t.recordFlags()
	s, drawn := t.schedule, 0
	s.OnStart = func(step int) {
		if step > 0 {
			t.in.logf("resuming %s after step %d\n", s.Dir, step)
		}
		t.progress = newProgress(t.in.stderr, label, step, s.Steps)
	}
	s.OnStep = func(metrics train.Metrics) error { return t.progress.update(metrics) }
	s.OnSave = func(history []train.Metrics) error {
		// Drawing takes longer as the history grows, so it must become rarer.
		if len(history) < drawn+drawn/4 {
			return nil
		}
		drawn = len(history)
		return t.draw(history)
	}
	err := do(ctx, s)
	t.progress.endLine()
	if t.progress != nil && s.Dir != "" && t.in.ranks.Rank() == 0 {
		if report, _ := train.ReadReport(s.Dir); len(report.Metrics) > drawn { // a run that fails at once has no log
			err = errors.Join(err, t.draw(report.Metrics))
		}
	}
	return t.advise(err)
}

func (t *training) draw(run []train.Metrics) error {
	return overview.draw(filepath.Join(t.schedule.Dir, curvesName), []compare.Group{{Runs: [][]train.Metrics{run}}})
}

// advise adds to an error the flag that deals with it.
func (t *training) advise(err error) error {
	switch dir, p := t.schedule.Dir, t.progress; {
	case errors.Is(err, context.Canceled) && dir != "" && p != nil:
		return fmt.Errorf("%w after step %d, which is saved in %s: add -resume to go on", errInterrupted, p.done, dir)
	case errors.Is(err, context.Canceled):
		return errInterrupted
	case errors.Is(err, train.ErrOccupied):
		return fmt.Errorf("%w: add -resume to go on from it, or name another folder", err)
	case errors.Is(err, train.ErrDiverged):
		return fmt.Errorf("%w; try a lower -rate", err)
	}
	return err
}

// fit takes supervised steps.
func (t *training) fit(label string, m model, d train.Data, cfg train.Config) (before, after train.Metrics, err error) {
	t.schedule.Steps = cmp.Or(t.schedule.Steps, cfg.StepsFor(m.Model, d))
	if err := t.chooseRate(m); err != nil {
		return nil, nil, err
	}
	cfg.Optimizer, cfg.Seed, cfg.Ranks = t.optimizer, t.seed, t.in.ranks
	cfg.TokenBudget, cfg.EvalEvery = t.tokenBudget, t.evalEvery
	err = t.run(label, func(ctx context.Context, s train.Schedule) error {
		before, after, err = train.Fit(ctx, m.Model, d, cfg, s)
		return err
	})
	return before, after, err
}
