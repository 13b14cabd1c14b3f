package grpo

import (
	"errors"
	"fmt"
	"math"
)

// CheckObjective compares an Objective's derivatives with finite differences of
// its Loss over a grid of tokens, and describes the first that disagrees. Points
// where the loss has a kink are passed over.
//
// An objective with a stop-gradient says where it is, with one more method:
//
//	LossAt(t, frozen Token) float64
//
// It is Term's Loss, computed from frozen inside each stop-gradient and from t elsewhere.
func CheckObjective(o Objective) error {
	if o == nil {
		return errors.New("CheckObjective: the objective is nil")
	}
	if err := validate(o); err != nil {
		return fmt.Errorf("CheckObjective: %w", err)
	}
	loss := func(t, _ Token) float64 { return o.Term(t).Loss }
	if stopping, ok := unwrap(o).(interface{ LossAt(t, frozen Token) float64 }); ok {
		loss = stopping.LossAt
	}
	for _, advantage := range []float64{1.3, -0.7, 0} {
		for _, logProb := range []float64{-0.11, -2.3, -9.1} {
			// Denser near a ratio of 1, where GSPO's clip is only 7e-4 wide.
			for step := -24.0; step <= 24; step++ {
				t := Token{LogProb: logProb, Ratio: math.Exp(step * step * step / 5000), Advantage: advantage}
				if err := checkToken(t, o.Term(t), loss); err != nil {
					return fmt.Errorf("CheckObjective: at %+v: %w", t, err)
				}
			}
		}
	}
	return nil
}

func checkToken(t Token, term Term, loss func(t, frozen Token) float64) error {
	const h = 1e-6
	here := loss(t, t)
	// The last term is the rounding of a difference of two losses, divided by h.
	near := func(a, b float64) bool { return math.Abs(a-b) <= 1e-4*math.Abs(a)+1e-8*math.Abs(here) }
	if !near(here, term.Loss) {
		return fmt.Errorf("the loss must be finite and the same as any LossAt, but they are %v and %v", term.Loss, here)
	}
	for _, d := range []struct {
		name    string
		claimed float64
		moved   func(by float64) Token
	}{
		{"DLogRatio", term.DLogRatio, func(d float64) Token { return Token{t.LogProb, t.Ratio * math.Exp(d), t.Advantage} }},
		{"DLogProb", term.DLogProb, func(d float64) Token { return Token{t.LogProb + d, t.Ratio, t.Advantage} }},
	} {
		right := (loss(d.moved(h), t) - here) / h
		left := (here - loss(d.moved(-h), t)) / h
		if slope := (left + right) / 2; !finite(d.claimed) || near(left, right) && !near(slope, d.claimed) {
			return fmt.Errorf("%s is %v, but the loss has slope %.6g (if that is a stop-gradient, add the method LossAt)",
				d.name, d.claimed, slope)
		}
	}
	return nil
}
