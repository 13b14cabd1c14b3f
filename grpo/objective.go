package grpo

import (
	"fmt"
	"math"
)

// Objective is the policy term of a loss, for one token. Any Objective runs on
// the fused path of every device, and a token whose derivatives are exactly 0
// skips the backward pass. [CheckObjective] tests one.
//
// An Objective may also have a method Validate() error, which [Loss] calls.
type Objective interface {
	// Term must be pure.
	Term(Token) Term
}

// Proportional declares that an objective has no loss and no gradient where the advantage
// is 0, so that a trainer need not run such sequences. It is a type and not a method, so that
// an objective which embeds another and adds a penalty does not inherit the claim.
type Proportional struct{ Objective }

// unwrap returns the objective that has the optional methods.
func unwrap(o Objective) Objective {
	if p, ok := o.(Proportional); ok {
		return p.Objective
	}
	return o
}

// Token is what an Objective knows of one token.
type Token struct {
	LogProb   float64
	Ratio     float64 // of the current to the old policy; the sequence's under PerSequence
	Advantage float64
}

// Term is a token's loss with its two partial derivatives.
type Term struct {
	Loss float64

	// DLogRatio is the derivative by ln Ratio, and DLogProb the one by LogProb
	// at a fixed Ratio. Under PerSequence the first is shared over the sequence.
	DLogRatio, DLogProb float64

	ClippedLow, ClippedHigh bool // for the Metrics
}

// Clipped is the objective of PPO and GRPO:
//
//	−min(r·A, clip(r, 1−Low, 1+High)·A)
//
// Dual, if not 0, also caps the loss of a negative advantage at −A·Dual (arXiv 1912.09729).
type Clipped struct {
	Low, High, Dual float64
}

// Term implements [Objective].
func (c Clipped) Term(t Token) Term {
	r, a := t.Ratio, t.Advantage
	switch {
	case a > 0 && r > 1+c.High:
		return Term{Loss: -a * (1 + c.High), ClippedHigh: true}
	case a < 0 && r < 1-c.Low:
		return Term{Loss: -a * (1 - c.Low), ClippedLow: true}
	case a < 0 && c.Dual > 0 && r > c.Dual:
		return Term{Loss: -a * c.Dual}
	}
	return Term{Loss: -a * r, DLogRatio: -a * r}
}

// Validate refuses bounds that do not enclose a ratio of 1.
func (c Clipped) Validate() error {
	switch {
	case !(c.Low >= 0 && c.Low <= 1 && c.High >= 0):
		return fmt.Errorf("the bounds 1-Low and 1+High must enclose 1, with Low at most 1, "+
			"but Clipped has Low %v and High %v", c.Low, c.High)
	case c.Dual != 0 && !(c.Dual > 1):
		return fmt.Errorf("a dual clip must be above 1 (or 0 for none), but Clipped.Dual is %v", c.Dual)
	}
	return nil
}

// SoftGate is the objective of SAPO (arXiv 2511.20347), which fades a token out
// where Clipped would cut it off:
//
//	−A·(4/τ)·sigmoid(τ·(r − 1))
//
// τ is Positive for a positive advantage and Negative otherwise.
type SoftGate struct {
	Positive, Negative float64
}

// Term implements [Objective].
func (s SoftGate) Term(t Token) Term {
	tau := s.Negative
	if t.Advantage > 0 {
		tau = s.Positive
	}
	gate := 1 / (1 + math.Exp(-tau*(t.Ratio-1)))
	return Term{Loss: -t.Advantage * 4 / tau * gate, DLogRatio: -t.Advantage * t.Ratio * 4 * gate * (1 - gate)}
}

// Validate refuses a τ that is not positive.
func (s SoftGate) Validate() error {
	if s.Positive > 0 && s.Negative > 0 && finite(s.Positive+s.Negative) {
		return nil
	}
	return fmt.Errorf("both must be positive and finite, but SoftGate has Positive %v and Negative %v",
		s.Positive, s.Negative)
}

func finite(x float64) bool { return x-x == 0 }
