package ops_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"

	"github.com/logitless/logitless/internal/test/testenv"
	"github.com/logitless/logitless/ops"
)

func TestToHostLetsStockOpsFollowANodeWhereverItLives(t *testing.T) {
	testenv.Each(t, func(t *testing.T, env testenv.Env) {
		for _, input := range []func(*testenv.Graph, string, []float64, ...int) *ops.Node{
			(*testenv.Graph).Resident, (*testenv.Graph).Floats,
		} {
			g := env.Graph(t)
			x := input(g, "x", []float64{1, -2, 3, 0.5}, 2, 2)
			g.Grad(g.Dot(g.Must(gorgonia.Square(g.Must(ops.ToHost(x)))), []float64{1, 1, 2, 4}), x)
			g.Run()
			g.Run()
			g.GradNear([]float64{2, -4, 12, 4}, x)
		}
	})
	_, err := ops.ToHost(nil)
	require.ErrorContains(t, err, "ToHost: x is nil")
}
