package nn_test

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/internal/test/oracle"
	"github.com/logitless/logitless/internal/test/testenv"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
)

// tiny has no two sizes alike, and queries wider than the residual stream.
var tiny = nn.Config{
	Family: "llama", Vocab: 11, Hidden: 10, FeedForward: 7, Layers: 2, Heads: 4, KVHeads: 2, HeadDim: 4, Context: 40,
	RopeTheta: 50,
}

func eachDevice(t *testing.T, test func(*testing.T, testenv.Env)) {
	testenv.EachFloat32(t, test)
	// This one stores bfloat16 as a GPU does, so that path is tested without one.
	t.Run("bfloat16", func(t *testing.T) { test(t, testenv.PretendOn(oracle.NewBFloat16())) })
}

// tolerance is for the whole model. Where every activation is rounded to 8 bits, it
// is a few such roundings; the gradient's is relative to a tensor's largest element.
func tolerance(env testenv.Env) (logProb, gradient float64) {
	if env.BFloat16() {
		return 4e-2, 4e-2
	}
	return env.Tolerance()
}

// withLargeWeights returns a model whose weights are large enough for every one to matter,
// and the same on every device.
func withLargeWeights(t testing.TB, cfg nn.Config, d ops.Device) *nn.Model {
	m, err := nn.New(cfg, d, 0)
	require.NoError(t, err)
	random := rand.New(rand.NewPCG(1, 2))
	require.NoError(t, m.Fill(func(name string, _ int) float32 {
		x := random.NormFloat64() * 0.25
		if strings.Contains(name, "norm") {
			x++
		}
		return kernel.ToBF16(float32(x)).Float32()
	}))
	return m
}

func widen(t testing.TB, dense *tensor.Dense, err error) (values []float64) {
	require.NoError(t, err)
	for _, x := range dense.Float32s() {
		values = append(values, float64(x))
	}
	return values
}

func weightsOf(t testing.TB, m *nn.Model) map[string][]float64 {
	weights := map[string][]float64{}
	for _, name := range m.Names() {
		w, err := m.Weight(name)
		weights[name] = widen(t, w, err)
	}
	return weights
}

func plainOf(t testing.TB, m *nn.Model) plain { return plain{m.Config(), weightsOf(t, m)} }

func randomTexts(seed uint64, count, length, vocab int) (texts [][]int) {
	random := rand.New(rand.NewPCG(seed, 0))
	for range count {
		text := make([]int, length)
		for i := range text {
			text[i] = random.IntN(vocab)
		}
		texts = append(texts, text)
	}
	return texts
}

// textGraph is a graph that predicts each next token of some texts.
type textGraph struct {
	*testenv.Graph
	t               testing.TB
	model           *nn.Model
	inputs, targets []int
	loss, logProbs  *ops.Node
}

// newTextGraph is for texts of the shape of those given. It takes no gradient.
func newTextGraph(t testing.TB, m *nn.Model, texts [][]int) *textGraph {
	count, length := len(texts), len(texts[0])-1
	l := &textGraph{
		Graph: testenv.Env{Device: m.Device(), Dtype: gorgonia.Float32}.Graph(t), t: t, model: m,
		inputs: make([]int, count*length), targets: make([]int, count*length),
	}
	l.set(texts)
	hidden := l.Must(m.Hidden(l.Ints("inputs", l.inputs, count, length)))
	targets := l.Ints("targets", l.targets, count, length)
	l.loss = l.Must(ops.CrossEntropy(m.Head(l.ExprGraph), hidden, targets, l.Options()...))
	l.logProbs = l.Must(ops.LinearLogProbNoGrad(m.Head(l.ExprGraph), hidden, targets, l.Options()...))
	return l
}

func newTrainingGraph(t testing.TB, m *nn.Model, texts [][]int) *textGraph {
	l := newTextGraph(t, m, texts)
	l.Grad(l.loss, m.Parameters(l.ExprGraph)...)
	require.NoError(t, ops.Check(l.ExprGraph))
	return l
}

func (l *textGraph) set(texts [][]int) {
	for i, text := range texts {
		length := len(text) - 1
		copy(l.inputs[i*length:], text[:length])
		copy(l.targets[i*length:], text[1:])
	}
}

func (l *textGraph) gradient(name string) []float64 {
	g, err := l.model.Gradient(l.ExprGraph, name)
	return widen(l.t, g, err)
}

// train takes one step on texts, and returns their loss.
func (l *textGraph) train(o *nn.AdamW, texts [][]int) float64 {
	l.set(texts)
	l.Run()
	require.NoError(l.t, o.Accumulate(l.ExprGraph))
	_, err := o.Step()
	require.NoError(l.t, err)
	return l.Values(l.loss)[0]
}

func score(t testing.TB, m *nn.Model, texts ...[]int) []float64 {
	l := newTextGraph(t, m, texts)
	l.Run()
	return l.Values(l.logProbs)
}

func newAdamW(t testing.TB, m *nn.Model, cfg nn.AdamWConfig) *nn.AdamW {
	o, err := nn.NewAdamW(m, cfg)
	require.NoError(t, err)
	return o
}
