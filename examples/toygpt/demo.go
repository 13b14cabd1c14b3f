package main

import (
	"cmp"
	"errors"
	"math"

	"github.com/logitless/logitless/data"
	"github.com/logitless/logitless/data/toy"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/reward"
	"github.com/logitless/logitless/rl"
	"github.com/logitless/logitless/train"
)

const demoHelp = `Usage: toygpt [flags]
       toygpt COMMAND [flags] [FILE]

Without a command, toygpt runs a built-in task: to reverse five digits. A new
model is taught answers until 15% of its samples are right, and reinforcement
learning does the rest. The last line gives the reward of samples, before and
after that, on prompts that neither stage has seen.

Commands, each with its own -h:
  vocabulary  train a tokenizer on text
  pretrain    train a model on text
  sft         train on chats, or on prompts and their answers
  rl          reinforcement learning on prompts and their rewards
  eval        score a model's completions, or compare two models
  sample      continue a prompt, or reply to a message
  chat        talk with a model
  score       write the log-probability of every token
  tokenize    write the token ids of texts and chats
  merge       add a LoRA adapter to its base model
  plot        draw the curves of several runs together`

func demoCommand(in *invocation) error {
	cfg, digits := rl.Default(), 5
	cfg.Epochs = 2
	in.samplingFlags(&cfg.Sampling)
	e := newExperiment(newTraining(in, train.Reinforcement, 600), &cfg, 16)
	e.plan.EvalSamples = 1
	in.count(&e.plan.EvalSamples, "eval-samples", 1, 1024, evalSamplesUsage)
	in.count(&digits, "digits", 5, 64, "digits to reverse")
	if _, err := in.parse(demoHelp, 0, 0); err != nil {
		return err
	}
	design := nn.Config{Layers: 2, Hidden: 64, Heads: 4, FeedForward: 128, Context: 2*digits + 6}
	m, err := (&modelSource{tokenizer: "bytes", config: design}).open(in, e.seed)
	if err != nil {
		return err
	}
	set := toy.Reversals(digits)
	cfg.Tokenizer, cfg.Ranks = m.tokens, in.ranks
	cfg.Sampling.MaxTokens = cmp.Or(cfg.Sampling.MaxTokens, set.MaxTokens)
	e.optimizer.Rate = cmp.Or(e.optimizer.Rate, 2e-4)
	encoder := &data.Encoder{Tokenizer: m.tokens, Model: m.Config()}
	if e.plan.Rewards, err = reward.Parse(set.Reward); err != nil {
		return err
	}
	if err := e.encode(encoder, set.Train, set.HeldOut); err != nil {
		return err
	}
	answers, err := encoder.Examples(set.Train)
	if err != nil {
		return err
	}
	if err := e.warmUp(m, answers); err != nil {
		return err
	}
	return e.run(m)
}

var errWarmEnough = errors.New("the model earns enough reward")

// warmUp teaches answers only until the model earns some reward, since a group in which every
// completion is wrong has nothing to learn from. Every rank does this for itself, to the same weights.
func (e *experiment) warmUp(m model, answers train.Data) error {
	const enough, steps = 0.15, 1000
	cfg := *e.config
	cfg.Ranks = nil
	var latest rl.Evaluation
	s := train.Schedule{Steps: steps, Rate: train.Cosine(1e-3, train.Supervised.Warmup(steps), steps)}
	s.OnStep = func(metrics train.Metrics) (err error) {
		logProb := -metrics["loss"] * float64(cfg.Sampling.MaxTokens) // of a typical answer
		if logProb*min(cfg.Sampling.Temperature, 1) < math.Log(enough/3) {
			return nil // so far from that reward that measuring it can wait
		}
		latest, err = rl.Evaluate(e.in.ctx, m.Model, cfg, e.plan.Tasks[:512], 1, e.plan.Rewards...)
		if err == nil && latest.Mean.Value >= enough {
			return errWarmEnough
		}
		return err
	}
	_, _, err := train.Fit(e.in.ctx, m.Model, answers, train.Config{Seed: e.seed}, s)
	if err != nil && !errors.Is(err, errWarmEnough) {
		return err
	}
	e.in.logf("the warm-up ends with a reward of %.2f on training prompts\n", latest.Mean.Value)
	return nil
}
