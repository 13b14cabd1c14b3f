package models_test

import (
	"math"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/stat"

	"github.com/logitless/logitless/internal/checkpoint"
	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/internal/test/oracle"
	"github.com/logitless/logitless/internal/test/testenv"
	"github.com/logitless/logitless/layer"
	"github.com/logitless/logitless/models"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
)

const fixtures = "../testdata/models"

var (
	families = []string{
		"llama2", "llama3", "llama-linear", "smollm2", "smollm3", "mistral", "mistral-window", "qwen2", "qwen3",
		"qwen2-yarn", "gpt2", "gpt2-bare", "nanochat", "olmo2", "olmo3", "phi3", "gemma3", "gemma3-multimodal",
		"lfm2", "qwen3_5", "qwen3_5-multimodal",
	}
	adapters = []string{"qwen2-lora", "gpt2-lora", "llama3-lora", "gemma3-lora", "qwen3_5-lora"}
)

// results are what transformers computed with one of the fixtures.
type results struct {
	values          map[string][]float64
	inputs, targets []int
	count, length   int
}

func resultsOf(t *testing.T, name string) results {
	file, err := checkpoint.Open(filepath.Join(fixtures, name, "results.safetensors"))
	require.NoError(t, err)
	defer file.Close()
	r := results{values: map[string][]float64{}, count: file.ByName["logprobs"].Shape[0],
		length: file.ByName["logprobs"].Shape[1]}
	for _, name := range file.Names() {
		require.NoError(t, file.Read(name, func(_ int, piece kernel.Buffer) error {
			r.values[name] = append(r.values[name], widen(kernel.View[float32](piece))...)
			return nil
		}))
	}
	for text := range slices.Chunk(r.values["texts"], r.length+1) {
		for i := range r.length {
			r.inputs, r.targets = append(r.inputs, int(text[i])), append(r.targets, int(text[i+1]))
		}
	}
	return r
}

func widen(values []float32) (widened []float64) {
	for _, x := range values {
		widened = append(widened, float64(x))
	}
	return widened
}

// requireSmall checks the errors of the log-probabilities, or those of the gradients
// relative to each tensor's largest element.
//
// In bfloat16 they are rounding noise, as transformers' own are, so in one small
// sample either may be the larger. It then returns the ratio of their root mean
// squares, for the caller to average, and refuses only an element that stands out.
func (r results) requireSmall(t *testing.T, env testenv.Env, kind string, errors []float64) (ratio float64) {
	tolerance, gradientTolerance := env.Tolerance()
	if kind == "gradients" {
		tolerance = gradientTolerance
	}
	if env.BFloat16() {
		theirs := r.values["bfloat16_error."+kind] // the root mean square, and the largest
		ratio, tolerance = floats.Norm(errors, 2)/math.Sqrt(float64(len(errors)))/theirs[0], 3*theirs[1]
		t.Logf("%s: the error is %.2f times transformers' in bfloat16", kind, ratio)
	}
	testenv.Near(t, kind, make([]float64, len(errors)), errors, tolerance)
	return ratio
}

func errorsOf(want, got []float64, unit float64) []float64 {
	errors := floats.SubTo(make([]float64, len(want)), got, want)
	floats.Scale(1/unit, errors)
	return errors
}

// run returns the log-probabilities, and a graph with the gradients of their negated mean.
func (r results) run(t *testing.T, env testenv.Env, m *nn.Model) ([]float64, *testenv.Graph) {
	g := env.Graph(t)
	hidden, targets := g.Must(m.Hidden(g.Ints("inputs", r.inputs, r.count, r.length))), g.Ints("targets",
		r.targets, r.count, r.length)
	logProbs := g.Must(ops.LinearLogProbNoGrad(m.Head(g.ExprGraph), hidden, targets, g.Options()...))
	g.Grad(g.Must(ops.CrossEntropy(m.Head(g.ExprGraph), hidden, targets, g.Options()...)), m.Parameters(g.ExprGraph)...)
	g.Run()
	return g.Values(logProbs), g
}

type caseTest func(t *testing.T, env testenv.Env, name string, m *nn.Model)

func eachCaseOn(t *testing.T, env testenv.Env, names []string, test caseTest) {
	for _, name := range names {
		t.Run(name, func(t *testing.T) {
			m, err := nn.Load(filepath.Join(fixtures, name), env.Device)
			require.NoError(t, err)
			test(t, env, name, m)
		})
	}
}

func eachCase(t *testing.T, names []string, test caseTest) {
	testenv.EachFloat32(t, func(t *testing.T, env testenv.Env) { eachCaseOn(t, env, names, test) })
	t.Run("bfloat16", func(t *testing.T) { eachCaseOn(t, testenv.PretendOn(oracle.NewBFloat16()), names, test) })
}

func TestLogProbsAndGradientsMatchTransformers(t *testing.T) {
	logProbRatios, gradientRatios := map[string][]float64{}, map[string][]float64{}
	eachCase(t, slices.Concat(families, adapters), func(t *testing.T, env testenv.Env, name string, m *nn.Model) {
		want := resultsOf(t, name)
		logProbs, g := want.run(t, env, m)
		device := path.Dir(t.Name())
		logProbRatios[device] = append(logProbRatios[device],
			want.requireSmall(t, env, "logprobs", errorsOf(want.values["logprobs"], logProbs, 1)))

		var trained []string
		var errors []float64
		for key, wanted := range want.values {
			tensor, ok := strings.CutPrefix(key, "gradient.")
			if !ok {
				continue
			}
			trained = append(trained, tensor)
			dense, err := m.Gradient(g.ExprGraph, tensor)
			require.NoError(t, err)
			got := widen(dense.Float32s())
			if width := m.Config().Hidden; name == "llama2" && tensor == "model.embed_tokens.weight" {
				// The one difference: transformers gives the row of pad_token_id no gradient.
				require.Zero(t, testenv.Largest(wanted[:width]))
				require.Positive(t, testenv.Largest(got[:width]))
				wanted, got = wanted[width:], got[width:]
			}
			errors = append(errors, errorsOf(wanted, got, testenv.Largest(wanted))...)
		}
		require.ElementsMatch(t, trained, m.Trainable())
		gradientRatios[device] = append(gradientRatios[device], want.requireSmall(t, env, "gradients", errors))
	})
	for device := range logProbRatios {
		require.LessOrEqual(t, stat.Mean(logProbRatios[device], nil), 1.0, device)
		require.LessOrEqual(t, stat.Mean(gradientRatios[device], nil), 1.0, device)
	}
}

func TestSavedModelLoadsWithTheSameResults(t *testing.T) {
	env := testenv.Best(t)
	eachCaseOn(t, env, slices.Concat(families, adapters),
		func(t *testing.T, env testenv.Env, name string, m *nn.Model) {
			dir, texts := t.TempDir(), resultsOf(t, name)
			require.NoError(t, m.Save(dir, nn.SaveConfig{}))
			loaded, err := nn.Load(dir, env.Device)
			require.NoError(t, err)
			require.Equal(t, m.Config(), loaded.Config())
			want, _ := texts.run(t, env, m)
			got, _ := texts.run(t, env, loaded)
			require.Equal(t, want, got)
		})
}

func TestMergedAdapterMatchesPEFT(t *testing.T) {
	eachCase(t, adapters, func(t *testing.T, env testenv.Env, name string, m *nn.Model) {
		dir, want := t.TempDir(), resultsOf(t, name)
		require.NoError(t, m.MergeAdapter())
		require.NoError(t, m.Save(dir, nn.SaveConfig{}))
		// On the CPU, what error there is comes from the merging.
		merged, err := nn.Load(dir, ops.Device{})
		require.NoError(t, err)
		_, hasAdapter := merged.Adapter()
		require.False(t, hasAdapter)
		cpu := testenv.Env{Dtype: env.Dtype}
		got, _ := want.run(t, cpu, merged)
		want.requireSmall(t, cpu, "logprobs", errorsOf(want.values["logprobs"], got, 1))
	})
}

func TestSettingsThatAFamilyLacksAreRefused(t *testing.T) {
	with := func(change func(*models.Llama)) models.Llama {
		c := models.Llama{Vocab: 5, Hidden: 8, FeedForward: 4, Layers: 1, Heads: 2, Context: 8}
		change(&c)
		return c
	}
	biased := with(func(c *models.Llama) { c.MLPBias = true })
	for want, a := range map[string]layer.Architecture{
		"Mistral has no such setting as MLPBias": models.Mistral(biased),
		"Qwen2 has no such setting as MLPBias":   models.Qwen2(biased),
		"Qwen3 has no such setting as MLPBias":   models.Qwen3(biased),
		"Llama has no such setting as Window":    with(func(c *models.Llama) { c.Window = 4 }),
		"Windowed has 2 entries": models.Gemma3{
			Llama: with(func(*models.Llama) {}), Windowed: []bool{true, true},
		},
		"1 ShortFactors (short_factor) for 2": models.Phi3{
			Llama: with(func(*models.Llama) {}), ShortFactors: []float64{1},
		},
		"(partial_rotary_factor) is 0.75": models.Phi3{Llama: with(func(*models.Llama) {}), RotaryShare: 0.75},
		"(partial_rotary_factor) is -1":   models.Qwen35{Llama: with(func(*models.Llama) {}), RotaryShare: -1},
		"Taps is 1":                       models.Qwen35{Llama: with(func(*models.Llama) {}), Taps: 1},
		"Taps is 9": models.LFM2{
			Llama: with(func(*models.Llama) {}), Taps: 9, Convolved: []bool{false},
		},
		"Factor:-1": with(func(c *models.Llama) { c.RopeScaling.Factor = -1 }),
		"OriginalContext:4": with(func(c *models.Llama) {
			c.RopeScaling = models.RopeScaling{Factor: 2, OriginalContext: 4}
		}),
		"transformer.h.0": models.GPT2{Vocab: 5, Hidden: 8, Layers: 1, Heads: 3, Context: 8},
	} {
		_, err := nn.Build(a, ops.Device{}, 1)
		require.ErrorContains(t, err, want)
	}
}
