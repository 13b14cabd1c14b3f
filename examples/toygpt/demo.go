package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/logitless/logitless/examples/toygpt/internal/codec"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/rl"
)

const demoHelp = `Usage: toygpt [flags]
       toygpt COMMAND [flags] [FILE]

Without a command, toygpt runs a built-in task: to reverse five digits. A new
model is taught answers until 15% of its samples are right, and reinforcement
learning does the rest. The last line gives the reward of samples, before and
after that, on prompts that neither stage has seen.

Commands, each with its own -h:
  pretrain  train on a text file
  sft       train on prompts and their answers
  rl        reinforcement learning on prompts and their rewards
  sample    continue a prompt, or reply to a message
  score     write the log-probability of every token
  tokenize  write the token ids of texts and chats
  merge     add a LoRA adapter to its base model
  plot      draw the curves of several runs together`

func demoCommand(in *invocation) error {
	e, digits := newExperiment(newTraining(in, 600, 2e-4), 16), 5
	in.count(&digits, "digits", 5, 64, "digits to reverse")
	in.evalSamplesFlag(&e.evalSamples)
	if _, err := in.parse(demoHelp, 0, 0); err != nil {
		return err
	}
	m, err := e.open(modelSource{
		tokenizer: codec.Builtins["bytes"],
		config:    nn.Config{Layers: 2, Hidden: 64, Heads: 4, FeedForward: 128, Context: 2*digits + 6},
	})
	if err != nil {
		return err
	}
	tasks, err := reversals(m, digits)
	if err != nil {
		return err
	}
	heldOut, tasks, exact := tasks[:1000], tasks[1000:], builtinReward("exact", 1)
	if err := e.warmUp(m, tasks, exact); err != nil {
		return err
	}
	return e.run(m, tasks, heldOut, []rl.Reward{exact})
}

// reversals returns tasks of the kind "12345=" → "54321", in an order that no seed changes.
// No two begin with the same five digits.
func reversals(m model, length int) ([]task, error) {
	r := random(0, 0, "reversals")
	tasks := make([]task, 100_000)
	for i, number := range r.Perm(len(tasks)) {
		digits := fmt.Appendf(nil, "%05d", number)
		for len(digits) < length {
			digits = append(digits, byte('0'+r.IntN(10)))
		}
		prompt, promptErr := m.tokens.Encode(string(digits) + "=")
		slices.Reverse(digits)
		answer, answerErr := m.encodeAnswer(string(digits))
		if err := errors.Join(promptErr, answerErr); err != nil {
			return nil, err
		}
		tasks[i] = task{rl.Task{Prompt: prompt, Answer: string(digits), ID: i + 1}, answer}
	}
	return tasks, nil
}

var errWarmEnough = errors.New("the model earns enough reward")

// warmUp teaches answers only until the model earns some reward, since a group in
// which every completion is wrong has nothing to learn from. Every rank does this
// for itself, and gets the same weights.
func (e *experiment) warmUp(m model, tasks []task, exact rl.Reward) error {
	const enough = 0.15
	cfg := e.in.sampling(m, rl.Default())
	cfg.Sampling.Temperature = e.config.Sampling.Temperature
	var latest rl.Evaluation
	d, checked := answersOf(tasks, 64), forTrainer(tasks[:512], longestAnswer(tasks))
	d.evaluate = func(ctx context.Context, metrics rl.Metrics) (err error) {
		logProb := -metrics["loss"] * float64(checked[0].MaxTokens) // of a typical answer
		if logProb*min(cfg.Sampling.Temperature, 1) < math.Log(enough/3) {
			return nil // so far from that reward that measuring it can wait
		}
		if latest, err = rl.Evaluate(ctx, m.Model, cfg, checked, 1, exact); err == nil && latest.Mean.Value >= enough {
			return errWarmEnough
		}
		return err
	}
	t := newTraining(e.in, 1000, 1e-3)
	t.seed, t.evalEvery = e.seed, 1
	if err := t.supervise("warm-up", m, d); err != nil && !errors.Is(err, errWarmEnough) {
		return err
	}
	e.in.logf("the warm-up ends with a reward of %.2f on training prompts\n", latest.Mean.Value)
	return nil
}
