package ops

import (
	"slices"

	"gorgonia.org/tensor"

	"github.com/logitless/logitless/internal/device"
	"github.com/logitless/logitless/internal/graph"
	"github.com/logitless/logitless/internal/head"
	"github.com/logitless/logitless/internal/kernel"
)

// Stats holds the results of [LinearStats]. Each is [...] and differentiable.
type Stats struct {
	LogProb   *Node // of the target; nil without targets
	Entropy   *Node // −Σ p·ln p
	LogSumExp *Node // ln Σ exp(z)
}

// LinearStats is [LinearLogProb] with the entropy and the logsumexp from the same
// pass, for an entropy bonus or a z-loss. They share one backward pass too.
// targets may be nil.
func LinearStats(h Head, hidden, targets *Node, opts ...Option) (Stats, error) {
	spec := head.Spec{
		Name: "LinearStats", Head: head.Params(h), Hidden: hidden, Targets: targets, Pass: kernel.TrainPass,
	}
	p, err := plan(spec, opts, scoring)
	if err != nil {
		return Stats{}, err
	}
	// One node holds all three, so that their gradients meet in one place.
	n := p.Rows()
	packed := p.HostOutput(p.Dtype, tensor.Shape{3 * n})
	forward := func() error {
		scored, err := p.Score(head.Wanted{Entropy: true})
		packed.Clear()
		for i, s := range scored {
			row := int(p.Live[i])
			if targets != nil {
				packed.Set(row, s.LogProb)
			}
			packed.Set(n+row, s.Entropy)
			packed.Set(2*n+row, s.LogSumExp)
		}
		return err
	}
	backward := func() error {
		return p.Backward(func(_ int, row int32) head.Upstream {
			g := packed.Grad
			at := int(row)
			return head.Upstream{LogProb: g.At(at), Entropy: g.At(n + at), LogSumExp: g.At(2*n + at)}
		})
	}
	if err := p.Build(forward, backward); err != nil {
		return Stats{}, err
	}
	var stats Stats
	for i, field := range []**Node{&stats.LogProb, &stats.Entropy, &stats.LogSumExp} {
		if field == &stats.LogProb && targets == nil {
			continue
		}
		if *field, err = part(packed.Node, i*n, p.Lead); err != nil {
			return Stats{}, err
		}
	}
	return stats, nil
}

// part returns the elements of packed from first on, in the given shape.
func part(packed *Node, first int, shape tensor.Shape) (*Node, error) {
	op := graph.New("LinearStats", device.Handle{}.Backend())
	in := op.Differentiable("the statistics", packed, graph.FullType(packed))
	out := op.HostOutput(packed.Dtype(), slices.Clone(shape))
	span := func(b kernel.Buffer) []byte { return b.Slice(first, first+out.Buffer.Len).Bytes() }
	return built(out, op.Build(
		func() error {
			copy(out.Buffer.Bytes(), span(in.Buffer))
			return nil
		},
		func() error {
			clear(in.Grad.Bytes())
			copy(span(in.Grad), out.Grad.Bytes())
			return nil
		}))
}
