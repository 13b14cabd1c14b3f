package main

import (
	"cmp"
	"context"
	"maps"

	"github.com/logitless/logitless/examples/toygpt/internal/records"
	"github.com/logitless/logitless/rl"
)

const sftHelp = `Usage: toygpt sft -out FOLDER [-model MODEL] [-eval FILE] [flags] FILE

Teaches a model answers, by supervised fine-tuning. The loss covers the answer and
its end token, not the prompt. The rewards only score -eval.

` + tasksHelp

func sftCommand(in *invocation) error {
	var source modelSource
	t, batch, rewards, eval := newTraining(in, 1000, 2e-3), 64, newRewardFlags(in), newEvaluation(in)
	reader := newTaskReader(in, rewards)
	source.declare(in)
	source.declareNew(in)
	in.count(&batch, "batch", 1, 1<<16, "tasks in a step")
	in.needs("-eval beside it", func() bool { return eval.file != "" }, "reward-command", "eval-samples")
	t.declare()
	in.require("out")
	files, err := in.parse(sftHelp, 1, 1)
	if err != nil {
		return err
	}
	m, err := t.open(source)
	if err != nil {
		return err
	}
	reader.model = m
	tasks, err := records.Map(files[0], reader.toTeach)
	if err != nil {
		return err
	}
	heldOut, err := eval.read(reader)
	if err != nil {
		return err
	}
	t.settings[dataSetting] = digestOfTasks(tasks)
	d := answersOf(tasks, batch)
	if err := in.checkMemory(m.trainingNeeds(rowsFor(batch, d.longest, t.tokenBudget), "-token-budget")...); err != nil {
		return err
	}
	if len(heldOut) == 0 {
		return t.supervise("sft", m, d)
	}
	maxTokens := cmp.Or(longestAnswer(heldOut), longestAnswer(tasks)) // a reward command needs no answers
	return rewards.with(in, reader.fields, func(rewards []rl.Reward) error {
		return t.superviseAndEvaluate(m, d, forTrainer(heldOut, maxTokens), eval.samples, rewards)
	})
}

func (t *training) superviseAndEvaluate(m model, d dataset, heldOut []rl.Task, samples int, rewards []rl.Reward) error {
	evaluate := func(ctx context.Context) (rl.Evaluation, error) {
		return rl.Evaluate(ctx, m.Model, t.in.sampling(m, rl.Default()), heldOut, samples, rewards...)
	}
	before, err := evaluate(t.in.ctx)
	if err != nil {
		return err
	}
	d.evaluate = func(ctx context.Context, metrics rl.Metrics) error {
		e, err := evaluate(ctx)
		maps.Copy(metrics, e.Metrics())
		return err
	}
	if err := t.supervise("sft", m, d); err != nil {
		return err
	}
	after, err := evaluate(t.in.ctx)
	if err == nil {
		t.in.report(len(heldOut), before, after)
	}
	return err
}
