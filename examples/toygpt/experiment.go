package main

import (
	"context"

	"github.com/logitless/logitless/rl"
	"github.com/logitless/logitless/train"
)

// experiment is a run of reinforcement learning, as the flags of rl and of the built-in task describe it.
type experiment struct {
	*training
	config *rl.Config
	loss   *lossFlags
	plan   rl.Experiment
}

// newExperiment takes the flags' defaults from c, but for the number of prompts.
func newExperiment(t *training, c *rl.Config, prompts int) *experiment {
	in := t.in
	e := &experiment{training: t, config: c, loss: newLossFlags(in), plan: rl.Experiment{Prompts: prompts}}
	in.count(&e.plan.Prompts, "prompts", 1, 4096, "prompts in a step")
	in.count(&c.GroupSize, "group", 2, 1024, "completions of each prompt")
	in.count(&c.Epochs, "updates", 1, 1024, "passes over a step's completions, each with one update for every mini-batch")
	in.count(&c.MiniBatches, "mini-batches", 1, 4096, "disjoint parts that a step's prompts are cut into")
	in.check("mini-batches", "at most -prompts", func() bool { return c.MiniBatches <= e.plan.Prompts })
	in.check("temperature", "more than 0", func() bool { return c.Sampling.Temperature > 0 })
	in.flags.BoolVar(&c.MaskTruncated, "mask-truncated", false, "leave completions that were cut off out of the loss")
	in.count(&c.LengthPenalty, "length-penalty", 0, 1<<17, "DAPO's soft penalty, over the last so many of -max-tokens")
	in.count(&c.Refills, "refills", 0, 1024, "the most extra rounds that replace groups whose rewards are all equal")
	in.count(&c.Lag, "lag", 0, 1024, "steps for which a long completion may go on, while shorter ones are trained on")
	in.count(&c.ReferenceEvery, "reference-every", 0, many, "steps after which the KL's reference follows the policy")
	in.flags.BoolVar(&c.ShuffleRewards, "shuffle-rewards", false, "a control: give each completion another's reward")
	return e
}

// run trains m, and reports its reward on the held-out tasks before and after.
func (e *experiment) run(m model) error {
	if err := e.chooseRate(m); err != nil {
		return err
	}
	cfg := *e.config
	cfg.Loss, cfg.Scaling = e.loss.loss, e.loss.scaling
	cfg.Optimizer, cfg.Seed, cfg.TokenBudget = e.optimizer, e.seed, e.tokenBudget
	trainer, err := rl.New(m.Model, cfg)
	if err != nil {
		return err
	}
	e.plan.EvalEvery = e.evalEvery
	e.plan.OnWarning = func(warning string) {
		e.progress.endLine()
		e.in.warn(warning)
	}
	var before, after rl.Evaluation
	err = e.training.run("rl", func(ctx context.Context, s train.Schedule) error {
		before, after, err = trainer.Run(ctx, e.plan, s)
		return err
	})
	if err == nil && len(e.plan.HeldOut) > 0 {
		e.in.printf("%s", rl.Summary(before, after))
	}
	return err
}
