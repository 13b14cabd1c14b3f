package train

import (
	"context"
	"errors"
	"maps"
	"math"

	"github.com/logitless/logitless/dist"
	"github.com/logitless/logitless/grpo"
)

func (f *fitter) evaluate(ctx context.Context) (Metrics, error) {
	metrics := Metrics{}
	if f.cfg.HeldOut != nil {
		if err := f.addHeldOutLoss(metrics); err != nil {
			return nil, fail("the held-out data", err)
		}
	}
	if f.cfg.Evaluate == nil {
		return metrics, nil
	}
	own, err := f.cfg.Evaluate(ctx)
	maps.Copy(metrics, own)
	return metrics, err
}

// surprise is how unlikely a model finds some tokens.
type surprise struct {
	nats, tokens    float64
	textNats, bytes float64 // of the tokens that stand for text
}

func (f *fitter) addHeldOutLoss(metrics Metrics) error {
	own, err := f.measure()
	if err := dist.Agree(f.cfg.Ranks, err); err != nil {
		return err
	}
	sums, err := dist.Sum(f.cfg.Ranks, own.nats, own.tokens, own.textNats, own.bytes)
	if err != nil {
		return err
	}
	all := surprise{sums[0], sums[1], sums[2], sums[3]}
	if all.tokens == 0 {
		return errors.New("it has no token to predict")
	}
	metrics["eval_loss"] = all.nats / all.tokens
	if all.bytes > 0 {
		metrics["eval_bits_per_byte"] = all.textNats / math.Ln2 / all.bytes
	}
	return nil
}

// measure scores this rank's share of the held-out data.
func (f *fitter) measure() (sum surprise, err error) {
	sequences, err := f.share(f.cfg.HeldOut, f.cfg.HeldOut.Len(), func(i int) int { return i })
	if err != nil {
		return sum, err
	}
	logProbs, err := f.scorer.Score(sequences)
	if err != nil {
		return sum, err
	}
	sum.tokens = float64(grpo.CountTokens(sequences))
	for i, s := range sequences {
		for t, id := range s.Completion {
			if s.Mask != nil && !s.Mask[t] {
				continue
			}
			sum.nats -= logProbs[i][t]
			if id < len(f.cfg.TokenBytes) && f.cfg.TokenBytes[id] > 0 {
				sum.textNats -= logProbs[i][t]
				sum.bytes += float64(f.cfg.TokenBytes[id])
			}
		}
	}
	return sum, nil
}
