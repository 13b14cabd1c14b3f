package dist

import (
	"errors"
	"fmt"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/logitless/logitless/internal/graph"
	"github.com/logitless/logitless/ops"
)

// Plan deals out a batch of requests, padded to a multiple of the ranks, so that
// each rank has a run of whole requests.
type Plan struct {
	rank, ranks      int
	requests, tokens int
}

// NewPlan returns this rank's Plan for requests that have tokensPerRequest rows
// each, such as the draft of speculative decoding. It exchanges nothing.
func NewPlan(g Group, requests, tokensPerRequest int) (Plan, error) {
	if g == nil {
		return Plan{}, graph.Fail("NewPlan", errNoGroup)
	}
	if requests < 1 || tokensPerRequest < 1 || requests > graph.MaxBatch/tokensPerRequest {
		return Plan{}, fmt.Errorf("NewPlan: %d requests of %d tokens, want 1 to %d rows in all",
			requests, tokensPerRequest, graph.MaxBatch)
	}
	return Plan{rank: g.Rank(), ranks: g.Size(), requests: requests, tokens: tokensPerRequest}, nil
}

func (p Plan) share() int { return (p.requests + p.ranks - 1) / max(p.ranks, 1) }

// Rows returns the number of rows that every rank gets, padding included.
func (p Plan) Rows() int { return p.share() * p.tokens }

// Requests returns the real requests of this rank: first to end, which may be none.
func (p Plan) Requests() (first, end int) {
	return min(p.rank*p.share(), p.requests), min((p.rank+1)*p.share(), p.requests)
}

// checkRows allows a batch that the caller has padded, or not.
func (p Plan) checkRows(rows int) error {
	if p.ranks == 0 {
		return errors.New("the Plan did not come from NewPlan")
	}
	if rows != p.requests*p.tokens && rows != p.ranks*p.Rows() {
		return fmt.Errorf("hidden has %d rows, but the plan has %d requests of %d tokens, or %d rows when padded",
			rows, p.requests, p.tokens, p.ranks*p.Rows())
	}
	return nil
}

// Hidden returns this rank's rows of hidden [...,H] as [Rows(), H], with zeros for
// the padding. It is for a head that is not sharded, and is [ops.SelectRows] otherwise.
func (p Plan) Hidden(hidden *ops.Node, opts ...ops.Option) (*ops.Node, error) {
	const name = "Plan.Hidden"
	if err := graph.CheckNode("hidden", hidden, graph.Floats); err != nil {
		return nil, graph.Fail(name, err)
	}
	if hidden.Dims() == 0 || hidden.Graph() == nil {
		return nil, graph.Fail(name, errors.New("hidden is a scalar or a constant"))
	}
	if err := p.checkRows(graph.Size(hidden) / hidden.Shape()[hidden.Dims()-1]); err != nil {
		return nil, graph.Fail(name, err)
	}
	first, end := p.Requests()
	indices := make([]int, p.Rows())
	for i := range indices {
		indices[i] = first*p.tokens + i
		if indices[i] >= end*p.tokens {
			indices[i] = -1
		}
	}
	value := tensor.New(tensor.WithShape(len(indices)), tensor.WithBacking(indices))
	rows := gorgonia.NodeFromAny(hidden.Graph(), value, gorgonia.WithName(fmt.Sprintf("rows of plan %v", p)))
	return ops.SelectRows(hidden, rows, opts...)
}
