package ops_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"

	"github.com/logitless/logitless/internal/test/testenv"
	"github.com/logitless/logitless/ops"
)

func TestLogProbReference(t *testing.T) {
	testenv.EachCase(t, "logprob", func(_ *testing.T, c *testenv.Case) {
		logProb := c.Must(ops.LinearLogProb(c.Head, c.Hidden, c.IDs("targets"), c.Options...))
		noGrad := c.Must(ops.LinearLogProbNoGrad(c.Head, c.Hidden, c.IDs("targets"), c.Options...))
		if !c.Params.AllOutputs {
			c.Differentiate(c.Weighted(logProb, "g_logprob"))
		}
		c.Run()
		c.Want("logprob", logProb)
		c.Want("logprob", noGrad)
		if !c.Params.AllOutputs {
			c.WantGradients()
		}
	})
}

func TestStatsReference(t *testing.T) { testenv.EachCase(t, "logprob", testenv.CheckStats) }

func TestCandidatesReference(t *testing.T) {
	testenv.EachCase(t, "candidates", testenv.CheckCandidates)
}

func TestTopReference(t *testing.T) { testenv.EachCase(t, "top", testenv.CheckTop) }

func TestFilteredNoGradReference(t *testing.T) {
	testenv.EachCase(t, "top", func(_ *testing.T, c *testenv.Case) {
		logProb := c.Must(ops.LinearLogProbNoGrad(c.Head, c.Hidden, c.IDs("targets"), c.Options...))
		c.Run()
		c.Want("logprob", logProb)
	})
}

func TestOperandsOnTheHost(t *testing.T) {
	testenv.Each(t, func(t *testing.T, env testenv.Env) {
		p := fixedProblem()
		g := env.Graph(t)
		h := ops.Head{Weight: g.Floats("w", p.w, p.v, p.h), Scale: 0.5}
		hidden := g.Floats("x", p.x, p.n, p.h)
		// The stock ops on both sides need their gradients on the host.
		doubled := g.Must(gorgonia.Add(hidden, hidden))
		logProb := g.Must(ops.LinearLogProb(h, doubled, g.Ints("t", p.targets), g.Options()...))
		g.Grad(g.Dot(logProb, p.gLogProb), hidden, h.Weight)
		g.Run()

		p.bias, p.gEntropy, p.gLogSumExp = nil, nil, nil
		want := p.solve()
		g.Near(want.logProb, logProb)
		g.GradNear(want.dx, hidden)
		g.GradNear(want.dw, h.Weight)
		require.NoError(t, ops.Check(g.ExprGraph))
	})
}
