package rl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"

	"github.com/logitless/logitless/dist"
	"github.com/logitless/logitless/train"
)

// Experiment is what [Trainer.Run] trains on, and how it is measured.
type Experiment struct {
	Tasks   []Task  // each is taken once in an epoch, in a seeded order
	Source  *Source // in place of Tasks
	Rewards []Reward
	Prompts int // tasks in a step; 0 means 8

	// HeldOut, if there are any, are evaluated before training, every EvalEvery steps and
	// after the last, with EvalSamples samples each (0 means 1). The weights with the best mean
	// reward on them, which may be the first, are kept in the folder "best" of Schedule.Dir.
	HeldOut                []Task
	EvalEvery, EvalSamples int

	// OnWarning, if set, is told once if the run cannot learn, and once if the
	// reward collapses, on the held-out tasks or in training.
	OnWarning func(message string)
}

// DefaultPrompts is the number of tasks in a step, unless the Experiment says otherwise.
const DefaultPrompts = 8

// Run trains the policy in place, and returns its evaluations from before and after, which
// are zero without held-out tasks. It is a [train.Loop], and stops and resumes as one.
func (t *Trainer) Run(ctx context.Context, e Experiment, s Schedule) (before, after Evaluation, err error) {
	const name = "Trainer.Run"
	e.Prompts = cmp.Or(e.Prompts, DefaultPrompts)
	e.EvalSamples = cmp.Or(e.EvalSamples, 1)
	e.Rewards = t.cfg.allRewards(e.Rewards)
	if err := t.checkExperiment(e); err != nil {
		return before, after, fail(name, err)
	}
	if err := t.startAfresh(e); err != nil {
		return before, after, fail(name, err)
	}
	defer func() { err = errors.Join(err, t.Close()) }()
	if e.Source == nil {
		e.Source = inEpochs(e.Tasks, t.cfg.Seed)
	}
	if t.cfg.Optimizer.Rate, err = s.ChooseRate(t.configuredRate, t.policy, train.Reinforcement); err != nil {
		return before, after, fail(name, err)
	}
	s.State = t.states(e, s.State)
	r := &run{Experiment: e, trainer: t, monitor: newMonitor(e.OnWarning, t.cfg.MaskTruncated, s.Steps)}
	loop, err := r.loop()
	if err != nil {
		return before, after, fail(name, err)
	}
	_, _, err = loop.Run(ctx, s)
	if err != nil || r.first == nil {
		return before, after, fail(name, err)
	}
	return *r.first, r.latest, nil
}

func (t *Trainer) checkExperiment(e Experiment) error {
	var sourceErr error
	switch {
	case e.Source == nil && len(e.Tasks) == 0:
		sourceErr = errors.New("the Experiment has no Tasks")
	case e.Source != nil && len(e.Tasks) > 0:
		sourceErr = errors.New("the Experiment has both Tasks and a Source")
	case e.Source != nil:
		sourceErr = e.Source.check()
	}
	return cmp.Or(
		sourceErr,
		t.checkPrompts(e.Prompts),
		checkRewards(e.Rewards),
		t.checkTasks(e.Tasks),
		fail("held-out", t.checkTasks(e.HeldOut)),
		checkBounds(
			bounded{"Experiment.EvalEvery", e.EvalEvery, 0, math.MaxInt32},
			bounded{"Experiment.EvalSamples", e.EvalSamples, 1, maxCount},
		),
	)
}

// startAfresh drops what earlier steps have left under way, and refuses tasks that the memory cannot hold.
func (t *Trainer) startAfresh(e Experiment) error {
	groups := make([]*group, len(e.Tasks))
	for i, task := range e.Tasks {
		groups[i] = t.newGroup(task, nil)
	}
	return dist.Agree(t.cfg.Ranks, cmp.Or(t.Close(), t.planMemory(groups, e.Prompts)))
}

// states returns the caller's, and those of the trainer.
func (t *Trainer) states(e Experiment, callers map[string]train.State) map[string]train.State {
	states := map[string]train.State{}
	maps.Copy(states, callers)
	if e.Source.State != nil {
		states["rl.Source"] = e.Source.State
	}
	if t.cfg.Lag > 0 {
		states["rl.Lag"] = train.Keep(&t.backlog)
	}
	if t.cfg.ReferenceEvery > 0 {
		states["rl.Reference"] = t.reference
	}
	return states
}

// run is an experiment under way.
type run struct {
	Experiment
	trainer *Trainer
	monitor *monitor

	groups [][]Sample // of the latest step
	first  *Evaluation
	latest Evaluation
}

func (r *run) loop() (train.Loop, error) {
	t := r.trainer
	settings, err := t.settings(r.Experiment)
	loop := train.Loop{
		Model: t.policy, Optimizer: t.optimizer, Ranks: t.cfg.Ranks,
		Step: r.step, Samples: r.samples, Observe: r.monitor.observe,
		Settings: settings,
		Remarks: map[string]string{
			"Loss.Objective": fmt.Sprintf("%T%+[1]v", t.cfg.Loss.Objective),
			"Timeout":        fmt.Sprint(t.cfg.Timeout),
			"Tasks":          fmt.Sprint(len(r.Tasks)),
			"HeldOut":        fmt.Sprint(len(r.HeldOut)),
			"EvalEvery":      fmt.Sprint(r.EvalEvery),
			"EvalSamples":    fmt.Sprint(r.EvalSamples),
		},
	}
	if len(r.HeldOut) > 0 {
		loop.Evaluate = r.evaluate
		loop.EvalEvery = r.EvalEvery
		loop.Best = train.Best{Metric: evalRewardKey, Measure: measure(r.Experiment)}
	}
	return loop, err
}

func (r *run) evaluate(ctx context.Context) (Metrics, error) {
	e, err := r.trainer.evaluate(ctx, r.HeldOut, r.EvalSamples, r.Rewards)
	if err != nil {
		return nil, err
	}
	if r.first == nil {
		r.first = &e
		r.monitor.raisePeaks(e.Metrics())
	}
	r.latest = e
	return e.Metrics(), nil
}

func (r *run) step(ctx context.Context, step int) (metrics Metrics, err error) {
	tasks := supply{
		prompts: r.Prompts,
		pick:    func(_ int, random *rand.Rand) Task { return r.Source.Next(random) },
		observe: r.Source.Observe,
	}
	metrics, r.groups, err = r.trainer.step(ctx, step, tasks, r.Rewards)
	return metrics, err
}
