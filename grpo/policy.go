package grpo

import (
	"errors"
	"fmt"
	"iter"
	"math"
	"slices"

	"gorgonia.org/tensor"

	"github.com/logitless/logitless/internal/graph"
)

// mostLogRatio keeps the exponentials of the ratio and the KL term finite.
const mostLogRatio = 20

// mostLoss bounds the loss and its derivatives, well short of overflowing a float32 gradient.
const mostLoss = 1e30

// policy is the mathematics of a loss: from log-probabilities to its value, its
// derivatives and its metrics. Rows are positions in the flattened batch.
type policy struct {
	cfg        Config
	shape      tensor.Shape
	positions  int // T
	hasRef     bool
	hasEntropy bool

	advantages, old, ref, weights, normalizer *graph.List[float64]

	sequenceOf []int32   // by row, which spares a division for each token
	lengths    []int     // live rows in each sequence
	shares     []float64 // the factor of each sequence's tokens in the loss
	metrics    Metrics   // of the run in progress
}

// token is one live row on its way through policy.evaluate.
type token struct {
	row              int32
	logProb, entropy float64

	dLogProb, dEntropy float64 // results
	logRatio           float64 // the token's own
	ratio, dLogRatio   float64 // the objective's
	term               Term
}

func newPolicy(op *graph.Op, shape tensor.Shape, b Batch, cfg Config, hasEntropy bool) (*policy, error) {
	p := &policy{
		shape: shape, positions: shape.TotalSize() / shape[0], hasRef: b.RefLogProbs != nil, hasEntropy: hasEntropy,
		advantages: graph.HostInput[float64](op, "Batch.Advantages", b.Advantages),
		old:        graph.HostInput[float64](op, "Batch.OldLogProbs", b.OldLogProbs),
		ref:        graph.HostInput[float64](op, "Batch.RefLogProbs", b.RefLogProbs),
		weights:    graph.HostInput[float64](op, "Batch.Weights", b.Weights),
		normalizer: graph.HostInput[float64](op, "Batch.Normalizer", b.Normalizer),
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

func (p *policy) sequence(row int32) int32 { return p.sequenceOf[row] }

// at reads an input that is given for each token or for each sequence.
func (p *policy) at(list *graph.List[float64], row int32) float64 {
	if len(list.Data) == len(p.lengths) {
		return list.Data[p.sequence(row)]
	}
	return list.Data[row]
}

func (p *policy) fail(row int32, format string, value float64) error {
	return fmt.Errorf("at position %v: "+format, graph.Position(p.shape, int(row)), value)
}

// begin checks the inputs of the live rows, and counts them.
func (p *policy) begin(live []int32) error {
	if p.lengths == nil {
		p.lengths, p.shares = make([]int, p.shape[0]), make([]float64, p.shape[0])
		for row := range p.shape.TotalSize() {
			p.sequenceOf = append(p.sequenceOf, int32(row/p.positions))
		}
	}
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
	clear(p.lengths)
	for _, row := range live {
		p.lengths[p.sequence(row)]++
	}
	z := p.cfg.Normalizer(len(p.lengths), len(live))
	if p.normalizer.Data != nil {
		z = p.normalizer.Data[0]
	}
	if z <= 0 || !finite(z) {
		return fmt.Errorf("Batch.Normalizer is %v, want a positive, finite value", z)
	}
	for i, length := range p.lengths {
		p.shares[i] = 1 / (z * float64([...]int{TokenMean: 1, SequenceMean: length, FixedLength: p.cfg.MaxLength}[p.cfg.Aggregation]))
	}
	p.metrics = Metrics{Tokens: len(live)}
	return nil
}

// evaluate adds tokens to the loss and sets their derivatives. Under PerSequence
// they are whole sequences. A GPU may be waiting, so each step is a loop of its
// own, in which the processor can overlap the tokens.
func (p *policy) evaluate(tokens []token) error {
	if err := p.setRatios(tokens); err != nil {
		return err
	}
	if err := p.addObjective(tokens); err != nil {
		return err
	}
	p.addRegularizers(tokens)
	for sequence := range p.sharingARatio(tokens) {
		var sum float64
		for i := range sequence {
			sum += sequence[i].dLogRatio
		}
		for i := range sequence {
			sequence[i].dLogRatio = sum / float64(len(sequence))
		}
	}
	for i := range tokens {
		t := &tokens[i]
		if t.dLogProb += t.dLogRatio; !(math.Abs(t.dLogProb) <= mostLoss) {
			return p.fail(t.row, "the loss has the derivative %v, which would overflow", t.dLogProb)
		}
	}
	return nil
}

// sharingARatio yields each sequence under PerSequence, and nothing otherwise.
func (p *policy) sharingARatio(tokens []token) iter.Seq[[]token] {
	return func(yield func([]token) bool) {
		for p.cfg.Ratio == PerSequence && len(tokens) > 0 {
			n := p.lengths[p.sequence(tokens[0].row)]
			if !yield(tokens[:n]) {
				return
			}
			tokens = tokens[n:]
		}
	}
}

func (p *policy) setRatios(tokens []token) error {
	old := p.old.Data
	for i := range tokens {
		t := &tokens[i]
		if !finite(t.logProb) {
			return p.fail(t.row, "the target's log-probability is %v", t.logProb)
		}
		var d float64
		if old != nil {
			if d = t.logProb - old[t.row]; math.Abs(d) > mostLogRatio {
				d = math.Copysign(mostLogRatio, d)
			}
		}
		t.logRatio, t.ratio = d, exp(d)
	}
	for sequence := range p.sharingARatio(tokens) {
		var sum float64
		for i := range sequence {
			sum += sequence[i].logRatio
		}
		ratio := math.Exp(sum / float64(len(sequence)))
		for i := range sequence {
			sequence[i].ratio = ratio
		}
	}
	return nil
}

func (p *policy) addObjective(tokens []token) error {
	m := &p.metrics
	for i := range tokens {
		t := &tokens[i]
		t.term = p.cfg.Objective.Term(Token{LogProb: t.logProb, Ratio: t.ratio, Advantage: p.at(p.advantages, t.row)})
	}
	for i := range tokens {
		t := &tokens[i]
		if !finite(t.term.Loss + t.term.DLogRatio + t.term.DLogProb) {
			return fmt.Errorf("at position %v: the objective gave %+v for %+v", graph.Position(p.shape, int(t.row)),
				t.term, Token{LogProb: t.logProb, Ratio: t.ratio, Advantage: p.at(p.advantages, t.row)})
		}
		factor := p.shares[p.sequence(t.row)]
		if p.weights.Data != nil {
			weight := p.at(p.weights, t.row)
			if factor *= weight; weight < 0 {
				return p.fail(t.row, "the weight is %v", weight)
			}
		}
		t.dLogProb, t.dLogRatio, t.dEntropy = factor*t.term.DLogProb, factor*t.term.DLogRatio, 0
		m.Loss, m.SumEntropy, m.SumDrift = m.Loss+factor*t.term.Loss, m.SumEntropy+t.entropy, m.SumDrift-t.logRatio
		if t.term.ClippedLow {
			m.ClippedLow++
		}
		if t.term.ClippedHigh {
			m.ClippedHigh++
		}
	}
	return nil
}

// addRegularizers adds the KL term and the entropy bonus.
func (p *policy) addRegularizers(tokens []token) {
	m, beta, bonus := &p.metrics, p.cfg.Beta, p.cfg.EntropyBonus
	if beta == 0 && bonus == 0 {
		return
	}
	for i := range tokens {
		t := &tokens[i]
		var k, dk float64
		if beta > 0 {
			k, dk = p.cfg.KL.estimate(min(p.ref.Data[t.row]-t.logProb, mostLogRatio), exp(t.logRatio))
		}
		share := p.shares[p.sequence(t.row)]
		t.dLogProb, t.dEntropy = t.dLogProb+share*beta*dk, -share*bonus
		m.Loss, m.SumKL = m.Loss+share*(beta*k-bonus*t.entropy), m.SumKL+k
	}
}

// exp is math.Exp, to the last bit or so, but quicker for the small arguments that most ratios have.
func exp(x float64) float64 {
	if math.Abs(x) > 1.0/8 {
		return math.Exp(x)
	}
	x2 := x * x
	x4 := x2 * x2
	low := x2*(1.0/2+x*(1.0/6)) + x4*((1.0/24+x*(1.0/120))+x2*(1.0/720+x*(1.0/5040)))
	return 1 + (x + (low + x4*x4*(1.0/40320+x*(1.0/362880)+x2*(1.0/3628800))))
}

// idleLast moves the rows without an advantage to the end of live, and returns
// spare for the next call. They seldom have a gradient, and the kernels skip
// such rows most cheaply when they are together.
func (p *policy) idleLast(live, spare []int32) []int32 {
	if p.cfg.Beta > 0 || p.cfg.EntropyBonus != 0 || !slices.Contains(p.advantages.Data, 0) {
		return spare
	}
	busy, idle := live[:0], spare[:0]
	for rest := live; len(rest) > 0; {
		run := rest[:1]
		if p.cfg.Ratio == PerSequence {
			run = rest[:p.lengths[p.sequence(rest[0])]]
		}
		if rest = rest[len(run):]; p.at(p.advantages, run[0]) == 0 {
			idle = append(idle, run...)
		} else {
			busy = append(busy, run...)
		}
	}
	copy(live[len(busy):], idle)
	return idle
}
