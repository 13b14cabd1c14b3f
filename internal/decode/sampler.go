package decode

import (
	"fmt"
	"math"
	"slices"

	"github.com/logitless/logitless/internal/kernel"
)

// draw is the sampling of one token for each running sequence.
type draw struct {
	sequences []*sequence // by row
	job       kernel.SelectJob
	wait      func() error // nil unless the draw is under way
}

// queueDraw samples from the first rows of d.hidden, without waiting for the result.
func (d *Decoder) queueDraw(dr *draw, running []*sequence) (err error) {
	cfg, job := &d.cfg, &dr.job
	job.HeadShape, job.W, job.Bias, job.X, job.TopK = d.head.HeadShape, d.head.W, d.head.Bias, d.hidden, cfg.TopK
	job.Live, job.InvTemp, job.TopP, job.Draws = job.Live[:0], job.InvTemp[:0], job.TopP[:0], job.Draws[:0]
	invTemp := 1.0 // any will do for an argmax
	if cfg.Temperature != 0 {
		invTemp /= cfg.Temperature
	}
	for i, seq := range running {
		job.Live, job.InvTemp = append(job.Live, int32(i)), append(job.InvTemp, invTemp)
		job.Draws = append(job.Draws, kernel.Draw{Key: kernel.KeyOf(seq.key + int64(seq.drawn)), Greedy: cfg.Temperature == 0})
		if cfg.TopP < 1 {
			job.TopP = append(job.TopP, cfg.TopP)
		}
		seq.row, seq.drawn = i, seq.drawn+1
	}
	dr.sequences, job.Selections = append(dr.sequences[:0], running...), slices.Grow(job.Selections[:0], len(running))[:len(running)]
	wait, err := kernel.DecodingOf(d.backend).Draw(job, d.drawn)
	if err == nil {
		dr.wait = wait
	}
	return err
}

// finish waits for the draw, if it is under way, and returns the sequences that it was for.
func (dr *draw) finish() ([]*sequence, error) {
	wait := dr.wait
	if dr.wait = nil; wait == nil {
		return nil, nil
	}
	return dr.sequences, wait()
}

// collect adds the tokens of a draw to their completions.
func (d *Decoder) collect(dr *draw) error {
	sequences, err := dr.finish()
	if err != nil {
		return err
	}
	for i, seq := range sequences {
		switch s := &dr.job.Selections[i]; {
		case seq.Stopped: // the draw was queued before its stop token had arrived
		case math.IsNaN(s.Sum):
			return fmt.Errorf("token %d of completion %d: a logit is NaN or +Inf", len(seq.Tokens), seq.index)
		case s.Sum == 0:
			return fmt.Errorf("token %d of completion %d: every logit is -Inf", len(seq.Tokens), seq.index)
		default:
			d.add(seq, s)
		}
	}
	return nil
}

// add rounds log-probabilities to float32, as the ops on a head do.
func (d *Decoder) add(seq *sequence, s *kernel.Selection) {
	id, logProb := int(s.Drawn.ID), 0.0
	if d.cfg.Temperature != 0 {
		logProb = float64(float32(s.LogProb(s.Drawn.Z)))
		seq.FullLogProbs = append(seq.FullLogProbs, float64(float32(s.Full.LogProb(s.Drawn.Z))))
	}
	seq.Tokens, seq.LogProbs, seq.Stopped = append(seq.Tokens, id), append(seq.LogProbs, logProb), slices.Contains(d.cfg.Stop, id)
	if d.cfg.OnToken != nil {
		d.cfg.OnToken(seq.index, id)
	}
}
