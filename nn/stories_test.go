package nn_test

import (
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/cispo"
	"github.com/logitless/logitless/grpo"
	"github.com/logitless/logitless/internal/test/testenv"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
)

// stories loads llama2.c's 260K TinyStories model, in the Hugging Face layout,
// from $LOGITLESS_DATA/stories260K, and decodes a JSON file beside it into dst.
func stories[T any](t *testing.T, d ops.Device, file string, dst *T) *nn.Model {
	root := os.Getenv("LOGITLESS_DATA")
	if root == "" {
		t.Skip("LOGITLESS_DATA is not set")
	}
	dir := filepath.Join(root, "stories260K")
	data, err := os.ReadFile(filepath.Join(dir, file))
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(data, dst))
	m, err := nn.Load(dir, d)
	require.NoError(t, err)
	return m
}

func TestStoriesMatchesTransformers(t *testing.T) {
	testenv.EachFloat32(t, func(t *testing.T, env testenv.Env) {
		if env.BFloat16() {
			t.Skip("the expected values are for float32")
		}
		var want struct {
			Greedy   []int `json:"greedy_ids"`
			IDs      [][]int
			LogProbs [][]float64
			Loss     float64
			Norms    map[string]float64 `json:"gradient_norms"`
		}
		m := stories(t, env.Device, "expected.json", &want)
		greedy := generate(t, newGenerator(t, m, nn.GeneratorConfig{MaxTokens: 200}), nn.Request{Prompt: want.Greedy[:1], Seeds: []int64{0}})
		require.Equal(t, want.Greedy[1:], greedy[0].Tokens)

		l := newTrainingGraph(t, m, want.IDs)
		l.Run()
		testenv.Near(t, "log-probabilities", slices.Concat(want.LogProbs...), l.Values(l.logProbs), 1e-4)
		testenv.Near(t, "loss", []float64{want.Loss}, l.Values(l.loss), 1e-4)
		require.Len(t, want.Norms, len(m.Names()))
		for name, norm := range want.Norms {
			gradient := l.gradient(name)
			require.InEpsilon(t, norm, math.Sqrt(dot(gradient, gradient)), 1e-3, name)
		}
	})
}

func TestStoriesIsSteeredToSayDog(t *testing.T) {
	const groups, groupSize, length, start = 8, 8, 32, 1
	for name, loss := range map[string]func(ops.Head, *ops.Node, grpo.Batch, ...ops.Option) (*grpo.Result, error){
		"grpo": func(h ops.Head, x *ops.Node, b grpo.Batch, opts ...ops.Option) (*grpo.Result, error) {
			return grpo.Loss(h, x, b, grpo.Default(), opts...)
		},
		"cispo": func(h ops.Head, x *ops.Node, b grpo.Batch, opts ...ops.Option) (*grpo.Result, error) {
			return cispo.Loss(h, x, b, cispo.Default(), opts...)
		},
	} {
		t.Run(name, func(t *testing.T) {
			var pieces []string
			g := testenv.Best(t).Graph(t)
			m := stories(t, g.Device, "pieces.json", &pieces)
			feed, err := grpo.NewFeed(g.ExprGraph, grpo.Layout{Sequences: groups * groupSize, Positions: length, OldLogProbs: true})
			require.NoError(t, err)
			result, err := loss(m.Head(g.ExprGraph), g.Must(m.Hidden(feed.Inputs)), feed.Batch, g.Options()...)
			require.NoError(t, err)
			g.Grad(result.Loss, m.Parameters(g.ExprGraph)...)
			o, generator := newAdamW(t, m, nn.DefaultAdamW(1e-4)), newGenerator(t, m, nn.GeneratorConfig{MaxTokens: length, Temperature: 1})

			var seed int64
			sample := func(count int) (sequences []grpo.Sequence, rewards []float64, mean float64) {
				request := nn.Request{Prompt: []int{start}}
				for range count {
					request.Seeds, seed = append(request.Seeds, seed), seed+1
				}
				for _, c := range generate(t, generator, request) {
					var text strings.Builder
					for _, id := range c.Tokens {
						text.WriteString(pieces[id])
					}
					reward := float64(min(strings.Count(text.String(), "dog"), 1))
					sequences = append(sequences, grpo.Sequence{Prompt: request.Prompt, Completion: c.Tokens, OldLogProbs: c.LogProbs})
					rewards, mean = append(rewards, reward), mean+reward/float64(count)
				}
				return sequences, rewards, mean
			}
			_, _, before := sample(256)
			for range 40 {
				sequences, rewards, _ := sample(groups * groupSize)
				advantages, err := grpo.Advantages(rewards, groupSize)
				require.NoError(t, err)
				for i := range sequences {
					sequences[i].Advantage = advantages[i]
				}
				require.NoError(t, feed.Set(sequences))
				for range 2 {
					g.Run()
					require.NoError(t, o.Accumulate(g.ExprGraph))
					_, err := o.Step()
					require.NoError(t, err)
				}
			}
			_, _, after := sample(256)
			t.Logf("share of samples that say dog: %.2f -> %.2f", before, after)
			require.Less(t, before, 0.2)
			require.GreaterOrEqual(t, after, 0.9)
		})
	}
}
