package main

import (
	"errors"
	"math/rand/v2"

	"github.com/logitless/logitless/grpo"
	"github.com/logitless/logitless/ops"
)

// lessons are what a model is taught by cross-entropy: the completions of sequences.
type lessons struct {
	batch, positions int
	draw             func(*rand.Rand) grpo.Sequence

	// evaluate, if set, adds to a step's metrics. It may return errEnough.
	evaluate func(record) error
}

// errEnough ends supervised training early, and well.
var errEnough = errors.New("the model has learnt enough")

// supervise is the loop of pretrain and sft.
func supervise(t *training, l lessons) error {
	net, err := newNetwork(t.model, grpo.Layout{Sequences: l.batch, Positions: l.positions})
	if err != nil {
		return err
	}
	loss, err := ops.CrossEntropy(net.head, net.hidden, net.feed.Targets, ops.WithMask(net.feed.Mask), ops.WithDevice(t.device))
	if err != nil {
		return err
	}
	if err := net.differentiate(t.model, loss); err != nil {
		return err
	}
	sequences := make([]grpo.Sequence, l.batch)
	for t.step < t.steps {
		r := random(t.seed, t.step, "lessons")
		for i := range sequences {
			sequences[i] = l.draw(r)
		}
		if err := net.run(sequences); err != nil {
			return err
		}
		value, err := ops.Values[float64](loss)
		if err != nil {
			return err
		}
		if err := t.optimizer.Accumulate(net.graph); err != nil {
			return err
		}
		metrics := record{"loss": value[0]}
		if metrics["gradient_norm"], err = t.update(value[0]); err != nil {
			return err
		}
		if l.evaluate != nil && t.due(t.evalEvery) {
			if err := l.evaluate(metrics); err != nil {
				return err
			}
		}
		if err := t.endStep(metrics, countTokens(sequences)); err != nil {
			return err
		}
	}
	return nil
}

// answers returns lessons in the answers of tasks.
func answers(tasks []task, batch int) lessons {
	_, _, length := longest(tasks)
	return lessons{batch: batch, positions: length - 1, draw: func(r *rand.Rand) grpo.Sequence {
		t := tasks[r.IntN(len(tasks))]
		return grpo.Sequence{Prompt: t.promptIDs, Completion: t.answerIDs}
	}}
}
