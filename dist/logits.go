package dist

import (
	"fmt"
	"slices"

	"gorgonia.org/tensor"

	"github.com/logitless/logitless/internal/graph"
	"github.com/logitless/logitless/internal/head"
	"github.com/logitless/logitless/ops"
)

// GatherLogits returns the whole logits [...,Vocab] of a sharded head, on the host
// of every rank and without a gradient, for callers who do want them. It takes
// the options of [ops.CandidateLogits].
func GatherLogits(s Shard, h ops.Head, hidden *ops.Node, opts ...ops.Option) (*ops.Node, error) {
	p, err := planLogits("GatherLogits", s, h, hidden, opts)
	if err != nil {
		return nil, err
	}
	return buildLogits(p, s, slices.Concat(p.Lead, []int{s.Vocab}), 1, s.Group.AllGather)
}

// SwapLogits swaps the split of a head from vocabulary to batch. hidden has the
// rows of all the plan's requests, and each rank gets the whole logits of its own
// share, [plan.Rows(), Vocab], with zeros for the padding. It moves 1/Size of the
// bytes of [GatherLogits], and is like it otherwise.
func SwapLogits(s Shard, plan Plan, h ops.Head, hidden *ops.Node, opts ...ops.Option) (*ops.Node, error) {
	const name = "SwapLogits"
	p, err := planLogits(name, s, h, hidden, opts)
	if err != nil {
		return nil, err
	}
	if plan.ranks != s.Group.Size() || plan.rank != s.Group.Rank() {
		return nil, fmt.Errorf("%s: the plan is for rank %d of %d, but the shard for rank %d of %d",
			name, plan.rank, plan.ranks, s.Group.Rank(), s.Group.Size())
	}
	if err := plan.checkRows(p.Rows()); err != nil {
		return nil, graph.Fail(name, err)
	}
	return buildLogits(p, s, tensor.Shape{plan.Rows(), s.Vocab}, plan.ranks, s.Group.AllToAll)
}

func planLogits(name string, s Shard, h ops.Head, hidden *ops.Node, opts []ops.Option) (*head.Plan, error) {
	options, err := head.Collect(opts, head.Common&^head.Sharded)
	if err != nil {
		return nil, graph.Fail(name, err)
	}
	WithShard(s)(&options)
	return head.New(head.Spec{Name: name, Head: head.Params(h), Hidden: hidden, Options: options, Pass: head.NoPass})
}

// buildLogits completes an op that sends this rank's columns of parts times as
// many rows as it keeps, and receives every rank's columns of those that it keeps.
func buildLogits(
	p *head.Plan, s Shard, shape tensor.Shape, parts int, exchange func(dst, src []byte) error,
) (*ops.Node, error) {
	if err := graph.CheckShape("the logits", shape); err != nil {
		return nil, err
	}
	out := p.HostOutput(p.Dtype, shape)
	tokens := p.LocalTokens()
	kept := shape.TotalSize() / s.Vocab
	element := int(p.Dtype.Size())
	var sent, received []byte
	err := p.Build(func() error {
		z, err := tokens.Logits()
		sizes, widest, err := s.sizes(err)
		if err != nil {
			return err
		}
		stride := widest * element
		own := s.Tokens * element
		if sent == nil {
			sent = make([]byte, parts*kept*stride)
			received = make([]byte, len(sizes)*kept*stride)
		}
		for row := range min(p.Rows(), parts*kept) {
			copy(sent[row*stride:], z.Bytes()[row*own:][:own])
		}
		if err := exchange(received, sent); err != nil {
			return err
		}
		logits := out.Buffer.Bytes()
		for row := range kept {
			for rank, size := range sizes {
				logits = logits[copy(logits, received[(rank*kept+row)*stride:][:size*element]):]
			}
		}
		return nil
	}, nil)
	return out.Node, err
}
