package lmhead_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/lmhead"
	"github.com/logitless/logitless/ops"
)

// decoder is a model that knows nothing of the fused ops.
type decoder struct {
	g      *testGraph
	head   lmhead.Layer
	hidden *ops.Node // of the last forward pass
}

func newDecoder(g *testGraph) *decoder {
	head := ops.Head{Weight: g.random("w", V, H), Bias: g.random("b", V), Scale: 0.5, Softcap: 2}
	return &decoder{g: g, head: lmhead.Dense{Head: head}}
}

func (d *decoder) LMHead() lmhead.Layer        { return d.head }
func (d *decoder) SetLMHead(head lmhead.Layer) { d.head = head }

func (d *decoder) forward() *ops.Node {
	d.hidden = d.g.tanh(d.g.mul(d.g.random("x", N, H), d.g.random("body", H, H)))
	return d.g.Must(d.head.Forward(d.hidden))
}

// actorCritic puts a value head on a decoder's hidden states.
type actorCritic struct{ inner *decoder }

func (a actorCritic) Unwrap() any { return a.inner }

func (a actorCritic) forward() (out, values *ops.Node) {
	g, out := a.inner.g, a.inner.forward()
	return out, g.mul(a.inner.hidden, g.random("critic", H))
}

type wrapper struct{ inner any }

func (w *wrapper) Unwrap() any { return w.inner }

func TestPatchEqualsLogits(t *testing.T) {
	finish := func(g *testGraph, logProb, values *ops.Node) map[string][]float64 {
		cost := g.add(g.total("advantages", logProb), g.total("returns", values))
		g.Grad(cost, g.params...)
		return g.results(g.ExprGraph, cost)
	}

	g := hostGraph(t)
	logits, values := actorCritic{newDecoder(g)}.forward()
	want := finish(g, g.Must(ops.LogProbFromLogits(logits, g.targets(logits, V))), values)
	assert.True(t, hasLogits(g.ExprGraph))

	g = hostGraph(t)
	model := actorCritic{newDecoder(g)}
	original := model.inner.head
	var logProb *ops.Node
	require.NoError(t, lmhead.Patch(&wrapper{model}, func(head ops.Head) (err error) {
		var hidden *ops.Node
		hidden, values = model.forward()
		logProb, err = ops.LinearLogProb(head, hidden, g.targets(hidden, V))
		return err
	}))
	assert.True(t, original == model.inner.head)
	requireSame(t, want, finish(g, logProb, values))
	assert.False(t, hasLogits(g.ExprGraph))
}

func TestPatchIsUndone(t *testing.T) {
	original, failure := &lmhead.Dense{}, errors.New("failure")
	model := &decoder{head: original}

	assert.Equal(t, failure, lmhead.Patch(model, func(ops.Head) error { return failure }))
	assert.Same(t, original, model.head)

	assert.PanicsWithValue(t, failure, func() { _ = lmhead.Patch(model, func(ops.Head) error { panic(failure) }) })
	assert.Same(t, original, model.head)

	assert.ErrorContains(t, lmhead.Patch(model, func(ops.Head) error {
		err := lmhead.Patch(model, func(ops.Head) error { return nil })
		assert.Equal(t, lmhead.Identity{}, model.head, "the inner patch leaves the outer one in place")
		return err
	}), "Identity already")
	assert.Same(t, original, model.head)
}

// adapted has the methods of a Dense without being one.
type adapted struct{ lmhead.Dense }

// byValue loses what SetLMHead is given.
type byValue struct{}

func (byValue) LMHead() lmhead.Layer   { return lmhead.Dense{} }
func (byValue) SetLMHead(lmhead.Layer) {}

func TestPatchErrors(t *testing.T) {
	never := func(ops.Head) error {
		t.Error("build was called")
		return nil
	}
	var notPlain *lmhead.NotPlainError
	require.ErrorAs(t, lmhead.Patch(&decoder{head: adapted{}}, never), &notPlain)
	assert.Contains(t, notPlain.Reason, "lmhead_test.adapted")

	loop := &wrapper{}
	loop.inner = loop
	for _, c := range []struct {
		model any
		want  string
	}{
		{nil, "the model is nil"},
		{actorCritic{}, "the model is nil"},
		{decoder{}, "lmhead_test.decoder is neither a Model"},
		{&wrapper{7}, "int is neither a Model"},
		{loop, "unwrap to itself"},
		{&decoder{}, "head is nil"},
		{&decoder{head: (*lmhead.Dense)(nil)}, "head is nil"},
		{byValue{}, "pointer receiver"},
	} {
		assert.ErrorContains(t, lmhead.Patch(c.model, never), c.want)
	}
	assert.ErrorContains(t, lmhead.Patch(&decoder{}, nil), "build is nil")
}
