package rl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"time"
)

// Experiment is what [Trainer.Run] trains on, and how it is measured.
type Experiment struct {
	Tasks   []Task
	Rewards []Reward
	Prompts int // tasks in a step, drawn at random with replacement

	// HeldOut, if there are any, are evaluated before training, every EvalEvery steps and
	// after the last, with EvalSamples samples each (0 means 1). The weights with the
	// best mean reward on them are kept in the folder "best" of Schedule.Dir.
	HeldOut                []Task
	EvalEvery, EvalSamples int

	// OnWarning, if set, is told once if the run cannot learn, and once if the
	// reward collapses, on the held-out tasks or in training.
	OnWarning func(message string)
}

// Run trains the policy in place, and returns its evaluations from before and after,
// which are zero without held-out tasks. To resume, call it as the first time, on the
// model that the run started from: the result is that of an unbroken run, to the bit.
//
// When ctx is done, Run finishes the step under way, saves it, and returns ctx's error.
func (t *Trainer) Run(ctx context.Context, e Experiment, s Schedule) (before, after Evaluation, err error) {
	const name = "Trainer.Run"
	if s.Rate == nil {
		s.Rate = func(int) float64 { return t.cfg.Optimizer.Rate }
	}
	e.EvalSamples = cmp.Or(e.EvalSamples, 1)
	if err := t.checkExperiment(e); err != nil {
		return before, after, fail(name, err)
	}
	r := &run{Experiment: e, trainer: t, loop: loop{Schedule: s, model: t.policy, optimizer: t.optimizer, ranks: t.cfg.Ranks}}
	r.loop.record = r.record
	r.loop.remarks = []setting{
		{"Loss.Objective", fmt.Sprintf("%T%+[1]v", t.cfg.Loss.Objective)}, set("TokenBudget", t.cfg.TokenBudget), set("Timeout", t.cfg.Timeout),
		set("Tasks", len(e.Tasks)), set("HeldOut", len(e.HeldOut)), set("EvalEvery", e.EvalEvery), set("EvalSamples", e.EvalSamples),
	}
	if err := r.loop.open(func() ([]setting, error) { return t.settings(e) }); err != nil {
		return before, after, fail(name, err)
	}
	before, after, err = r.train(ctx)
	return before, after, fail(name, errors.Join(err, r.loop.close()))
}

func (t *Trainer) checkExperiment(e Experiment) error {
	if len(e.Tasks) == 0 {
		return errors.New("the Experiment has no Tasks")
	}
	model := t.policy.Config()
	return cmp.Or(
		t.checkPrompts(e.Prompts), checkRewards(e.Rewards), checkTasks(model, e.Tasks...), fail("held-out", checkTasks(model, e.HeldOut...)),
		checkBounds(bounded{"Experiment.EvalEvery", e.EvalEvery, 0, 1<<31 - 1}, bounded{"Experiment.EvalSamples", e.EvalSamples, 1, maxCount}),
	)
}

// run is an experiment under way.
type run struct {
	Experiment
	trainer *Trainer
	loop    loop
	monitor monitor

	groups [][]Sample  // of the latest step
	latest *Evaluation // of a step of this call
}

func (r *run) train(ctx context.Context) (before, after Evaluation, err error) {
	r.monitor = monitor{warn: r.OnWarning, cfg: &r.trainer.cfg, patience: min(patience, r.loop.Steps), peaks: map[string]Estimate{}}
	if len(r.HeldOut) > 0 {
		if before, err = r.evaluate(ctx); err != nil {
			return before, after, err
		}
		r.monitor.raisePeaks(before.Metrics())
	}
	// A step that has begun is finished, so that there is always a whole one to save.
	steady := context.WithoutCancel(ctx)
	if err := r.loop.run(ctx, func(step int) (Metrics, error) { return r.step(steady, step, before) }); err != nil {
		return before, after, err
	}
	switch {
	case r.latest != nil:
		after = *r.latest
	case len(r.HeldOut) > 0: // the checkpoint was at the last step already
		after, err = r.evaluate(ctx)
	}
	return before, after, err
}

func (r *run) evaluate(ctx context.Context) (Evaluation, error) {
	e, err := r.trainer.evaluate(ctx, r.HeldOut, r.EvalSamples, r.Rewards)
	return e, fail("evaluating", err)
}

func (r *run) step(ctx context.Context, step int, before Evaluation) (metrics Metrics, err error) {
	pick := func(_ int, random *rand.Rand) Task { return r.Tasks[random.IntN(len(r.Tasks))] }
	metrics, r.groups, err = r.trainer.step(ctx, step, r.Prompts, pick, r.Rewards)
	if err != nil || len(r.HeldOut) == 0 {
		return metrics, err
	}
	if step == 0 {
		metrics[evalRewardKey+beforeSuffix], metrics[evalGreedyKey+beforeSuffix] = before.Mean.Value, before.Greedy.Value
	}
	if !r.loop.due(step+1, r.EvalEvery) {
		return metrics, nil
	}
	defer stopwatch(metrics).add("evaluate", time.Now())
	e, err := r.evaluate(ctx)
	if err != nil {
		return nil, err
	}
	r.latest = &e
	maps.Copy(metrics, e.Metrics())
	return metrics, nil
}

// record gives any warning, logs samples, and keeps the weights if they are the best so far.
func (r *run) record(metrics Metrics) error {
	l := &r.loop
	r.monitor.observe(l.history, metrics)
	if l.folder == nil {
		return nil
	}
	if err := r.logSamples(); err != nil || !isBest(l.history, metrics) {
		return err
	}
	if err := l.probe.check(); err != nil {
		return err
	}
	return l.save(filepath.Join(l.Dir, bestName), nil)
}

func isBest(history []Metrics, m Metrics) bool {
	reward, evaluated := m[evalRewardKey]
	return evaluated && !slices.ContainsFunc(history, func(earlier Metrics) bool {
		was, evaluated := earlier[evalRewardKey]
		return evaluated && was >= reward
	})
}
