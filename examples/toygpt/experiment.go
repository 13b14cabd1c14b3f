package main

import (
	"cmp"
	"context"
	"errors"
	"strconv"

	"github.com/logitless/logitless/rl"
)

// experiment is a run of reinforcement learning, as the flags of rl and of the built-in task describe it.
type experiment struct {
	*training
	config      rl.Config
	loss        *lossFlags
	prompts     int
	microBatch  int
	maxTokens   int // 0 is the longest answer's
	evalSamples int
}

func newExperiment(t *training, prompts int) *experiment {
	e := &experiment{training: t, config: rl.Default(), loss: newLossFlags(t.in), prompts: prompts, evalSamples: 1}
	in, c := t.in, &e.config
	c.GroupSize, c.Epochs, c.MiniBatches, c.Sampling.Temperature = 8, 2, 1, 1
	in.count(&e.prompts, "prompts", 1, 4096, "prompts in a step")
	in.count(&c.GroupSize, "group", 2, 1024, "completions of each prompt")
	in.count(&c.Epochs, "updates", 1, 1024, "passes over the completions of a step, each with one update for every mini-batch")
	in.count(&c.MiniBatches, "mini-batches", 1, 4096, "disjoint parts that a step's prompts are cut into")
	in.check("mini-batches", "at most -prompts", func() bool { return c.MiniBatches <= e.prompts })
	in.count(&e.microBatch, "micro-batch", 0, 1<<22, "sets -token-budget to so many of the longest sequences")
	in.needs("none beside -token-budget", func() bool { return !in.given("token-budget") }, "micro-batch")

	in.amount(&c.Sampling.Temperature, "temperature", "of the policy, in sampling and in the loss")
	in.check("temperature", "more than 0", func() bool { return c.Sampling.Temperature > 0 })
	in.samplingFlags(&c.Sampling)

	in.flags.BoolVar(&c.MaskTruncated, "mask-truncated", false, "leave completions that were cut off out of the loss")
	in.count(&c.LengthPenalty, "length-penalty", 0, 1<<17, "DAPO's soft penalty, which falls from 0 to -1 over the last so many tokens that a completion may have")
	in.count(&c.Refills, "refills", 0, 1024, "dynamic sampling: the most extra rounds that replace groups whose rewards are all equal")
	in.flags.BoolVar(&c.ShuffleRewards, "shuffle-rewards", false, "give each completion another's reward: a control, which should learn nothing")
	t.declare()
	return e
}

// run trains m, and reports its reward on the held-out tasks before and after.
func (e *experiment) run(m model, tasks, heldOut []task, rewards []rl.Reward) error {
	cfg, err := e.configFor(m, tasks)
	if err != nil {
		return err
	}
	trainer, err := rl.New(m.Model, cfg)
	if err != nil {
		return err
	}
	plan := rl.Experiment{
		Tasks: forTrainer(tasks, 0), HeldOut: forTrainer(heldOut, cmp.Or(e.maxTokens, longestAnswer(heldOut))),
		Rewards: rewards, Prompts: e.prompts, EvalEvery: e.evalEvery, EvalSamples: e.evalSamples,
		OnWarning: func(warning string) {
			e.progress.endLine()
			e.in.logf("warning: %s\n", warning)
		},
	}
	e.settings[dataSetting], e.settings["-max-tokens"] = digestOfTasks(tasks), strconv.Itoa(cfg.Sampling.MaxTokens)
	var before, after rl.Evaluation
	err = e.training.run("rl", func(ctx context.Context, s rl.Schedule) (err error) {
		before, after, err = trainer.Run(ctx, plan, s)
		return err
	})
	if err == nil {
		e.in.report(len(heldOut), before, after)
	}
	return err
}

// configFor works out the settings that follow from the model and the tasks.
func (e *experiment) configFor(m model, tasks []task) (rl.Config, error) {
	cfg := e.in.sampling(m, e.config)
	if cfg.Sampling.MaxTokens = cmp.Or(e.maxTokens, longestAnswer(tasks)); cfg.Sampling.MaxTokens == 0 {
		return cfg, errors.New("the tasks have no answers to take a completion's length from: give -max-tokens")
	}
	if cfg.LengthPenalty > cfg.Sampling.MaxTokens {
		return cfg, e.in.usage("-length-penalty is %d, but a completion has at most %d tokens", cfg.LengthPenalty, cfg.Sampling.MaxTokens)
	}
	cfg.Loss, cfg.Scaling = e.loss.config(cfg.Sampling.MaxTokens), e.loss.scaling
	cfg.Optimizer, cfg.Seed, cfg.Ranks = e.adamW, e.seed, e.in.ranks

	length := min(longest(tasks, func(t task) int { return len(t.Prompt) })+cfg.Sampling.MaxTokens, m.Config().Context)
	cfg.TokenBudget = rowsFor(e.prompts*cfg.GroupSize, length, cmp.Or(e.microBatch*length, e.tokenBudget))
	return cfg, e.in.checkMemory(m.trainingNeeds(cfg.TokenBudget, "-token-budget or -micro-batch")...)
}
