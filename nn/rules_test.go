package nn_test

import (
	"cmp"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"gonum.org/v1/gonum/mat"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/logitless/logitless/dist"
	"github.com/logitless/logitless/internal/graph"
	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/internal/test/disttest"
	"github.com/logitless/logitless/internal/test/testenv"
	"github.com/logitless/logitless/models"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
)

// driven is an optimiser whose gradients are random numbers that the test knows.
type driven struct {
	*nn.Optimizer
	t         *testing.T
	model     *nn.Model
	gradients map[string]*mat.Dense // of the last step, clipped
}

func drive(t *testing.T, env testenv.Env, m *nn.Model, cfg nn.OptimizerConfig) *driven {
	d := &driven{t: t, model: m, gradients: map[string]*mat.Dense{}}
	random := rand.New(rand.NewPCG(3, 4))
	cfg.Reduce = func(sum tensor.Tensor) error {
		var flat []float32
		squares := 0.0
		for _, name := range m.Trainable() {
			g := d.weight(name)
			g.Apply(func(int, int, float64) float64 {
				x := float64(float32(random.NormFloat64()))
				flat = append(flat, float32(x))
				squares += x * x
				return x
			}, g)
			d.gradients[name] = g
		}
		for _, g := range d.gradients {
			g.Scale(min(1, cfg.MaxNorm/math.Sqrt(squares)), g)
		}
		b, err := graph.BufferOf(env.Backend(), sum)
		require.NoError(t, err)
		return env.Backend().Copy(b, kernel.Host(flat))
	}
	var err error
	d.Optimizer, err = nn.NewOptimizer(m, cfg)
	require.NoError(t, err)
	return d
}

func (d *driven) weight(name string) *mat.Dense {
	w, err := d.model.Weight(name)
	values := widen(d.t, w, err)
	cols := w.Shape()[w.Dims()-1]
	return mat.NewDense(len(values)/cols, cols, values)
}

// step returns by how much each weight has fallen, after its decay by the given share.
func (d *driven) step(decay func(name string) float64) map[string]*mat.Dense {
	falls := map[string]*mat.Dense{}
	for _, name := range d.model.Trainable() {
		falls[name] = d.weight(name)
	}
	_, err := d.Step()
	require.NoError(d.t, err)
	for name, w := range falls {
		w.Scale(1-decay(name), w)
		w.Sub(w, d.weight(name))
	}
	return falls
}

func noDecay(string) float64 { return 0 }

func requireNearMatrix(t *testing.T, name string, want, got mat.Matrix, tolerance float64) {
	testenv.Near(t, name, mat.DenseCopyOf(want).RawMatrix().Data, mat.DenseCopyOf(got).RawMatrix().Data, tolerance)
}

// orthogonal is what five Newton–Schulz steps make of x, by way of its singular values.
func orthogonal(t *testing.T, x mat.Matrix) *mat.Dense {
	var svd mat.SVD
	require.True(t, svd.Factorize(x, mat.SVDThin))
	values := svd.Values(nil)
	for i := range values {
		s := values[i] / mat.Norm(x, 2)
		for range 5 {
			s = 3.4445*s - 4.7750*s*s*s + 2.0315*math.Pow(s, 5)
		}
		values[i] = s
	}
	var u, v, result mat.Dense
	svd.UTo(&u)
	svd.VTo(&v)
	result.Product(&u, mat.NewDiagDense(len(values), values), v.T())
	return &result
}

// matricesIn cuts a weight for q, k and v, and its adapter's, into three.
func matricesIn(name string, x *mat.Dense) (parts []mat.Matrix) {
	rows, cols := x.Dims()
	for i := range 3 {
		switch {
		case strings.HasSuffix(name, "c_attn.weight"):
			parts = append(parts, x.Slice(0, rows, i*cols/3, (i+1)*cols/3))
		case strings.HasSuffix(name, "c_attn.lora_B.weight"), strings.HasSuffix(name, "in_proj_qkv.weight"):
			parts = append(parts, x.Slice(i*rows/3, (i+1)*rows/3, 0, cols))
		default:
			return []mat.Matrix{x}
		}
	}
	return parts
}

func TestMuonMatchesFloat64(t *testing.T) {
	const rate, decay, momentum, size = 0.5, 0.1, 0.8, 0.3
	gpt2 := models.GPT2{Vocab: 11, Hidden: 12, Layers: 2, Heads: 2, Context: 9}
	eachDevice(t, func(t *testing.T, env testenv.Env) {
		whole, err := nn.Build(gpt2, env.Device, 1)
		require.NoError(t, err)
		adapted, err := nn.Build(gpt2, env.Device, 1)
		require.NoError(t, err)
		require.NoError(t, adapted.AddLoRA(nn.LoRA{Rank: 3}))

		hybrid, err := nn.New(nn.Config{
			Family: "qwen3_5_text", Vocab: 11, Hidden: 12, Layers: 2, Heads: 2, Context: 9,
		}, env.Device, 1)
		require.NoError(t, err)

		// A step multiplies a rounding by up to 3.4, and bfloat16 has 8 bits.
		tolerance := 2e-5
		if env.BFloat16() {
			tolerance = 0.1
		}
		for _, m := range []*nn.Model{withLargeWeights(t, tiny, env.Device), whole, adapted, hybrid} {
			cfg := nn.DefaultAdamW(rate)
			cfg.Decay = decay
			cfg.Matrices = nn.Muon{Momentum: momentum, Size: size}
			d := drive(t, env, m, cfg)
			linear := slices.DeleteFunc(m.Trainable(), func(name string) bool {
				inLinear := strings.Contains(name, "_proj") || strings.Contains(name, ".c_")
				return !inLinear || strings.HasSuffix(name, ".bias")
			})
			require.NotEmpty(t, linear)
			momenta := map[string]*mat.Dense{}
			for range 3 {
				falls := d.step(func(string) float64 { return rate * decay })
				for _, name := range linear {
					g := d.gradients[name]
					if momenta[name] == nil {
						momenta[name] = mat.NewDense(g.RawMatrix().Rows, g.RawMatrix().Cols, nil)
					}
					var ahead mat.Dense
					momenta[name].Scale(momentum, momenta[name])
					momenta[name].Add(momenta[name], g)
					ahead.Scale(momentum, momenta[name])
					ahead.Add(&ahead, g)
					for i, part := range matricesIn(name, &ahead) {
						got := mat.DenseCopyOf(matricesIn(name, falls[name])[i])
						got.Scale(1/(rate*size*math.Sqrt(float64(max(part.Dims())))), got)
						requireNearMatrix(t, name, orthogonal(t, part), got, tolerance)
					}
				}
			}
		}
	})
}

func TestMuonLeavesTheRestToAdamW(t *testing.T) {
	env := testenv.Best(t)
	muon := drive(t, env, withLargeWeights(t, tiny, env.Device), nn.DefaultMuon(0.1))
	adam := drive(t, env, withLargeWeights(t, tiny, env.Device), nn.DefaultAdamW(0.1))
	for range 2 {
		want := adam.step(noDecay)
		for name, got := range muon.step(noDecay) {
			require.Equal(t, !strings.Contains(name, "_proj"), mat.Equal(want[name], got), name)
		}
	}
}

func TestMuonWithoutAGradientMovesNothing(t *testing.T) {
	eachDevice(t, func(t *testing.T, env testenv.Env) {
		m := withLargeWeights(t, tiny, env.Device)
		cfg := nn.DefaultMuon(0.1)
		cfg.Reduce = func(tensor.Tensor) error { return nil }
		want := weightsOf(t, m)
		_, err := newAdamW(t, m, cfg).Step()
		require.NoError(t, err)
		require.Equal(t, want, weightsOf(t, m))
	})
}

// rule is a Rule made of a function.
type rule struct {
	state []string
	each  func(u *nn.Update, p nn.Parameter)
}

func (r rule) State() []string { return r.state }
func (r rule) String() string  { return "a rule" }

func (r rule) Update(u *nn.Update) error {
	return u.Each(func(p nn.Parameter) { r.each(u, p) })
}

var descent = rule{each: func(u *nn.Update, p nn.Parameter) {
	p.Weight.Mix(1-u.Rate()*p.Decay, p.Weight, -u.Rate(), p.Gradient)
}}

var ownAdam = rule{[]string{"first", "second"}, func(u *nn.Update, p nn.Parameter) {
	first, second, work := p.State[0], p.State[1], p.Gradient
	first.Mix(0.9, first, 0.1, p.Gradient)
	work.Multiply(p.Gradient, p.Gradient)
	second.Mix(0.999, second, 0.001, work)
	work.Scale(1/(1-math.Pow(0.999, float64(u.Step()))), second)
	work.Sqrt(work)
	work.Divide(first, work, 1e-8)
	p.Weight.Mix(1-u.Rate()*p.Decay, p.Weight, -u.Rate()/(1-math.Pow(0.9, float64(u.Step()))), work)
}}

func TestOwnRuleCanBeAdamW(t *testing.T) {
	eachDevice(t, func(t *testing.T, env testenv.Env) {
		cfg := nn.DefaultAdamW(0.01)
		cfg.Decay = 0.5
		want := drive(t, env, withLargeWeights(t, tiny, env.Device), cfg)
		cfg.Groups = []nn.Group{{Names: []string{"weight"}, Rule: ownAdam}}
		got := drive(t, env, withLargeWeights(t, tiny, env.Device), cfg)
		for range 3 {
			falls := want.step(noDecay)
			for name, fall := range got.step(noDecay) {
				requireNearMatrix(t, name, falls[name], fall, 1e-6)
			}
		}
		text := randomTexts(3, 1, 8, tiny.Vocab)[0]
		logProbTolerance, _ := tolerance(env)
		plain := plainOf(t, got.model)
		testenv.Near(t, "log-probabilities", plain.logProbs(text), score(t, got.model, text), logProbTolerance)
	})
}

func TestOwnRuleMultipliesMatrices(t *testing.T) {
	cubed := rule{each: func(_ *nn.Update, p nn.Parameter) {
		_, cols := p.Gradient.Dims()
		signs := p.Gradient.Zeros(p.Gradient.Dims())
		gram := p.Gradient.Zeros(cols, cols)
		signs.Sign(p.Gradient)
		gram.Product(signs.T(), signs)
		p.Gradient.Product(signs, gram.T())
		p.Weight.Mix(1, p.Weight, -1/p.Gradient.Norm(), p.Gradient)
	}}
	eachDevice(t, func(t *testing.T, env testenv.Env) {
		cfg := nn.DefaultAdamW(1)
		cfg.Groups = []nn.Group{{Names: []string{"weight"}, Rule: cubed}}
		d := drive(t, env, withLargeWeights(t, tiny, env.Device), cfg)
		for name, got := range d.step(noDecay) {
			var signs, want mat.Dense
			signs.Apply(func(_, _ int, g float64) float64 { return math.Copysign(1, g) }, d.gradients[name])
			want.Product(&signs, signs.T(), &signs)
			want.Scale(1/mat.Norm(&want, 2), &want)
			requireNearMatrix(t, name, &want, got, 1e-6)
		}
	})
}

func TestGroupsHaveTheirOwnRateAndDecay(t *testing.T) {
	eachDevice(t, func(t *testing.T, env testenv.Env) {
		cfg := nn.DefaultAdamW(1)
		cfg.Decay = 0.5
		cfg.Groups = []nn.Group{
			{Names: []string{"k_proj", "model.norm"}, RateFactor: 3, Decay: new(0.25)},
			{Names: []string{"model.layers.1"}, RateFactor: 0.5},
			{Names: []string{"lm_head.weight"}, Decay: new(0.0)},
		}
		settings := func(name string) (rate, decay float64) {
			rate, decay = 0.1, 0.5
			switch {
			case strings.Contains(name, "k_proj"), name == "model.norm.weight":
				return 0.3, 0.25
			case strings.HasPrefix(name, "model.layers.1."):
				rate = 0.05
			}
			if strings.Contains(name, "norm") || name == "lm_head.weight" {
				decay = 0
			}
			return rate, decay
		}
		d := drive(t, env, withLargeWeights(t, tiny, env.Device), cfg)
		require.NoError(t, d.SetRate(0.1))
		falls := d.step(func(name string) float64 {
			rate, decay := settings(name)
			return rate * decay
		})
		for name, got := range falls {
			rate, _ := settings(name)
			var want mat.Dense
			firstStep := func(_, _ int, g float64) float64 { return rate * g / (math.Abs(g) + cfg.Eps) }
			want.Apply(firstStep, d.gradients[name])
			requireNearMatrix(t, name, &want, got, 1e-6)
		}
	})
}

func TestBadGroupsAndRulesAreRefused(t *testing.T) {
	m := withLargeWeights(t, tiny, ops.Device{})
	require.NoError(t, m.Freeze("lm_head"))
	mlp := []string{"mlp"}
	for want, groups := range map[string][]nn.Group{
		"group 0: it names no tensor":            {{RateFactor: 2}},
		`group 0: "q_pro" names no tensor`:       {{Names: []string{"k_proj", "q_pro"}}},
		`"lm_head" names no tensor that trains`:  {{Names: []string{"lm_head"}}},
		`group 1: "up_proj" names no tensor`:     {{Names: mlp}, {Names: []string{"up_proj"}}},
		"RateFactor is -1":                       {{Names: mlp, RateFactor: -1}},
		"Decay is NaN":                           {{Names: mlp, Decay: new(math.NaN())}},
		"Muon.Momentum is 1":                     {{Names: mlp, Rule: nn.Muon{Momentum: 1}}},
		"Eps is wanted":                          {{Names: mlp, Rule: nn.Adam{}}},
		"but model.norm.weight has shape [10]":   {{Names: []string{"norm"}, Rule: nn.Muon{}}},
		`a rule names its state ["master"]`:      {{Names: mlp, Rule: rule{state: []string{"master"}}}},
		`a rule names its state ["mean" "mean"]`: {{Names: mlp, Rule: rule{state: []string{"mean", "mean"}}}},
		`a rule names its state ["mean.square"]`: {{Names: mlp, Rule: rule{state: []string{"mean.square"}}}},
	} {
		cfg := nn.DefaultAdamW(0.1)
		cfg.Groups = groups
		_, err := nn.NewOptimizer(m, cfg)
		require.ErrorContains(t, err, want)
	}
}

func TestRuleThatFailsLeavesNothingToSave(t *testing.T) {
	for want, mistake := range map[string]func(p nn.Parameter){
		"Sign is 16×10 and an operand is 2×3": func(p nn.Parameter) { p.Weight.Sign(p.Weight.Zeros(2, 3)) },
		"the operands are 16×10 and 16×10":    func(p nn.Parameter) { p.Weight.Product(p.Gradient, p.Gradient) },
		"the result is one of the operands": func(p nn.Parameter) {
			p.Weight.Product(p.Weight, p.Weight.Zeros(10, 10))
		},
		"the shape is 0×1":   func(p nn.Parameter) { p.Weight.Zeros(0, 1).Norm() },
		"index out of range": func(p nn.Parameter) { p.Weight.Sign(p.State[0]) },
	} {
		env, dir := testenv.Best(t), t.TempDir()
		cfg := nn.DefaultAdamW(0.1)
		failing := true
		cfg.Matrices = rule{each: func(_ *nn.Update, p nn.Parameter) {
			if failing {
				mistake(p)
			}
		}}
		d := drive(t, env, withLargeWeights(t, tiny, env.Device), cfg)
		save := nn.SaveConfig{Optimizer: d.Optimizer}
		require.NoError(t, d.model.Save(dir, save))
		_, err := d.Step()
		require.ErrorContains(t, err, want)

		failing = false
		_, err = d.Step()
		require.ErrorContains(t, err, "step 1 stopped halfway")
		require.ErrorContains(t, d.model.Save(dir, save), "step 1 stopped halfway")
		require.NoError(t, d.Restore(dir))
		d.step(noDecay)
	}
}

// everyRule has Muon, a rule that keeps nothing, one of its own and Adam.
func everyRule() nn.OptimizerConfig {
	cfg := nn.DefaultMuon(0.01)
	cfg.Decay = 0.1
	cfg.Groups = []nn.Group{
		{Names: []string{"z.weight"}, Rule: descent, RateFactor: 2},
		{Names: []string{"a.weight"}, Rule: ownAdam, Decay: new(0.0)},
	}
	return cfg
}

func trainedByEveryRule(t *testing.T, setup string, d ops.Device, steps int) (*nn.Model, *nn.Optimizer) {
	m := setups[setup](t, d)
	o := newAdamW(t, m, everyRule())
	trainAllTo(t, m, o, steps)
	return m, o
}

func TestEveryRuleResumesExactly(t *testing.T) {
	eachDevice(t, func(t *testing.T, env testenv.Env) {
		for _, setup := range []string{"frozen-and-added", "adapter-and-more"} {
			dir := t.TempDir()
			want, o := trainedByEveryRule(t, setup, env.Device, 2)
			require.NoError(t, want.Save(dir, nn.SaveConfig{Optimizer: o, BFloat16: true}))
			trainAllTo(t, want, o, 4)

			_, _, err := nn.Resume(dir, env.Device, adamW)
			require.ErrorContains(t, err, "which this optimiser calls for")
			resumed, o, err := nn.Resume(dir, env.Device, everyRule())
			require.NoError(t, err)
			restored, inPlace := trainedByEveryRule(t, setup, env.Device, 1)
			require.NoError(t, inPlace.Restore(dir))
			for m, o := range map[*nn.Model]*nn.Optimizer{resumed: o, restored: inPlace} {
				trainAllTo(t, m, o, 4)
				require.Equal(t, weightsOf(t, want), weightsOf(t, m))
			}
		}
	})
}

func TestRuleThatKeepsNothingResumes(t *testing.T) {
	cfg := nn.DefaultAdamW(0.1)
	cfg.Groups = []nn.Group{{Names: []string{"weight"}, Rule: descent}}
	want, dir := setups["frozen-and-added"](t, ops.Device{}), t.TempDir()
	o := newAdamW(t, want, cfg)
	trainAllTo(t, want, o, 1)
	require.NoError(t, want.Save(dir, nn.SaveConfig{Optimizer: o}))
	m, o, err := nn.Resume(dir, ops.Device{}, cfg)
	require.NoError(t, err)
	require.Equal(t, 1, o.Steps())
	require.Equal(t, want.Trainable(), m.Trainable())

	require.NoError(t, m.Freeze("model.norm"))
	require.ErrorContains(t, newAdamW(t, m, cfg).Restore(dir), "whether model.norm.weight trains is true there")
}

// testdata/version3 holds trainedByEveryRule("frozen-and-added", 3), and is never written again.
func TestVersion3CheckpointOpensWhole(t *testing.T) {
	m, o, err := nn.Resume("testdata/version3", ops.Device{}, everyRule())
	require.NoError(t, err)
	require.Equal(t, 3, o.Steps())
	trainAllTo(t, m, o, 5)
	fresh, _ := trainedByEveryRule(t, "frozen-and-added", ops.Device{}, 5)
	require.Equal(t, fresh.Trainable(), m.Trainable())
	requireNearWeights(t, fresh, m)
}

// Runs record these, so they never change.
func TestSettingsKeepTheirSpelling(t *testing.T) {
	want := map[string]string{
		"Rate": "0.01", "Beta1": "0.9", "Beta2": "0.999", "Eps": "1e-08", "Decay": "0", "MaxNorm": "1",
	}
	require.Equal(t, want, nn.DefaultAdamW(0.01).Settings())

	cfg := everyRule()
	cfg.Groups[1].Rule = nn.Adam{Beta1: 0.8, Beta2: 0.95, Eps: 1e-10}
	want["Decay"] = "0.1"
	want["Matrices"] = "Muon(momentum 0.95, size 0.2)"
	want["Groups"] = "z.weight: rate factor 2, a rule; " +
		"a.weight: rate factor 1, decay 0, Adam(betas 0.8 0.95, eps 1e-10)"
	require.Equal(t, want, cfg.Settings())
}

func TestTidyRemovesOnlyWhatASaveLeft(t *testing.T) {
	dir := copyOf(t, "testdata/version3")
	require.NoError(t, os.WriteFile(filepath.Join(dir, "logitless-optimizer-mine.safetensors"), nil, 0o666))
	want := filesOf(t, dir)
	for _, name := range []string{"logitless-optimizer-0123456789abcdef.safetensors", ".logitless-draft-ABC"} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), nil, 0o666))
	}
	require.NoError(t, nn.Tidy(dir))
	require.Equal(t, want, filesOf(t, dir))
}

func TestStockSolverOnAnAttachedGraphIsFoundOut(t *testing.T) {
	solvers := []gorgonia.Solver{
		gorgonia.NewVanillaSolver(gorgonia.WithLearnRate(1e-6)), gorgonia.NewAdamSolver(), gorgonia.NewMomentum(),
		gorgonia.NewRMSPropSolver(), gorgonia.NewAdaGradSolver(),
	}
	for _, solver := range solvers {
		m := withLargeWeights(t, tiny, ops.Device{})
		o, g := newAdamW(t, m, adamW), gorgonia.NewGraph()
		require.NoError(t, o.Attach(g))
		ids := gorgonia.NodeFromAny(g, tensor.New(tensor.WithShape(1, 3), tensor.WithBacking([]int{1, 2, 3})))
		hidden, err := m.Hidden(ids)
		require.NoError(t, err)
		loss, err := ops.CrossEntropy(m.Head(g), hidden, ids)
		require.NoError(t, err)
		_, err = gorgonia.Grad(loss, m.Parameters(g)...)
		require.NoError(t, err)
		vm := gorgonia.NewTapeMachine(g, gorgonia.BindDualValues(m.Parameters(g)...))
		run := func() error {
			if err := ops.Run(vm); err != nil {
				return err
			}
			return solver.Step(gorgonia.NodesToValueGrads(m.Parameters(g)))
		}

		// Beside the optimiser's step, as for tensors of the program's own, the solver does no harm.
		require.NoError(t, run())
		_, err = o.Step()
		require.NoError(t, err)
		require.NoError(t, run())
		require.ErrorContains(t, run(), "call that optimiser's Step")
	}
}

func TestTwoRanksReachTheWeightsOfOneProcess(t *testing.T) {
	texts := randomTexts(1, 2, 30, tiny.Vocab)
	for _, cfg := range []nn.OptimizerConfig{nn.DefaultAdamW(0.01), nn.DefaultMuon(0.01)} {
		train := func(cfg nn.OptimizerConfig, texts [][]int) *nn.Model {
			m := withLargeWeights(t, tiny, ops.Device{})
			o, g := newAdamW(t, m, cfg), newTrainingGraph(t, m, texts[:1])
			for range 5 {
				for _, text := range texts[1:] {
					g.set([][]int{text})
					g.Run()
					require.NoError(t, o.Accumulate(g.ExprGraph))
				}
				g.train(o, texts[:1])
			}
			return m
		}
		var ranks [2]*nn.Model
		disttest.OnGoroutines(len(ranks), func(group dist.Group) {
			cfg := cfg
			cfg.Reduce = group.Sum
			ranks[group.Rank()] = train(cfg, texts[group.Rank():][:1])
		})
		want := weightsOf(t, train(cfg, texts))
		require.Equal(t, want, weightsOf(t, ranks[0]))
		require.Equal(t, want, weightsOf(t, ranks[1]))
	}
}

// BenchmarkStep times the update of a Llama with 124 million parameters, on the best device.
func BenchmarkStep(b *testing.B) {
	env := testenv.Best(b)
	size := nn.Config{
		Vocab: 50304, Hidden: 768, FeedForward: 2048, Layers: 12, Heads: 12, Context: 1024, TiedHead: true,
	}
	m, err := nn.New(size, env.Device, 1)
	require.NoError(b, err)
	g := newTrainingGraph(b, m, randomTexts(1, 1, 1025, size.Vocab))
	g.Run()
	for name, cfg := range map[string]nn.OptimizerConfig{"AdamW": nn.DefaultAdamW(1e-3), "Muon": nn.DefaultMuon(1e-3)} {
		b.Run(name, func(b *testing.B) {
			o := newAdamW(b, m, cfg)
			step := func() {
				require.NoError(b, o.Accumulate(g.ExprGraph))
				_, err := o.Step()
				require.NoError(b, cmp.Or(err, env.Backend().Sync()))
			}
			step()
			for b.Loop() {
				step()
			}
		})
	}
}
