package nn_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/internal/test/testenv"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
)

func TestPackedAndRecomputedRowsEqualPaddedOnes(t *testing.T) {
	const capacity, length = 80, 38
	// Two prompts, whose completions lie apart from them, and a text by itself.
	segments := []int{17, -1, 1, -1, 20, 0, 3, 1, 0, -1, 6, -1, 1, 0, 9, 0}
	random := rand.New(rand.NewPCG(3, 3))
	texts, factors := randomTexts(1, 2, capacity, tiny.Vocab), testenv.Normal(random, capacity, 1)
	ids, targets := texts[0], texts[1]

	// Each segment is a padded row, of which only its own positions count.
	count := len(segments) / 2
	paddedIDs := make([]int, count*length)
	paddedTargets := make([]int, count*length)
	paddedFactors := make([]float64, count*length)
	var own [][]int
	var places []int // of each packed row in the padded batch
	for i := range count {
		first, at := len(places), i*length
		if own = append(own, ids[first:first+segments[2*i]]); segments[2*i+1] >= 0 {
			at += copy(paddedIDs[at:], own[segments[2*i+1]])
		}
		for j := range own[i] {
			paddedIDs[at+j], paddedTargets[at+j], paddedFactors[at+j] = ids[first+j], targets[first+j], factors[first+j]
			places = append(places, at+j)
		}
	}
	clear(factors[len(places):])

	eachDevice(t, func(t *testing.T, env testenv.Env) {
		m := withLargeWeights(t, tiny, env.Device)
		finish := func(g *testenv.Graph, hidden, targets *ops.Node, factors []float64) *ops.Node {
			logProbs := g.Must(ops.LinearLogProb(m.Head(g.ExprGraph), hidden, targets, g.Options()...))
			g.Grad(g.Dot(logProbs, factors), m.Parameters(g.ExprGraph)...)
			return logProbs
		}
		padded := env.Graph(t)
		all := finish(padded, padded.Must(m.Hidden(padded.Ints("ids", paddedIDs, count, length))),
			padded.Ints("targets", paddedTargets, count, length), paddedFactors)
		padded.Run()
		var want []float64
		for _, at := range places {
			want = append(want, padded.Values(all)[at])
		}

		logProbTolerance, gradientTolerance := tolerance(env)
		var graphs []*testenv.Graph
		for _, recompute := range []bool{false, true} {
			m.SetRecompute(recompute)
			g, table := env.Graph(t), make([]int, len(segments))
			hidden := g.Must(m.HiddenPacked(g.Ints("ids", ids), g.Ints("segments", table, count, 2)))
			logProbs := finish(g, hidden, g.Ints("targets", targets), factors)
			// Nothing of an empty or of a full batch may be left in the next.
			g.Run()
			require.Zero(t, testenv.Largest(gradientOf(t, m, g, "model.norm.weight")))
			copy(table, []int{40, -1, 40, -1})
			g.Run()
			copy(table, segments)
			g.Run()

			testenv.Near(t, "log-probabilities", want, g.Values(logProbs)[:len(places)], logProbTolerance)
			require.Zero(t, testenv.Largest(g.Values(hidden)[len(places)*tiny.Hidden:]))
			graphs = append(graphs, g)
		}
		for _, name := range m.Names() {
			want, kept := gradientOf(t, m, padded, name), gradientOf(t, m, graphs[0], name)
			testenv.Near(t, name, want, kept, gradientTolerance*testenv.Largest(want))
			require.Equal(t, kept, gradientOf(t, m, graphs[1], name), "recomputed %s", name)
		}
	})
}

func TestBadSegmentsAreRefusedAndTheGraphGoesOn(t *testing.T) {
	env := testenv.Best(t)
	m, g, table := withLargeWeights(t, tiny, env.Device), env.Graph(t), make([]int, 6)
	ids := g.Ints("ids", slices.Concat(make([]int, 49), []int{-1}))
	g.Must(m.HiddenPacked(ids, g.Ints("segments", table, 3, 2)))
	for want, segments := range map[string][]int{
		"segment 1 has 21 rows after the 30 before it, but the batch has room for 50": {30, -1, 21, -1, 0, 0},

		"segment 1 has the length -2":                              {3, -1, -2, -1, 0, 0},
		"segment 0 continues segment 0, want an earlier one or -1": {3, 0, 0, 0, 0, 0},
		"segment 1 continues segment -2":                           {3, -1, 3, -2, 0, 0},
		"continues segment 1, which continues another itself":      {3, -1, 3, 0, 3, 1},
		"a sequence of 41 tokens, but the model's context is 40":   {30, -1, 11, 0, 0, 0},
		"at position [49]: id -1 is outside the vocabulary":        {30, -1, 20, -1, 0, 0},
	} {
		copy(table, segments)
		assert.ErrorContains(t, g.Try(), want)
	}
	copy(table, []int{30, -1, 19, -1, 0, 7})
	g.Run()

	_, err := m.HiddenPacked(ids, g.Ints("flat", table))
	assert.ErrorContains(t, err, "want (N) and (S, 2)")
	_, err = new(nn.Model).HiddenPacked(ids, nil)
	assert.ErrorContains(t, err, "New or Load")
}
