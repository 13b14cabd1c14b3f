package nn_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"

	"github.com/logitless/logitless/internal/test/testenv"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
)

func smallModel(t *testing.T, d ops.Device) *nn.Model {
	m, err := nn.New(nn.Config{Vocab: 10, Hidden: 32, FeedForward: 64, Layers: 1, Heads: 2, Context: 4}, d, 1)
	require.NoError(t, err)
	return m
}

func TestOpsFollowAModelToItsDevice(t *testing.T) {
	testenv.EachFloat32(t, func(t *testing.T, env testenv.Env) {
		g, m := env.Graph(t), smallModel(t, env.Device)
		hidden := g.Must(m.Hidden(g.Ints("ids", []int{1, 2, 3})))
		targets := g.Ints("targets", []int{2, 3, 4})
		told := g.Must(ops.LinearLogProb(m.Head(g.ExprGraph), hidden, targets, ops.WithDevice(env.Device)))
		untold := g.Must(ops.LinearLogProb(m.Head(g.ExprGraph), hidden, targets))
		g.Run()
		g.Near(g.Values(told), untold)
	})
}

func TestAnOpReportsWhyThereIsNoHead(t *testing.T) {
	g, m := testenv.Env{Dtype: gorgonia.Float32}.Graph(t), smallModel(t, ops.Device{})
	targets := g.Ints("targets", []int{2, 3, 4})
	hidden := g.Must(m.Hidden(g.Ints("ids", []int{1, 2, 3})))
	_, err := ops.CrossEntropy(m.Head(nil), hidden, targets)
	require.EqualError(t, err, "CrossEntropy: Model.Head: the graph is nil")

	var none *nn.Model
	_, cause := none.Node(g.ExprGraph, "any")
	_, err = ops.CrossEntropy(none.Head(g.ExprGraph), hidden, targets)
	require.ErrorIs(t, err, errors.Unwrap(cause))
}
