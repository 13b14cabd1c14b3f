package main

import (
	"context"
	"math/rand/v2"

	"gorgonia.org/gorgonia"

	"github.com/logitless/logitless/grpo"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
	"github.com/logitless/logitless/rl"
	"github.com/logitless/logitless/train"
)

// batchStream names the random numbers that draw a batch. Checkpoints resume by it, so it cannot change.
const batchStream = "lessons"

// dataset is what pretrain and sft teach: the completions of sequences.
type dataset struct {
	batch, longest int // sequences in a step, and tokens in one
	draw           func(*rand.Rand) grpo.Sequence

	// evaluate, if set, adds to the metrics of every so many steps.
	evaluate func(context.Context, rl.Metrics) error
}

func answersOf(tasks []task, batch int) dataset {
	length := longest(tasks, func(t task) int { return len(t.Prompt) + len(t.answerIDs) })
	return dataset{batch: batch, longest: length, draw: func(r *rand.Rand) grpo.Sequence {
		t := tasks[r.IntN(len(tasks))]
		return grpo.Sequence{Prompt: t.Prompt, Completion: t.answerIDs}
	}}
}

// supervise trains m on d.
func (t *training) supervise(label string, m model, d dataset) error {
	learner, err := newLearner(m.Model, t.adamW, rowsFor(d.batch, d.longest, t.tokenBudget))
	if err != nil {
		return err
	}
	batch := make([]grpo.Sequence, d.batch)
	return t.run(label, func(ctx context.Context, s rl.Schedule) error {
		_, _, err := train.Loop{Model: m.Model, Optimizer: learner.optimizer, Step: func(ctx context.Context, step int) (rl.Metrics, error) {
			r := random(t.seed, step, batchStream)
			for i := range batch {
				batch[i] = d.draw(r)
			}
			metrics, err := learner.update(batch)
			if due := (step+1)%t.evalEvery == 0 || step+1 == t.steps; due && err == nil && d.evaluate != nil {
				err = d.evaluate(context.WithoutCancel(ctx), metrics) // Ctrl-C lets the step finish
			}
			return metrics, err
		}}.Run(ctx, s)
		return err
	})
}

// crossEntropy is the loss as a [grpo.Objective], which can divide by the tokens of a
// whole batch, so that the gradients of its passes simply add up.
type crossEntropy struct{}

func (crossEntropy) Term(t grpo.Token) grpo.Term { return grpo.Term{Loss: -t.LogProb, DLogProb: -1} }

// learner updates a model on batches.
type learner struct {
	*packedGraph
	optimizer *nn.AdamW
	result    *grpo.Result
}

func newLearner(m *nn.Model, cfg nn.AdamWConfig, rows int) (l learner, err error) {
	if l.optimizer, err = nn.NewAdamW(m, cfg); err != nil {
		return l, err
	}
	g := gorgonia.NewGraph()
	if err := l.optimizer.Attach(g); err != nil {
		return l, err
	}
	if l.packedGraph, err = newPackedGraph(m, g, grpo.Layout{Rows: rows, Normalizer: true}); err != nil {
		return l, err
	}
	if l.result, err = grpo.Loss(l.head, l.hidden, l.feed.Batch, grpo.Config{Objective: crossEntropy{}}, ops.WithDevice(m.Device())); err != nil {
		return l, err
	}
	if _, err := gorgonia.Grad(l.result.Loss, m.Parameters(g)...); err != nil {
		return l, err
	}
	return l, l.compile()
}

func (l learner) update(batch []grpo.Sequence) (rl.Metrics, error) {
	if err := l.feed.SetNormalizer(float64(grpo.CountTokens(batch))); err != nil {
		return nil, err
	}
	metrics := rl.Metrics{"tokens": float64(grpo.CountRows(batch))}
	err := l.run(batch, func() error {
		metrics["loss"] += l.result.Metrics().Loss
		return nil
	})
	if err == nil {
		metrics["gradient_norm"], err = l.optimizer.Step()
	}
	return metrics, err
}
