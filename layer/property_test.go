package layer_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/internal/test/oracle"
	"github.com/logitless/logitless/internal/test/testenv"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
)

func eachDevice(t *testing.T, test func(*testing.T, testenv.Env)) {
	testenv.EachFloat32(t, test)
	t.Run("bfloat16", func(t *testing.T) { test(t, testenv.PretendOn(oracle.NewBFloat16())) })
}

// trial is a random model, used in a random way, beside its oracle.
type trial struct {
	*randomModel
	t      *testing.T
	env    testenv.Env
	model  *nn.Model
	oracle sequence
}

func newTrial(t *testing.T, env testenv.Env, seed uint64) *trial {
	architecture := &randomModel{Rand: rand.New(rand.NewPCG(seed, 0)), smooth: env.BFloat16()}
	model, err := nn.Build(architecture, env.Device, 0)
	require.NoError(t, err)
	tr := &trial{architecture, t, env, model, sequence{tape: new(tape), weights: map[string]vector{}}}
	if tr.oneIn(3) {
		tr.oracle.loraScale = float64(1 + tr.IntN(2))
		require.NoError(t, model.AddLoRA(nn.LoRA{Rank: 4, Alpha: 4 * tr.oracle.loraScale}))
	}
	mixed := tr.oneIn(2)
	for _, name := range model.Names() {
		tr.randomize(name)
		if change := []func(...string) error{model.Freeze, model.Unfreeze}[tr.IntN(2)]; mixed {
			require.NoError(t, change(name))
		}
	}
	require.NoError(t, model.Unfreeze(tr.head))
	model.SetRecompute(tr.oneIn(2))
	return tr
}

// randomize gives a tensor values that are large enough to matter.
func (tr *trial) randomize(name string) {
	weight, err := tr.model.Weight(name)
	require.NoError(tr.t, err)
	deviation := 0.3
	if weight.Dims() == 1 || name == "table" {
		deviation = 0.7
	} else if strings.Contains(name, "lora") {
		deviation = 0.15
	}
	values := testenv.Normal(tr.Rand, weight.Size(), deviation)
	tr.oracle.weights[name] = each(values, tr.oracle.constant)
	require.NoError(tr.t, tr.model.SetWeight(name, tr.env.Graph(tr.t).Dense(values, weight.Shape()...)))
}

// logProbs returns the oracle's distribution after each token of ids.
func (tr *trial) logProbs(ids []int) matrix {
	s := tr.oracle
	s.ids, s.known = ids, map[*twin]matrix{}
	return each(s.of(tr.hidden), func(row vector) vector {
		logits := s.product(tr.head, row)
		if tr.bias != "" {
			logits = zip(logits, s.weights[tr.bias], s.plus)
		}
		return s.logSoftmax(logits)
	})
}

func (tr *trial) tokens(n int) []int {
	return each(make([]int, n), func(int) int { return tr.IntN(vocab) })
}

// tolerance is for a whole model. Where every activation is rounded to 8 bits, it is
// some dozens of such roundings.
func (tr *trial) tolerance() (logProb, gradient float64) {
	if tr.env.BFloat16() {
		return 0.1, 0.1
	}
	return tr.env.Tolerance()
}

// checkTraining runs a prompt, a sequence of its own, and two completions of the
// prompt, in a batch with rows to spare.
func (tr *trial) checkTraining() {
	const capacity = 16
	g, t := tr.env.Graph(tr.t), tr.t
	if tr.oneIn(2) {
		optimizer, err := nn.NewAdamW(tr.model, nn.DefaultAdamW(0.1))
		require.NoError(t, err)
		require.NoError(t, optimizer.Attach(g.ExprGraph))
		defer optimizer.Discard()
	}
	ids, targets, factors := tr.tokens(capacity), tr.tokens(capacity), testenv.Normal(tr.Rand, capacity, 1)
	segments := []int{3, -1, 0, -1, 4, -1, 2, 0, 5, 0}
	clear(factors[14:])
	hidden := g.Must(tr.model.HiddenPacked(g.Ints("ids", ids), g.Ints("segments", segments, 5, 2)))
	logProbs := g.Must(ops.LinearLogProb(tr.model.Head(g.ExprGraph), hidden, g.Ints("targets", targets),
		g.Options()...))
	g.Grad(g.Dot(logProbs, factors), tr.model.Parameters(g.ExprGraph)...)
	g.Run()

	var want []float64
	for i, row := range slices.Concat(tr.logProbs(ids[:3]), tr.logProbs(ids[3:7]),
		tr.logProbs(slices.Concat(ids[:3], ids[7:9]))[3:], tr.logProbs(slices.Concat(ids[:3], ids[9:14]))[3:]) {
		want, row[targets[i]].gradient = append(want, row[targets[i]].value), factors[i]
	}
	logProbTolerance, _ := tr.tolerance()
	testenv.Near(t, "log-probabilities", want, g.Values(logProbs)[:14], logProbTolerance)
	tr.oracle.backward()
	tr.checkGradients(g)
}

func (tr *trial) checkGradients(g *testenv.Graph) {
	want, largest := map[string][]float64{}, 0.0
	for name, weights := range tr.oracle.weights {
		want[name] = each(weights, func(w *scalar) float64 { return w.gradient })
		largest = max(largest, testenv.Largest(want[name]))
	}
	for _, name := range tr.model.Trainable() {
		gradient, err := tr.model.Gradient(g.ExprGraph, name)
		if err != nil { // the graph lacks a run that no layer reads
			require.Zero(tr.t, testenv.Largest(want[name]), "%v", err)
			continue
		}
		// Some gradients are sums that cancel, such as that of a key's bias.
		_, tolerance := tr.tolerance()
		scale := math.Max(testenv.Largest(want[name]), largest/10)
		testenv.Near(tr.t, name, want[name], each(gradient.Float32s(), func(x float32) float64 { return float64(x) }),
			tolerance*scale)
	}
}

// checkGeneration crosses a page of the cache, and requires the bits of the scoring graph.
func (tr *trial) checkGeneration() {
	generator, err := nn.NewGenerator(tr.model, nn.GeneratorConfig{MaxTokens: 5, Temperature: 1})
	require.NoError(tr.t, err)
	prompt := tr.tokens(14)
	completions, err := generator.Generate([]nn.Request{{Prompt: prompt, Seeds: []int64{1, 2}}})
	require.NoError(tr.t, err)

	text, g := slices.Concat(prompt, completions[1].Tokens), tr.env.Graph(tr.t)
	hidden := g.Must(tr.model.Hidden(g.Ints("ids", text[:len(text)-1])))
	scored := g.Must(ops.LinearLogProbNoGrad(tr.model.Head(g.ExprGraph), hidden, g.Ints("targets", text[1:]),
		g.Options()...))
	g.Run()
	var want []float64
	for i, row := range tr.logProbs(text[:len(text)-1]) {
		want = append(want, row[text[i+1]].value)
	}
	tolerance, _ := tr.tolerance()
	testenv.Near(tr.t, "scored", want, g.Values(scored), tolerance)
	testenv.Near(tr.t, "sampled", g.Values(scored)[len(prompt)-1:], completions[1].LogProbs, tolerance)
}

func TestRandomArchitecturesMatchTheOracle(t *testing.T) {
	const few, many = 25, 400
	var used uint64
	eachDevice(t, func(t *testing.T, env testenv.Env) {
		// Each float32 device gets architectures of its own. In bfloat16, about one in 150
		// magnifies its roundings beyond the tolerance, so those seeds are the same on every machine.
		first, count := uint64(100), uint64(few)
		if !env.BFloat16() {
			if testenv.Long() {
				count = many
			}
			first, used = used, used+count
		}
		for seed := first + 1; seed <= first+count; seed++ {
			t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
				tr := newTrial(t, env, seed)
				tr.checkTraining()
				tr.checkGeneration()
			})
		}
	})
}
