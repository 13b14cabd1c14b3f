package rl

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/train"
)

// Trainer trains one model, the policy, in place. It serves one call at a time.
type Trainer struct {
	actor
	optimizer *nn.Optimizer
	learner   train.Learner
	scorer    train.Scorer // of the policy, for samples that lack their log-probabilities
	reference *reference
	backlog   backlog

	configuredRate float64 // 0 for the default
}

// New returns a trainer for policy. To train an adapter, or only some tensors, call
// the model's AddLoRA or Freeze first.
func New(policy *nn.Model, cfg Config) (*Trainer, error) {
	t, err := newTrainer(policy, cfg)
	return t, fail("rl.New", err)
}

func newTrainer(policy *nn.Model, given Config) (t *Trainer, err error) {
	t = &Trainer{configuredRate: given.Optimizer.Rate}
	if t.actor, err = newActor(policy, given); err != nil {
		return nil, err
	}
	cfg := &t.cfg
	if cfg.Sampling.Temperature == 0 {
		return nil, errors.New("Config.Sampling.Temperature is 0, but the completions of a group only differ above 0")
	}
	cfg.Optimizer.Rate = cmp.Or(cfg.Optimizer.Rate, train.DefaultRate(policy, train.Reinforcement))
	if cfg.Optimizer.Reduce == nil {
		// Even alone: with a Reduce, an update that has no gradient still steps the optimiser.
		cfg.Optimizer.Reduce = cfg.Ranks.Sum
	}
	if t.reference, err = newReference(policy, *cfg); err != nil {
		return nil, err
	}
	if t.optimizer, err = nn.NewOptimizer(policy, cfg.Optimizer); err != nil {
		return nil, err
	}
	t.scorer = train.Scorer{Model: policy, Temperature: cfg.Sampling.Temperature, TokenBudget: cfg.TokenBudget}
	t.learner = train.Learner{
		Model: policy, Optimizer: t.optimizer, Loss: cfg.Loss,
		Temperature: cfg.Sampling.Temperature, TokenBudget: cfg.TokenBudget,
		OldLogProbs: true, Weights: cfg.Correction != nil,
	}
	if err := t.learner.Check(); err != nil {
		return nil, err
	}
	return t, nil
}

// Optimizer returns the trainer's optimiser, for a loop of your own to set its rate,
// save it and restore it. Unless there is a Lag or the reference follows the policy, it is all
// the state that Step has beside the weights.
func (t *Trainer) Optimizer() *nn.Optimizer { return t.optimizer }

// fail heads an error with the name of the call.
func fail(name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", name, err)
}
