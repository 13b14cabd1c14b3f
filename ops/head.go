package ops

import (
	"gorgonia.org/gorgonia"

	"github.com/logitless/logitless/internal/graph"
	"github.com/logitless/logitless/internal/head"
)

// Node is a node of a Gorgonia graph.
type Node = gorgonia.Node

// Head is a language model's last layer. For a hidden state x and a token v,
// with temperature τ, its logit is
//
//	y = Scale·(x·Weight[v] + Bias[v])
//	z = Softcap·tanh(y/Softcap) / τ     (y/τ without a cap)
//
// A bias of −Inf forbids a token: it has probability 0 and no gradient, and is
// never sampled.
type Head struct {
	Weight, Bias *Node   // [V,H] and [V]; Bias may be nil
	Transposed   bool    // Weight is [H,V], as in gorgonia.Mul(x, w)
	Vocab        int     // how many rows are real tokens; 0 means all
	Scale        float64 // 0 means 1
	Softcap      float64 // 0 means none
	Frozen       bool    // spend nothing on gradients for Weight and Bias
}

// plan starts the op that spec describes, with the options that it honours.
func plan(spec head.Spec, opts []Option, honoured head.Kind) (p *head.Plan, err error) {
	if spec.Options, err = head.Collect(opts, honoured); err != nil {
		return nil, graph.Fail(spec.Name, err)
	}
	return head.New(spec)
}

// built returns the node of an op's only output, or the error of its Build.
func built(out *graph.Output, err error) (*Node, error) {
	if err != nil {
		return nil, err
	}
	return out.Node, nil
}
