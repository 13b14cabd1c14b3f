package rl_test

import (
	"encoding/binary"
	"encoding/json"
	"flag"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/cispo"
	"github.com/logitless/logitless/grpo"
	"github.com/logitless/logitless/internal/test/runtest"
	"github.com/logitless/logitless/internal/test/testenv"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/rl"
)

var trlFolder = flag.String("trl", "testdata/trl", "the `folder` that testdata/trl/updates.py has written")

type trlFixture struct {
	Samples []struct {
		Prompt, Tokens []int
		Mask           []bool
		Reward         *float64
	}
	Cases map[string][]trlUpdate
}

type trlUpdate struct {
	Loss         float64
	GradientNorm float64 `json:"gradient_norm"`
	Weights      map[string][]byte
}

func (f trlFixture) groups() [][]rl.Sample {
	var samples []rl.Sample
	for _, s := range f.Samples {
		sample := rl.Sample{
			Task: rl.Task{Prompt: s.Prompt}, Tokens: s.Tokens, Mask: s.Mask, Truncated: !slices.Contains(s.Tokens, stop),
			Reward: math.NaN(),
		}
		if s.Reward != nil {
			sample.Reward = *s.Reward
		}
		samples = append(samples, sample)
	}
	return slices.Collect(slices.Chunk(samples, 4))
}

func (u trlUpdate) weights(t *testing.T, names []string) (weights []float64) {
	require.Len(t, u.Weights, len(names))
	for _, name := range names {
		for data := range slices.Chunk(u.Weights[name], 4) {
			weights = append(weights, float64(math.Float32frombits(binary.LittleEndian.Uint32(data))))
		}
	}
	return weights
}

// The second and third updates are off-policy, and a third to a half of GRPO's tokens are clipped.
func TestUpdatesMatchTRL(t *testing.T) {
	data, err := os.ReadFile(filepath.Join(*trlFolder, "updates.json"))
	require.NoError(t, err)
	var fixture trlFixture
	require.NoError(t, json.Unmarshal(data, &fixture))

	paper := grpo.Default()
	paper.Aggregation, paper.Beta, paper.KL = grpo.SequenceMean, 0.04, grpo.K3
	testenv.EachFloat32(t, func(t *testing.T, env testenv.Env) {
		if env.BFloat16() {
			t.Skip("TRL's values are in float32")
		}
		for name, loss := range map[string]grpo.Config{
			"grpo": grpo.Default(), "cispo": cispo.Config{MaxWeight: 1.2}.GRPO(), "paper": paper,
		} {
			require.Len(t, fixture.Cases[name], 3)
			cfg, sum := rl.Default(), 0.0
			cfg.Loss, cfg.MaskTruncated, cfg.Sampling.Temperature = loss, name == "paper", 0.7
			cfg.Optimizer.Rate, cfg.Optimizer.Eps, cfg.Optimizer.Decay = 0.02, 1e-2, 0.1
			for i, want := range fixture.Cases[name] {
				model, err := nn.Load(*trlFolder, env.Device)
				require.NoError(t, err)
				cfg.Epochs, sum = i+1, sum+want.Loss
				metrics, err := newTrainer(t, model, cfg).Update(fixture.groups())
				require.NoError(t, err)
				testenv.Near(t, name, want.weights(t, model.Names()), runtest.Weights(t, model), 2e-6)
				require.InDelta(t, sum/float64(cfg.Epochs), metrics["loss"], 2e-6, name)
				require.InEpsilon(t, want.GradientNorm, metrics["gradient_norm"], 2e-5, name)
			}
		}
	})
}
