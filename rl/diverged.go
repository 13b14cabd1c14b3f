package rl

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/logitless/logitless/grpo"
	"github.com/logitless/logitless/nn"
)

// ErrDiverged means that training has ruined the model, usually by too high a rate.
// The ruined model is never saved.
var ErrDiverged = errors.New("training has diverged")

// probeTokens is the length of the text on which checkModel tries a model.
const probeTokens = 32

// checkModel returns an ErrDiverged if the model's outputs are no longer of any use.
func (l *loop) checkModel() error {
	cfg := l.model.Config()
	tokens := make([]int, min(probeTokens, cfg.Context+1))
	for i := range tokens {
		tokens[i] = i * cfg.Vocab / len(tokens)
	}
	l.probe.model, l.probe.temperature, l.probe.budget = l.model, 1, probeTokens
	logProbs, err := l.probe.score([]grpo.Sequence{{Prompt: tokens[:1], Completion: tokens[1:]}})
	if err != nil {
		return fmt.Errorf("trying the model: %w", err)
	}
	if at := slices.IndexFunc(logProbs[0], func(x float64) bool { return !finite(x) }); at >= 0 {
		return fmt.Errorf("%w: the model gives a log-probability of %v", ErrDiverged, logProbs[0][at])
	}
	// Activations whose squares overflow give no NaN: a norm turns them into zeros.
	uniform := -math.Log(float64(cfg.Vocab))
	if !slices.ContainsFunc(logProbs[0], func(x float64) bool { return math.Abs(x-uniform) > 1e-5 }) {
		return fmt.Errorf("%w: the model has collapsed, with every token equally likely", ErrDiverged)
	}
	return nil
}

// explain marks the failure of a step as an ErrDiverged, if it is one.
func (l *loop) explain(err error) error {
	if errors.Is(err, nn.ErrNotFinite) {
		return fmt.Errorf("%w: %w", ErrDiverged, err)
	}
	if ruin := l.checkModel(); errors.Is(ruin, ErrDiverged) {
		return fmt.Errorf("%w; %w", ruin, err)
	}
	return err
}
