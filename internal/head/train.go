package head

import (
	"math"
	"slices"
	"sync/atomic"

	"github.com/logitless/logitless/internal/graph"
	"github.com/logitless/logitless/internal/kernel"
)

// Upstream is the gradient of a cost with respect to the results of one row.
type Upstream struct {
	LogProb, Entropy, LogSumExp, Total float64
}

// setGrad writes field by field: copying a whole LogitGrad stalls on the stores that built it.
func (u Upstream) setGrad(s *kernel.LogitGrad, row Scored) {
	s.LogSumExp = row.LogSumExp
	s.Target = u.LogProb
	s.Prob = u.LogSumExp - u.LogProb
	s.LogProb = 0
	s.Uniform = u.Total
	if math.IsInf(row.LogProb, -1) {
		s.Target = 0 // a forbidden token has no gradient
	}
	if u.Entropy != 0 {
		s.Prob -= u.Entropy * row.Entropy
		s.LogProb = -u.Entropy
	}
}

// Objective is a scalar cost that is a sum over rows, or over sequences.
type Objective struct {
	Wanted // by Evaluate

	// SequenceOf, if set, gives each row's sequence, and Evaluate gets sequences
	// whole. Live keeps the rows of each next to one another.
	SequenceOf []int32

	Dense bool // nearly every row is likely to get a gradient

	// Evaluate sees each live row once, and fills upstream.
	Evaluate func(rows []int32, scored []Scored, upstream []Upstream) error
}

// Fuse evaluates a cost and, in a graph that takes gradients, computes them in
// the same pass for an upstream gradient of 1. Rescale is its backward function.
func (p *Plan) Fuse(o Objective) error {
	if p.Training() {
		whole, err := p.split(p.Live, o.SequenceOf)
		if err != nil {
			return err
		}
		p.dense = o.Dense
		if whole {
			return p.train(p.Live, o.Wanted, p.grads(), func(first int, scored []Scored) ([]Upstream, error) {
				upstream := resize(&p.upstream, len(scored))
				return upstream, o.Evaluate(p.Live[first:][:len(scored)], scored, upstream)
			})
		}
	}
	// No gradient is wanted, or a sequence outgrows the workspace and costs a fourth product.
	scored, err := p.Score(o.Wanted)
	if err != nil {
		return err
	}
	upstream := resize(&p.upstream, len(scored))
	if err := o.Evaluate(p.Live, scored, upstream); err != nil || !p.Training() {
		return err
	}
	return p.Backward(func(i int, _ int32) Upstream { return upstream[i] })
}

// Rescale applies the upstream gradient of a fused cost.
func (p *Plan) Rescale(cost *graph.Output) error {
	factor := cost.Grad.At(0)
	if factor == 1 {
		return nil
	}
	return p.eachGrad(func(b kernel.Buffer) error { return p.backend.Scale(b, factor) })
}

// ZeroGrads clears every gradient.
func (p *Plan) ZeroGrads() error { return p.eachGrad(p.backend.Zero) }

func (p *Plan) grads() kernel.HeadGrads {
	return kernel.HeadGrads{DX: p.x.Grad, DW: p.w.Grad, DBias: p.bias.Grad}
}

func (p *Plan) eachGrad(do func(kernel.Buffer) error) error {
	for _, b := range [...]kernel.Buffer{p.x.Grad, p.w.Grad, p.bias.Grad} {
		if !b.Present() {
			continue
		}
		if err := do(b); err != nil {
			return err
		}
	}
	return nil
}

// replays numbers the forward passes that may be replayed.
var replays atomic.Uint64

// LogProbs sets out to the log-probabilities of the targets. If Backward will follow
// and the live rows fit in one block, it leaves their logits in the workspace, which
// spares Backward a product unless another op uses the workspace first.
func (p *Plan) LogProbs(out *graph.Output) error {
	out.Clear()
	set := func(first int, scored []Scored) {
		for i, s := range scored {
			out.Set(int(p.Live[first+i]), s.LogProb)
		}
	}
	p.replay = 0
	if p.Training() && !p.shape.Identity && !p.Has(Candidates|Sharded) {
		if _, err := p.split(p.Live, nil); err != nil {
			return err
		}
		if len(p.ends) == 1 {
			p.replay = replays.Add(1)
			return p.train(p.Live, Wanted{}, kernel.HeadGrads{}, func(first int, scored []Scored) ([]Upstream, error) {
				set(first, scored)
				clear(resize(&p.upstream, len(scored)))
				return p.upstream, nil
			})
		}
	}
	scored, err := p.Score(Wanted{})
	set(0, scored)
	return err
}

// Backward computes the gradients from the upstream one of each live row. Rows
// without one cost nothing, but a replay must list them all the same.
func (p *Plan) Backward(of func(i int, row int32) Upstream) error {
	// of may read p.upstream itself, which is safe: entry i moves to i or before.
	rows := p.withGrad[:0]
	upstream := p.upstream[:0]
	entropy := false
	total := false
	for i, row := range p.Live {
		if u := of(i, row); u != (Upstream{}) || p.replay != 0 {
			rows = append(rows, row)
			upstream = append(upstream, u)
			entropy = entropy || u.Entropy != 0
			total = total || u.Total != 0
		}
	}
	p.withGrad = rows
	p.upstream = upstream
	p.dense = p.replay == 0
	if _, err := p.split(rows, nil); err != nil {
		return err
	}
	wanted := Wanted{Entropy: entropy, EntropyGrad: entropy, Total: total}
	return p.train(rows, wanted, p.grads(), func(first int, _ []Scored) ([]Upstream, error) {
		return upstream[first:], nil
	})
}

// split sets p.ends to blocks of rows that fit the workspace and end between
// sequences, if those are given. It reports whether there are such blocks.
func (p *Plan) split(rows []int32, sequenceOf []int32) (bool, error) {
	most, err := p.heads.BlockRows(p.shape, kernel.TrainPass, p.spec.Options.Workspace)
	if err != nil {
		return false, err
	}
	p.ends = p.ends[:0]
	p.divisible = sequenceOf == nil
	for start := 0; start < len(rows); {
		end := start + min(most, len(rows)-start)
		for !p.divisible && start < end && end < len(rows) && sequenceOf[rows[end]] == sequenceOf[rows[end-1]] {
			end--
		}
		if end == start {
			return false, nil
		}
		p.ends = append(p.ends, end)
		start = end
	}
	return true, nil
}

// train runs the blocks in p.ends.
func (p *Plan) train(
	rows []int32, wanted Wanted, grads kernel.HeadGrads,
	upstreamOf func(first int, scored []Scored) ([]Upstream, error),
) error {
	if len(rows) == 0 {
		return p.ZeroGrads()
	}
	return p.heads.Train(&kernel.TrainJob{
		Batch: p.batch(rows), Grads: grads, Entropy: wanted.Entropy, LogProbs: wanted.EntropyGrad, Total: wanted.Total,
		Ends: slices.Clip(p.ends), Divisible: p.divisible, Dense: p.dense, Replay: p.replay,
		Differentiate: func(first int, moments []kernel.Moments, logitGrads []kernel.LogitGrad) (err error) {
			// A user's objective runs here, perhaps between two collectives.
			defer graph.Recover(&err)
			scored, err := p.finish(rows[first:], moments)
			if err != nil {
				return err
			}
			upstream, err := upstreamOf(first, scored)
			if err != nil {
				return err
			}
			for i, row := range scored {
				upstream[i].setGrad(&logitGrads[i], row)
			}
			return nil
		},
	})
}
