package train

import (
	"cmp"

	"gorgonia.org/gorgonia"

	"github.com/logitless/logitless/grpo"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
)

// Learner adds the gradients of a loss to those of an optimiser's next update.
// Set its fields before the first call.
type Learner struct {
	Model     *nn.Model
	Optimizer *nn.Optimizer
	Loss      grpo.Config

	Temperature float64 // 0 means 1
	TokenBudget int     // the most tokens in a micro-batch; 0 leaves it to the plan

	// These say which of their optional fields the sequences have, beside those that Loss needs.
	OldLogProbs, Weights bool

	graphs graphs
}

// Check returns what is wrong with the settings, by building a first, tiny graph.
func (l *Learner) Check() error {
	_, err := l.build(grpo.Layout{Rows: 1})
	return err
}

// Plan fits the micro-batches to the device, for updates of so many sequences with up to longest tokens.
// If they cannot fit, its error gives the size needed and what lowers it: see [nn.Model.PlanMemory].
// Accumulate plans by itself, so call it only to learn of that before any work is done.
func (l *Learner) Plan(longest, sequences int) error {
	if longest <= l.graphs.longest {
		return nil
	}
	plan, err := l.Model.PlanMemory(longest, min(l.TokenBudget, longest*sequences))
	if err != nil {
		return err
	}
	l.graphs.longest = longest
	l.graphs.budget = cmp.Or(l.TokenBudget, plan.TokenBudget)
	return nil
}

// Accumulate runs sequences in micro-batches, whose losses add up since they share the
// normalizer of [grpo.Config.Normalizer]. If it fails, discard the optimiser's gradients.
func (l *Learner) Accumulate(sequences []grpo.Sequence, normalizer float64) (sum grpo.Metrics, err error) {
	longest := 1
	for i := range sequences {
		longest = max(longest, grpo.CountRows(sequences[i:i+1]))
	}
	if err := l.Plan(longest, max(len(sequences), 1)); err != nil {
		return sum, err
	}
	err = l.graphs.run(sequences, l.build, func(g *packedGraph, _ []int) error {
		if err := g.feed.SetNormalizer(normalizer); err != nil {
			return err
		}
		if err := ops.Run(g.vm); err != nil {
			return err
		}
		sum = sum.Merge(g.loss.Metrics())
		return nil
	})
	return sum, err
}

func (l *Learner) build(layout grpo.Layout) (packedGraph, error) {
	layout.Dtype = gorgonia.Float64
	layout.Normalizer = true
	layout.OldLogProbs = l.OldLogProbs
	layout.Weights = l.Weights
	layout.RefLogProbs = l.Loss.Beta > 0
	layout.PromptTokens = l.Loss.Aggregation == grpo.PromptMean

	g := gorgonia.NewGraph()
	if err := l.Optimizer.Attach(g); err != nil {
		return packedGraph{}, err
	}
	p, hidden, options, err := feedModel(g, l.Model, layout, l.Temperature)
	if err != nil {
		return p, err
	}
	if p.loss, err = grpo.Loss(l.Model.Head(g), hidden, p.feed.Batch, l.Loss, options...); err != nil {
		return p, err
	}
	if _, err := gorgonia.Grad(p.loss.Loss, l.Model.Parameters(g)...); err != nil {
		return p, err
	}
	p.vm = gorgonia.NewTapeMachine(g)
	return p, nil
}
