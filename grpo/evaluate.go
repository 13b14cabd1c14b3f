package grpo

import (
	"fmt"
	"iter"
	"math"

	"github.com/logitless/logitless/internal/graph"
)

// mostLogRatio keeps the exponentials of the ratio and the KL term finite.
const mostLogRatio = 20

// mostLoss bounds the loss and its derivatives, well short of overflowing a float32 gradient.
const mostLoss = 1e30

// token is one live row on its way through policy.evaluate.
type token struct {
	row              int32
	logProb, entropy float64

	dLogProb, dEntropy float64 // results
	logRatio           float64 // the token's own
	ratio, dLogRatio   float64 // the objective's
	advantage          float64
	term               Term
}

// evaluate adds tokens to the loss and sets their derivatives. Under PerSequence
// they are whole sequences. A GPU may be waiting, so each step is a loop of its
// own, in which the processor can overlap the tokens.
func (p *policy) evaluate(tokens []token) error {
	if err := p.setRatios(tokens); err != nil {
		return err
	}
	p.setAdvantages(tokens)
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
		t.dLogProb += t.dLogRatio
		if !(math.Abs(t.dLogProb) <= mostLoss) {
			return p.fail(t.row, "the loss has the derivative %v, which would overflow", t.dLogProb)
		}
	}
	return nil
}

// sharingARatio yields each sequence under PerSequence, and nothing otherwise.
func (p *policy) sharingARatio(tokens []token) iter.Seq[[]token] {
	return func(yield func([]token) bool) {
		for p.cfg.Ratio == PerSequence && len(tokens) > 0 {
			n := p.sequences.length(tokens[0].row)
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
			d = t.logProb - old[t.row]
			if math.Abs(d) > mostLogRatio {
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

func (p *policy) setAdvantages(tokens []token) {
	penalized := p.cfg.Beta > 0 && p.cfg.KL == K1
	for i := range tokens {
		t := &tokens[i]
		t.advantage = p.at(p.advantages, t.row)
		if penalized {
			t.advantage += p.cfg.Beta * p.towardsReference(t.row, t.logProb-t.logRatio) // as it was sampled
		}
	}
}

// towardsReference returns u, the logarithm of how much likelier the reference finds a token.
func (p *policy) towardsReference(row int32, logProb float64) float64 {
	return min(p.ref.Data[row]-logProb, mostLogRatio)
}

func (p *policy) addObjective(tokens []token) error {
	m := &p.metrics
	for i := range tokens {
		t := &tokens[i]
		t.term = p.cfg.Objective.Term(Token{LogProb: t.logProb, Ratio: t.ratio, Advantage: t.advantage})
	}
	for i := range tokens {
		t := &tokens[i]
		if !finite(t.term.Loss + t.term.DLogRatio + t.term.DLogProb) {
			return fmt.Errorf("at position %v: the objective gave %+v for %+v", graph.Position(p.shape, int(t.row)),
				t.term, Token{LogProb: t.logProb, Ratio: t.ratio, Advantage: t.advantage})
		}
		factor := p.share(t.row)
		if p.weights.Data != nil {
			weight := p.at(p.weights, t.row)
			if weight < 0 {
				return p.fail(t.row, "the weight is %v", weight)
			}
			factor *= weight
		}
		t.dLogProb = factor * t.term.DLogProb
		t.dLogRatio = factor * t.term.DLogRatio
		t.dEntropy = 0
		m.Loss += factor * t.term.Loss
		m.SumEntropy += t.entropy
		m.SumDrift -= t.logRatio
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
	m := &p.metrics
	beta := p.cfg.Beta
	bonus := p.cfg.EntropyBonus
	if beta == 0 && bonus == 0 {
		return
	}
	for i := range tokens {
		t := &tokens[i]
		var k, dk float64
		if beta > 0 {
			k, dk = p.cfg.KL.estimate(p.towardsReference(t.row, t.logProb), exp(t.logRatio))
		}
		share := p.share(t.row)
		t.dLogProb += share * beta * dk
		t.dEntropy = -share * bonus
		m.SumKL += k
		if p.cfg.KL == K1 {
			k = 0 // the objective's term holds it already
		}
		m.Loss += share * (beta*k - bonus*t.entropy)
	}
}
