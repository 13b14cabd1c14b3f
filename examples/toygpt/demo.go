package main

import (
	"errors"
	"fmt"
	"slices"

	"github.com/logitless/logitless/nn"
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
  rl        reinforcement learning on prompts and their answers
  sample    continue a prompt
  score     write the log-probability of every token
  plot      draw the curves of several runs together`

func demoCommand(in *invocation) error {
	job, s := newRLJob(), newSchedule(600, 2e-4)
	job.prompts = 16
	job.declare(in)
	s.declare(in)
	if _, err := in.parse(demoHelp, 0, 0); err != nil {
		return err
	}
	source := modelSource{tokenizer: tokenizers["bytes"], config: nn.Config{Layers: 2, Hidden: 64, Heads: 4, FeedForward: 128, Context: 16}}
	model, tokens, err := source.open(in.device, s.seed)
	if err != nil {
		return err
	}
	tasks, err := reversals(tokens)
	if err != nil {
		return err
	}
	const heldOut = 1000
	job.heldOut.tasks, job.tasks, job.tokenizer, job.reward = tasks[:heldOut], tasks[heldOut:], tokens, rewards["exact"]
	if err := warmUp(in, model, job, s.seed); err != nil {
		return err
	}
	return job.run(in, s, model)
}

// reversals returns every task of the kind "12345=" → "54321", in an order that no seed changes.
func reversals(t tokenizer) ([]task, error) {
	tasks := make([]task, 100_000)
	for i, number := range random(0, 0, "reversals").Perm(len(tasks)) {
		digits := fmt.Appendf(nil, "%05d", number)
		prompt := string(digits) + "="
		slices.Reverse(digits)
		var err error
		if tasks[i], err = newTask(t, prompt, string(digits)); err != nil {
			return nil, err
		}
	}
	return tasks, nil
}

// warmUp teaches answers only until the model earns some reward, since a group
// in which every completion is wrong has nothing to learn from.
func warmUp(in *invocation, model *nn.Model, job *rlJob, seed int64) error {
	const enough = 0.15
	s := newSchedule(1000, 1e-3)
	s.seed, s.evalEvery = seed, 1
	quiz := exam{tasks: job.tasks[:512], tokenizer: job.tokenizer, reward: job.reward}

	// Every process of a team does this for itself, and gets the same weights.
	solo := *in
	solo.team = alone
	var reward float64
	err := solo.train("warm-up", s, model, "", func(t *training) error {
		l := answers(job.tasks, 64)
		l.evaluate = func(metrics record) (err error) {
			if metrics["loss"] > 1 {
				return nil // far too high for that reward, so the quiz can wait
			}
			if reward, err = quiz.mean(model, alone, job.temperature); err == nil && reward >= enough {
				return errEnough
			}
			return err
		}
		return supervise(t, l)
	})
	if err != nil && !errors.Is(err, errEnough) {
		return err
	}
	in.logf("the warm-up ends with a reward of %.2f on training prompts\n", reward)
	return nil
}
