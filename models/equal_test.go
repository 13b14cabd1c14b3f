package models_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/grpo"
	"github.com/logitless/logitless/internal/room"
	"github.com/logitless/logitless/internal/test/testenv"
	"github.com/logitless/logitless/layer"
	"github.com/logitless/logitless/models"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
)

const temperature = 0.9

// On a GPU these sizes take the tensor cores, but for the last. The sequences pass the end of a tile of keys.
func architectures(t *testing.T) map[string]layer.Architecture {
	small := models.Llama{Vocab: 300, Hidden: 64, FeedForward: 96, Layers: 2, Heads: 4, KVHeads: 2, Context: 100}
	windowed := small
	windowed.Window = 19
	all := map[string]layer.Architecture{
		"odd": models.Llama{
			Vocab: 301, Hidden: 18, FeedForward: 21, Layers: 2, Heads: 3, Context: 100, TiedHead: true,
		},
		"gpt2":         models.GPT2{Vocab: 300, Hidden: 64, Layers: 2, Heads: 2, Context: 100},
		"mistral":      models.Mistral(windowed),
		"phi3":         models.Phi3{Llama: windowed, RotaryShare: 0.75},
		"olmo3":        models.OLMo3{Llama: windowed, Windowed: []bool{false, true}},
		"gemma3_text":  models.Gemma3{Llama: windowed, Windowed: []bool{true, false}, QueryScalar: 9, Softcap: 2},
		"lfm2":         models.LFM2{Llama: small, Convolved: []bool{true, false}, ConvolutionBias: true},
		"qwen3_5_text": models.Qwen35{Llama: small, Recurrent: []bool{true, false}, RotaryShare: 0.25, DeltaKeyHeads: 2},
		"scaled head": layer.Func(func(b *layer.Builder) layer.Output {
			out := small.Build(b)
			out.Scale, out.Softcap = 3, 0.7
			return out
		}),
	}
	for _, name := range models.Families() {
		family, err := models.Lookup(name)
		require.NoError(t, err)
		if all[name] == nil {
			all[name] = family.New(small)
		}
	}
	return all
}

func TestSampledLogProbsEqualTheTrainersToTheBit(t *testing.T) {
	testenv.EachFloat32(t, func(t *testing.T, env testenv.Env) {
		everyFamily := testenv.Long() || env.Name == testenv.Best(t).Name || env.Backend().Remote() &&
			env.Name != "pretend"
		for name, a := range architectures(t) {
			if !everyFamily && !slices.Contains([]string{"odd", "gpt2", "gemma3_text", "qwen3_5_text"}, name) {
				continue
			}
			for _, rank := range []int{0, 8} {
				t.Run(fmt.Sprint(name, "/rank", rank), func(t *testing.T) {
					m, err := nn.Build(withLargeWeights(a), env.Device, 1)
					require.NoError(t, err)
					addTrainedAdapter(t, env, m, rank)
					requireSameBits(t, env, m)
				})
			}
		}
	})
}

func TestCacheTokensBoundRecurrentStates(t *testing.T) {
	const stateBytes = 2 * 128 * 128 * 4
	requests := make([]nn.Request, 40)
	for i := range requests {
		requests[i] = nn.Request{Prompt: []int{i, 1, 2}, Seeds: []int64{1, 2, 3}}
	}
	small := models.Llama{Vocab: 40, Hidden: 16, Layers: 2, Heads: 2, Context: 16}
	for _, recurrent := range [][]bool{{true, false}, {true, true}} {
		_, env := testenv.Limit(1 << 30)
		hybrid := models.Qwen35{Llama: small, Recurrent: recurrent, DeltaKeyDim: 128, DeltaValueDim: 128}
		m, err := nn.Build(withLargeWeights(hybrid), env.Device, 1)
		require.NoError(t, err)
		before, _, err := room.Of(env.Backend())
		require.NoError(t, err)
		bounded := sample(t, m, nn.GeneratorConfig{MaxTokens: 3, Temperature: 1, CacheTokens: 16}, requests)
		after, _, err := room.Of(env.Backend())
		require.NoError(t, err)
		require.Less(t, before-after, len(requests)*stateBytes)
		require.Equal(t, sample(t, m, nn.GeneratorConfig{MaxTokens: 3, Temperature: 1}, requests), bounded)
	}
}

// withLargeWeights makes every layer matter to the last bits of a log-probability.
func withLargeWeights(a layer.Architecture) layer.Func {
	return func(b *layer.Builder) layer.Output { return a.Build(b.WithInit(layer.Normal(0.2))) }
}

func addTrainedAdapter(t *testing.T, env testenv.Env, m *nn.Model, rank int) {
	if rank == 0 {
		return
	}
	require.NoError(t, m.AddLoRA(nn.LoRA{Rank: rank, Alpha: 12}))
	random := rand.New(rand.NewPCG(2, 0))
	for _, name := range m.Trainable() {
		if strings.Contains(name, "lora_B") {
			b, err := m.Weight(name)
			require.NoError(t, err)
			require.NoError(t,
				m.SetWeight(name, env.Graph(t).Dense(testenv.Normal(random, b.Size(), 0.05), b.Shape()...)))
		}
	}
}

func requireSameBits(t *testing.T, env testenv.Env, m *nn.Model) {
	random := rand.New(rand.NewPCG(3, 0))
	var requests []nn.Request
	for i, length := range []int{59, 1, 16} {
		requests = append(requests,
			nn.Request{Prompt: random.Perm(300)[:length], Seeds: []int64{int64(i), 10, 11, 12}[:4-i]})
	}
	cfg := nn.GeneratorConfig{MaxTokens: 14, Temperature: temperature, Stop: random.Perm(300)[:15]}
	together := sample(t, m, cfg, requests)
	cfg.MaxSequences = 2
	require.Equal(t, together, sample(t, m, cfg, requests), "two at a time")
	cfg.MaxSequences = 0
	cfg.CacheTokens = 96
	require.Equal(t, together, sample(t, m, cfg, requests), "in a cache that has them take turns")
	together = append(together, thirdTurn(t, m, cfg, false), thirdTurn(t, m, cfg, true))

	shuffled := slices.Clone(together)
	random.Shuffle(len(shuffled), func(i, j int) { shuffled[i], shuffled[j] = shuffled[j], shuffled[i] })
	for _, layout := range []grpo.Layout{{Rows: 512, OldLogProbs: true},
		{Sequences: len(together), Positions: 72, OldLogProbs: true}} {
		for _, batch := range [][]grpo.Sequence{together, shuffled, together[2:3]} {
			trained, scored := logProbsOf(t, env, m, layout, batch)
			for i, s := range batch {
				require.Equal(t, s.OldLogProbs, trained[i], "the loss, in %+v", layout)
				require.Equal(t, s.OldLogProbs, scored[i], "without a gradient, in %+v", layout)
			}
		}
	}
}

func sample(t *testing.T, m *nn.Model, cfg nn.GeneratorConfig, requests []nn.Request) (sequences []grpo.Sequence) {
	generator, err := nn.NewGenerator(m, cfg)
	require.NoError(t, err)
	completions, err := generator.Generate(requests)
	require.NoError(t, err)
	for _, r := range requests {
		for range r.Seeds {
			c := completions[len(sequences)]
			sequences = append(sequences,
				grpo.Sequence{Prompt: r.Prompt, Completion: c.Tokens, OldLogProbs: c.LogProbs, Advantage: 1})
		}
	}
	return sequences
}

// thirdTurn returns the last completion of an episode. Between turns it keeps its state, or gives it back.
func thirdTurn(t *testing.T, m *nn.Model, cfg nn.GeneratorConfig, givesBack bool) (last grpo.Sequence) {
	generator, err := nn.NewGenerator(m, cfg)
	require.NoError(t, err)
	request := nn.Request{Prompt: []int{5, 6, 7}, Seeds: []int64{1}, Pause: true}
	for range 3 {
		completions, err := generator.Generate([]nn.Request{request})
		require.NoError(t, err)
		c := completions[0]
		last = grpo.Sequence{Prompt: request.Prompt, Completion: c.Tokens, OldLogProbs: c.LogProbs, Advantage: 1}
		request.Prompt = slices.Concat(request.Prompt, c.Tokens, []int{8, 9})
		request.Resume = c.Paused
		if givesBack {
			c.Paused.Release()
		}
	}
	return last
}

func logProbsOf(t *testing.T, env testenv.Env, m *nn.Model, layout grpo.Layout, batch []grpo.Sequence) (trained,
	scored [][]float64) {
	g := env.Graph(t)
	feed, err := grpo.NewFeed(g.ExprGraph, layout)
	require.NoError(t, err)
	hiddenOf := func(m *nn.Model) *ops.Node {
		if layout.Rows > 0 {
			return g.Must(m.HiddenPacked(feed.Inputs, feed.Segments))
		}
		return g.Must(m.Hidden(feed.Inputs))
	}
	loss, err := grpo.Loss(m.Head(g.ExprGraph), hiddenOf(m), feed.Batch, grpo.Default(),
		g.Options(ops.WithTemperature(temperature))...)
	require.NoError(t, err)
	g.Grad(loss.Loss, m.Parameters(g.ExprGraph)...)

	frozen, err := m.Frozen()
	require.NoError(t, err)
	noGrad := g.Must(ops.LinearLogProbNoGrad(frozen.Head(g.ExprGraph), hiddenOf(frozen), feed.Targets,
		g.Options(ops.WithTemperature(temperature), ops.WithMask(feed.Mask))...))

	require.NoError(t, feed.Set(batch))
	g.Run()
	trained, err = feed.Completions(loss.LogProbs)
	require.NoError(t, err)
	scored, err = feed.Completions(noGrad)
	require.NoError(t, err)
	return trained, scored
}
