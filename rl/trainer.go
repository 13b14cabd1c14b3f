package rl

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/logitless/logitless/nn"
)

// Trainer trains one model, the policy, in place. It serves one call at a time.
type Trainer struct {
	actor
	optimizer *nn.AdamW
	learner   learner
	scorer    scorer // of the policy, for samples that lack their log-probabilities
	reference scorer // its model is nil without a KL term
}

// New returns a trainer for policy. To train an adapter, or only some tensors, call
// the model's AddLoRA or Freeze first.
func New(policy *nn.Model, cfg Config) (*Trainer, error) {
	t, err := newTrainer(policy, cfg)
	return t, fail("rl.New", err)
}

func newTrainer(policy *nn.Model, cfg Config) (t *Trainer, err error) {
	t = new(Trainer)
	if t.actor, err = newActor(policy, cfg); err != nil {
		return nil, err
	}
	if cfg.Optimizer.Reduce == nil {
		// Even alone: with a Reduce, an update that has no gradient still steps the optimiser.
		cfg.Optimizer.Reduce = t.cfg.Ranks.Sum
	}
	reference, err := referenceOf(policy, cfg)
	if err != nil {
		return nil, err
	}
	if t.optimizer, err = nn.NewAdamW(policy, cfg.Optimizer); err != nil {
		return nil, err
	}
	t.scorer = scorer{model: policy, temperature: cfg.Sampling.Temperature, budget: cfg.TokenBudget}
	t.reference = scorer{model: reference, temperature: cfg.Sampling.Temperature, budget: cfg.TokenBudget}
	t.learner = learner{model: policy, optimizer: t.optimizer, cfg: &t.cfg}
	// A first, tiny graph finds what is wrong with the loss before any sampling.
	if err := t.learner.build(1); err != nil {
		return nil, err
	}
	return t, nil
}

func referenceOf(policy *nn.Model, cfg Config) (*nn.Model, error) {
	switch {
	case !(cfg.Loss.Beta > 0):
		return nil, nil
	case cfg.Reference == nil && trainsAdapterOnly(policy):
		return policy.WithoutAdapter()
	case cfg.Reference == nil:
		return policy.Frozen()
	case cfg.Reference == policy:
		return nil, errors.New("Config.Reference is the policy itself: leave it nil for a frozen copy")
	case cfg.Reference.Config().Vocab != policy.Config().Vocab:
		return nil, fmt.Errorf("the reference has a vocabulary of %d, but the policy has %d", cfg.Reference.Config().Vocab, policy.Config().Vocab)
	}
	return cfg.Reference, nil
}

// trainsAdapterOnly reports whether switching the adapter off gives a model that never changes.
func trainsAdapterOnly(model *nn.Model) bool {
	_, adapted := model.Adapter()
	return adapted && !slices.ContainsFunc(model.Trainable(), func(name string) bool { return !strings.Contains(name, ".lora_") })
}

// Optimizer returns the trainer's optimiser, for a loop of your own to set its rate,
// save it and restore it. It is all the state that Step has beside the weights.
func (t *Trainer) Optimizer() *nn.AdamW { return t.optimizer }

// fail heads an error with the name of the call.
func fail(name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", name, err)
}
