package train

import (
	"cmp"

	"gorgonia.org/gorgonia"

	"github.com/logitless/logitless/grpo"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
)

// Scorer gives the log-probabilities of completions, without a gradient or any logits.
// Set its fields before the first call.
type Scorer struct {
	Model       *nn.Model
	Temperature float64 // 0 means 1
	TokenBudget int     // the most tokens in a micro-batch; 0 means 2,048

	graphs graphs
}

// scoredTogether needs no plan, since scoring keeps the activations of one layer only.
const scoredTogether = 2048

// Score returns one list for each sequence, with 0 for a masked token.
func (s *Scorer) Score(sequences []grpo.Sequence) ([][]float64, error) {
	logProbs := make([][]float64, len(sequences))
	s.graphs.budget = cmp.Or(s.TokenBudget, scoredTogether)
	err := s.graphs.run(sequences, s.build, func(g *packedGraph, positions []int) error {
		if err := ops.Run(g.vm); err != nil {
			return err
		}
		completions, err := g.feed.Completions(g.logProbs)
		for i, completion := range completions {
			logProbs[positions[i]] = completion
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return logProbs, nil
}

func (s *Scorer) build(layout grpo.Layout) (packedGraph, error) {
	g := gorgonia.NewGraph()
	p, hidden, options, err := feedModel(g, s.Model, layout, s.Temperature)
	if err != nil {
		return p, err
	}
	options = append(options, ops.WithMask(p.feed.Mask))
	if p.logProbs, err = ops.LinearLogProbNoGrad(s.Model.Head(g), hidden, p.feed.Targets, options...); err != nil {
		return p, err
	}
	p.vm = gorgonia.NewTapeMachine(g)
	return p, nil
}
