package nn

import (
	"errors"

	"gorgonia.org/gorgonia"

	"github.com/logitless/logitless/internal/graph"
	"github.com/logitless/logitless/lmhead"
	"github.com/logitless/logitless/ops"
)

// Bound is a [Model] in one graph, as an [lmhead.Model]. It serves code that is
// written for a model that gives logits, and that [lmhead.Patch] turns into one
// that gives hidden states. Other code calls [Model.Hidden] and [Model.Head].
type Bound struct {
	model *Model
	head  lmhead.Layer
}

var _ lmhead.Model = (*Bound)(nil)

// Bind returns the model in g, with a dense head.
func (m *Model) Bind(g *gorgonia.ExprGraph) *Bound {
	return &Bound{model: m, head: lmhead.Dense{Head: m.Head(g)}}
}

// Forward puts ids through the decoder and the head. Unless the head has been
// replaced, the result is the logits [B,T,V].
func (b *Bound) Forward(ids *ops.Node) (*ops.Node, error) {
	hidden, err := b.model.Hidden(ids)
	if err != nil {
		return nil, err
	}
	if b.head == nil {
		return nil, graph.Fail("Bound.Forward", errors.New("the head is nil"))
	}
	return b.head.Forward(hidden)
}

// LMHead returns the head.
func (b *Bound) LMHead() lmhead.Layer { return b.head }

// SetLMHead replaces the head, in this graph only.
func (b *Bound) SetLMHead(head lmhead.Layer) { b.head = head }
