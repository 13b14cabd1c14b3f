package head

import (
	"errors"
	"math"

	"gorgonia.org/gorgonia"

	"github.com/logitless/logitless/internal/graph"
	"github.com/logitless/logitless/internal/kernel"
)

// Query says what Select is to find, besides the Moments of the kept tokens.
type Query struct {
	K    int
	Rank bool
}

// DrawWith declares one seed for each row, and makes Select draw.
func (p *Plan) DrawWith(n *gorgonia.Node) error {
	if err := graph.CheckNode("seeds", n, graph.Integers, p.Lead); err != nil {
		return err
	}
	p.seeds = graph.HostInput[int64](p.Op, "seeds", n)
	return nil
}

// narrows reports whether top-k or top-p may drop a token of live row i.
func (p *Plan) narrows(job *kernel.SelectJob, i int) bool {
	return job.TopK > 0 && job.TopK < p.Vocab || job.TopP != nil && job.TopP[i] < 1
}

// Select applies the options' filters to the live rows. The job that it returns
// holds the results.
func (p *Plan) Select(q Query) (*kernel.SelectJob, error) {
	o := &p.spec.Options
	n := len(p.Live)
	job := &kernel.SelectJob{
		Batch: p.batch(p.Live), TopK: o.TopK, Rank: q.Rank, K: q.K,
		Selections: resize(&p.selections, n),
	}
	if n == 0 {
		return job, nil
	}
	if q.K > 0 {
		job.Top = resize(&p.top, n*q.K)
		job.Kept = resize(&p.kept, n)
	}
	if o.TopP < 1 || o.Has(RowTopP) {
		job.TopP = resize(&p.topPs, n)
		for i, row := range p.Live {
			job.TopP[i] = o.TopP
			if p.topP.Data != nil {
				job.TopP[i] = p.topP.Data[row]
			}
		}
	}
	if p.seeds != nil {
		job.Draws = resize(&p.draws, n)
		for i, row := range p.Live {
			job.Draws[i] = kernel.Draw{Key: kernel.KeyOf(p.seeds.Data[row]), Greedy: p.Temperature(row) == 0}
		}
	}
	if err := p.heads.Select(job); err != nil {
		return nil, err
	}
	for i := range job.Selections {
		s := &job.Selections[i]
		if !p.narrows(job, i) {
			s.Moments = s.Full // the bits that scoring and training give
		}
		switch {
		case math.IsNaN(s.Sum):
			return nil, p.At(p.Live[i], errors.New("a logit is NaN or +Inf"))
		case s.Sum == 0:
			return nil, p.At(p.Live[i], errAllForbidden)
		}
	}
	return job, nil
}
