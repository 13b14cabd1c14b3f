package grpo

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"gorgonia.org/tensor"

	"github.com/logitless/logitless/internal/graph"
)

// policy is the mathematics of a loss: from log-probabilities to its value, its
// derivatives and its metrics. Rows are positions in the flattened batch, and the
// live ones are those that the mask keeps.
type policy struct {
	cfg        Config
	shape      tensor.Shape
	hasRef     bool
	hasEntropy bool
	hasPrompts bool

	advantages, old, ref, weights, promptTokens, normalizer *graph.List[float64]

	sequences membership
	shares    []float64 // the factor of each sequence's tokens in the loss
	idle      int       // live rows that idleLast found
	metrics   Metrics   // of the run in progress
}

func newPolicy(op *graph.Op, shape tensor.Shape, b Batch, cfg Config, hasEntropy bool) (*policy, error) {
	p := &policy{
		shape: shape, hasRef: b.RefLogProbs != nil, hasEntropy: hasEntropy, hasPrompts: b.PromptTokens != nil,
		advantages:   graph.HostInput[float64](op, "Batch.Advantages", b.Advantages),
		old:          graph.HostInput[float64](op, "Batch.OldLogProbs", b.OldLogProbs),
		ref:          graph.HostInput[float64](op, "Batch.RefLogProbs", b.RefLogProbs),
		weights:      graph.HostInput[float64](op, "Batch.Weights", b.Weights),
		promptTokens: graph.HostInput[float64](op, "Batch.PromptTokens", b.PromptTokens),
		normalizer:   graph.HostInput[float64](op, "Batch.Normalizer", b.Normalizer),
		sequences:    membership{shape: shape, ids: graph.HostInput[int](op, "Batch.SequenceIDs", b.SequenceIDs)},
	}
	return p, p.configure(cfg)
}

func (p *policy) configure(cfg Config) error {
	if err := cfg.validate(); err != nil {
		return err
	}
	switch {
	case cfg.Beta > 0 && !p.hasRef:
		return fmt.Errorf("Config.Beta is %v, but the graph was built without Batch.RefLogProbs", cfg.Beta)
	case cfg.Aggregation == PromptMean && !p.hasPrompts:
		return errors.New("Config.Aggregation is PromptMean, but the graph was built without Batch.PromptTokens")
	case cfg.EntropyBonus != 0 && !p.hasEntropy:
		return errors.New("Config.EntropyBonus needs the head: use Loss, not LossFromLogProbs")
	}
	p.cfg = cfg
	return nil
}

// at reads an input that is given for each token or for each sequence.
func (p *policy) at(list *graph.List[float64], row int32) float64 {
	if len(list.Data) == len(p.sequences.of) {
		return list.Data[row]
	}
	return list.Data[p.sequences.of[row]]
}

func (p *policy) share(row int32) float64 { return p.shares[p.sequences.of[row]] }

func (p *policy) fail(row int32, format string, value float64) error {
	return fmt.Errorf("at position %v: "+format, graph.Position(p.shape, int(row)), value)
}

// begin prepares a run on the live rows.
func (p *policy) begin(live []int32) error {
	if err := p.sequences.find(live); err != nil {
		return err
	}
	if err := p.checkFinite(live); err != nil {
		return err
	}
	p.metrics = Metrics{Tokens: len(live)}
	return p.setShares(live)
}

// setShares finds the factor of each sequence's tokens.
func (p *policy) setShares(live []int32) error {
	lengths := p.sequences.lengths
	p.shares = p.shares[:0]
	for _, length := range lengths {
		divisor := [...]int{TokenMean: 1, SequenceMean: length, FixedLength: p.cfg.MaxLength, PromptMean: 1}
		p.shares = append(p.shares, float64(divisor[p.cfg.Aggregation]))
	}
	z := p.cfg.Normalizer(len(lengths), len(live))
	if p.cfg.Aggregation == PromptMean {
		var prompts float64
		for _, row := range live {
			tokens := p.at(p.promptTokens, row)
			if !(tokens >= float64(p.sequences.length(row))) {
				return p.fail(row, "Batch.PromptTokens is %v, fewer than the sequence itself has", tokens)
			}
			p.shares[p.sequences.of[row]] = tokens
			prompts += 1 / tokens
		}
		z = max(math.Round(prompts), 1)
	}
	if p.normalizer.Data != nil {
		z = p.normalizer.Data[0]
	}
	if z <= 0 || !finite(z) {
		return fmt.Errorf("Batch.Normalizer is %v, want a positive, finite value", z)
	}
	for i, divisor := range p.shares {
		p.shares[i] = 1 / (z * divisor)
	}
	return nil
}

func (p *policy) checkFinite(live []int32) error {
	for _, in := range []struct {
		list   *graph.List[float64]
		read   bool
		format string
	}{
		{p.advantages, true, "the advantage is %v"},
		{p.old, p.old.Data != nil, "the old log-probability is %v"},
		{p.ref, p.cfg.Beta > 0, "the reference log-probability is %v"},
		{p.weights, p.weights.Data != nil, "the weight is %v"},
	} {
		// Most batches are finite even where they are masked, and that is quick to see.
		if !in.read || !slices.ContainsFunc(in.list.Data, func(x float64) bool { return !finite(x) }) {
			continue
		}
		for i := range live {
			if x := p.at(in.list, live[i]); !finite(x) {
				return p.fail(live[i], in.format, x)
			}
		}
	}
	return nil
}

// idleLast moves the rows without an advantage to the end of live, and returns
// spare for the next call. They seldom have a gradient, and the kernels skip
// such rows most cheaply when they are together.
func (p *policy) idleLast(live, spare []int32) []int32 {
	p.idle = 0
	if p.cfg.Beta > 0 || p.cfg.EntropyBonus != 0 || !slices.Contains(p.advantages.Data, 0) {
		return spare
	}
	busy, idle := live[:0], spare[:0]
	for rest := live; len(rest) > 0; {
		run := rest[:1]
		if p.cfg.Ratio == PerSequence {
			run = rest[:p.sequences.length(rest[0])]
		}
		rest = rest[len(run):]
		if p.at(p.advantages, run[0]) == 0 {
			idle = append(idle, run...)
		} else {
			busy = append(busy, run...)
		}
	}
	p.idle = copy(live[len(busy):], idle)
	return idle
}
