package decode

import (
	"cmp"
	"errors"
	"iter"
	"math"
	"slices"

	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/internal/ranking"
)

// draw is the sampling of one token for each running sequence.
type draw struct {
	parts []*part // the first used of them belong to this draw; all are kept for their memory
	used  int
}

// part is the sequences of a draw that one call of the head can serve.
type part struct {
	listed    bool // they have candidates
	sequences []*sequence
	job       kernel.SelectJob
	wait      func() error // nil unless it is under way
}

func (d *draw) underWay() bool { return d.used > 0 }

// partFor returns the part for the sequences of r.
func (d *draw) partFor(r *Request, head kernel.Batch) *part {
	listed := len(r.Candidates) > 0
	for _, p := range d.parts[:d.used] {
		if p.listed == listed && p.job.TopK == r.TopK {
			return p
		}
	}
	if d.used == len(d.parts) {
		d.parts = append(d.parts, new(part))
	}
	p := d.parts[d.used]
	d.used++
	head.Live, head.InvTemp = p.job.Live[:0], p.job.InvTemp[:0]
	p.listed = listed
	p.job = kernel.SelectJob{
		Batch: head, TopK: r.TopK, TopP: p.job.TopP[:0], Draws: p.job.Draws[:0], Selections: p.job.Selections[:0],
	}
	return p
}

// add asks for the next token of a sequence, from a row of the hidden states.
func (p *part) add(seq *sequence, row int) {
	job, r := &p.job, seq.request
	p.sequences = append(p.sequences, seq)
	job.Live = append(job.Live, int32(row))
	job.InvTemp = append(job.InvTemp, 1/cmp.Or(r.Temperature, 1)) // a greedy token is scored at temperature 1
	job.TopP = append(job.TopP, r.TopP)
	key := kernel.KeyOf(seq.key + int64(seq.drawn))
	job.Draws = append(job.Draws, kernel.Draw{Key: key, Greedy: r.Temperature == 0})
	job.Selections = append(job.Selections, kernel.Selection{})
	seq.drawn++
}

// queueDraw samples from the first rows of m.hidden, without waiting for the result.
func (m *model) queueDraw(d *draw, running []*sequence) error {
	head := m.head
	head.X = m.hidden
	for row, seq := range running {
		d.partFor(seq.request, head).add(seq, row)
	}
	first := 0
	for _, p := range d.parts[:d.used] {
		for i, seq := range p.sequences {
			seq.row = first + i
		}
		if err := m.queue(p, m.drawn.Slice(first, first+len(p.sequences))); err != nil {
			return err
		}
		first += len(p.sequences)
	}
	return nil
}

func (m *model) queue(p *part, drawn kernel.Buffer) error {
	if p.listed {
		return m.drawListed(p, drawn)
	}
	wait, err := kernel.DecodingOf(m.backend).Draw(&p.job, drawn)
	if err == nil {
		p.wait = wait
	}
	return err
}

// drawListed draws among candidates as the ops on a head do: the device projects onto a list
// for each row, and the host finishes the few logits.
func (m *model) drawListed(p *part, drawn kernel.Buffer) error {
	job := m.projection(p)
	logits := make([]float32, len(job.IDs))
	if err := m.enlarge(&m.logits, kernel.Float32, len(logits)); err != nil {
		return err
	}
	job.Z = m.logits.Slice(0, len(logits))
	if err := m.backend.Project(job); err != nil {
		return err
	}
	if err := m.backend.Copy(kernel.Host(logits), job.Z); err != nil {
		return err
	}
	var ranker ranking.Ranker[float64]
	tokens := make([]float32, len(p.sequences))
	for i, seq := range p.sequences {
		first := int(job.Live[i]) * job.K
		z := make([]float64, len(seq.request.Candidates))
		for k := range z {
			z[k] = float64(logits[first+k])
		}
		ranking.Listed(&ranker, &p.job, i, z, job.IDs[first:][:len(z)])
		tokens[i] = math.Float32frombits(uint32(max(p.job.Selections[i].Drawn.ID, 0)))
	}
	return m.backend.Copy(drawn, kernel.Host(tokens))
}

// projection returns the job that gives the logits of a part's candidates, without its Z.
func (m *model) projection(p *part) *kernel.ProjectJob {
	job := &kernel.ProjectJob{Batch: p.job.Batch, PerRow: true}
	for _, seq := range p.sequences {
		job.K = max(job.K, len(seq.request.Candidates))
	}
	rows := int(slices.Max(job.Live)) + 1
	job.X = job.X.Slice(0, rows*job.H)
	job.IDs = slices.Repeat([]int32{-1}, rows*job.K)
	for i, seq := range p.sequences {
		for k, id := range seq.request.Candidates {
			job.IDs[int(job.Live[i])*job.K+k] = int32(id)
		}
	}
	return job
}

// finish waits for the draw, if it is under way.
func (d *draw) finish() (err error) {
	for _, p := range d.parts[:d.used] {
		if p.wait != nil {
			err = cmp.Or(err, p.wait())
			p.wait = nil
		}
	}
	return err
}

// results yields what a finished draw has for each sequence.
func (d *draw) results() iter.Seq2[*sequence, *kernel.Selection] {
	return func(yield func(*sequence, *kernel.Selection) bool) {
		for _, p := range d.parts[:d.used] {
			for i, seq := range p.sequences {
				if !yield(seq, &p.job.Selections[i]) {
					return
				}
			}
		}
	}
}

// reset leaves d without sequences. If it is still under way, no one awaits its tokens.
func (d *draw) reset() {
	_ = d.finish() // a device that fails here fails the next call too
	for _, p := range d.parts[:d.used] {
		clear(p.sequences)
		p.sequences = p.sequences[:0]
	}
	d.used = 0
}

// logProbOf returns that of the drawn token, before top-k and top-p. It rounds to float32, as the ops on a head do.
func logProbOf(s *kernel.Selection) (float64, error) {
	switch {
	case math.IsNaN(s.Sum):
		return 0, errors.New("a logit is NaN or +Inf")
	case s.Sum == 0:
		return 0, errors.New("every logit is -Inf")
	}
	return float64(float32(s.Full.LogProb(s.Drawn.Z))), nil
}
