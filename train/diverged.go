package train

import (
	"errors"
	"fmt"
	"math"

	"gorgonia.org/gorgonia"

	"github.com/logitless/logitless/grpo"
	"github.com/logitless/logitless/nn"
)

// ErrDiverged means that training has ruined the model, usually by too high a rate.
// The ruined model is never saved.
var ErrDiverged = errors.New("training has diverged")

// probe tries a model on a short text of ids from all over its vocabulary.
type probe struct {
	Scorer
	text []int // nil for a model without a head, which has no log-probabilities

	// harmless is the symptom that the model had before training, until it loses it.
	// A head that starts as zeros, for one, makes every token equally likely.
	harmless string
}

const (
	probeTokens = 32
	hopeless    = -1e4 // a log-probability far below any that a trained model gives
)

func newProbe(model *nn.Model) (p probe, err error) {
	if model.Head(gorgonia.NewGraph()).Weight == nil {
		return p, nil
	}
	cfg := model.Config()
	p.Scorer = Scorer{Model: model, TokenBudget: probeTokens}
	p.text = make([]int, min(probeTokens, cfg.Context+1))
	for i := range p.text {
		p.text[i] = i * cfg.Vocab / len(p.text)
	}
	p.harmless, err = p.symptom()
	return p, err
}

// symptom says what is wrong with the model's outputs, if anything is.
func (p *probe) symptom() (string, error) {
	scores, err := p.Score([]grpo.Sequence{{Prompt: p.text[:1], Completion: p.text[1:]}})
	if err != nil {
		return "", fmt.Errorf("trying the model: %w", err)
	}
	var uniform, exploded int
	logVocab := math.Log(float64(p.Model.Config().Vocab))
	for _, logProb := range scores[0] {
		if !finite(logProb) {
			return fmt.Sprintf("the model gives a log-probability of %v", logProb), nil
		}
		if math.Abs(logProb+logVocab) < 1e-5 {
			uniform++
		}
		if logProb < hopeless {
			exploded++
		}
	}
	switch {
	case uniform == len(scores[0]): // activations whose squares overflow give no NaN: a norm turns them into zeros
		return "the model has collapsed, with every token equally likely", nil
	case exploded > len(scores[0])/2:
		return fmt.Sprintf("the model has exploded, with most log-probabilities below %v", hopeless), nil
	}
	return "", nil
}

// check returns an ErrDiverged if training has made the model's outputs useless.
func (p *probe) check() error {
	if p.text == nil {
		return nil
	}
	symptom, err := p.symptom()
	switch {
	case err != nil:
		return err
	case symptom != "" && symptom != p.harmless:
		return fmt.Errorf("%w: %s", ErrDiverged, symptom)
	}
	p.harmless = symptom
	return nil
}

// explain marks the failure of a step as an ErrDiverged, if it is one.
func (p *probe) explain(err error) error {
	if err == nil || errors.Is(err, ErrDiverged) {
		return err
	}
	if errors.Is(err, nn.ErrNotFinite) {
		return fmt.Errorf("%w: %w", ErrDiverged, err)
	}
	if ruin := p.check(); errors.Is(ruin, ErrDiverged) {
		return fmt.Errorf("%w; %w", ruin, err)
	}
	return err
}
