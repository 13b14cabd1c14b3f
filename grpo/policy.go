package grpo

import (
	"errors"
	"fmt"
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

	advantages, old, ref, weights, normalizer *graph.List[float64]

	sequences membership
	shares    []float64 // the factor of each sequence's tokens in the loss
	idle      int       // live rows that idleLast found
	metrics   Metrics   // of the run in progress
}

func newPolicy(op *graph.Op, shape tensor.Shape, b Batch, cfg Config, hasEntropy bool) (*policy, error) {
	p := &policy{
		shape: shape, hasRef: b.RefLogProbs != nil, hasEntropy: hasEntropy,
		advantages: graph.HostInput[float64](op, "Batch.Advantages", b.Advantages),
		old:        graph.HostInput[float64](op, "Batch.OldLogProbs", b.OldLogProbs),
		ref:        graph.HostInput[float64](op, "Batch.RefLogProbs", b.RefLogProbs),
		weights:    graph.HostInput[float64](op, "Batch.Weights", b.Weights),
		normalizer: graph.HostInput[float64](op, "Batch.Normalizer", b.Normalizer),
		sequences:  membership{shape: shape, ids: graph.HostInput[int](op, "Batch.SequenceIDs", b.SequenceIDs)},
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
	z := p.cfg.Normalizer(len(p.sequences.lengths), len(live))
	if p.normalizer.Data != nil {
		z = p.normalizer.Data[0]
	}
	if z <= 0 || !finite(z) {
		return fmt.Errorf("Batch.Normalizer is %v, want a positive, finite value", z)
	}
	p.shares = p.shares[:0]
	for _, length := range p.sequences.lengths {
		divisor := [...]int{TokenMean: 1, SequenceMean: length, FixedLength: p.cfg.MaxLength}[p.cfg.Aggregation]
		p.shares = append(p.shares, 1/(z*float64(divisor)))
	}
	p.metrics = Metrics{Tokens: len(live)}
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
	if p.idle = 0; p.cfg.Beta > 0 || p.cfg.EntropyBonus != 0 || !slices.Contains(p.advantages.Data, 0) {
		return spare
	}
	busy, idle := live[:0], spare[:0]
	for rest := live; len(rest) > 0; {
		run := rest[:1]
		if p.cfg.Ratio == PerSequence {
			run = rest[:p.sequences.length(rest[0])]
		}
		if rest = rest[len(run):]; p.at(p.advantages, run[0]) == 0 {
			idle = append(idle, run...)
		} else {
			busy = append(busy, run...)
		}
	}
	p.idle = copy(live[len(busy):], idle)
	return idle
}
