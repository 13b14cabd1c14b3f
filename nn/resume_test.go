package nn_test

import (
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/logitless/logitless/internal/test/testenv"
	"github.com/logitless/logitless/layer"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
)

const published = "../testdata/models/"

func load(t testing.TB, name string, d ops.Device) *nn.Model {
	m, err := nn.Load(name, d)
	require.NoError(t, err)
	return m
}

func addParameter(t testing.TB, m *nn.Model, name string) {
	require.NoError(t,
		m.AddParameter(name, tensor.New(tensor.WithShape(1, 3), tensor.WithBacking([]float32{0.1, -0.2, 0.3}))))
}

var ownArchitecture = layer.Func(func(b *layer.Builder) layer.Output {
	table := b.Param("table", 11, 6)
	x := b.Embed(table)
	return layer.Output{Hidden: b.Add(x, b.ReLU(b.Linear("mix", x, 6, layer.Bias))), Head: table, Context: 8}
})

// setups are the kinds of model that a checkpoint must hold. Those with "own" need their architecture to be loaded.
var setups = map[string]func(testing.TB, ops.Device) *nn.Model{
	"gpt2": func(t testing.TB, d ops.Device) *nn.Model { return load(t, published+"gpt2", d) },
	"frozen-and-added": func(t testing.TB, d ops.Device) *nn.Model {
		m := withLargeWeights(t, tiny, d)
		addParameter(t, m, "z.weight")
		addParameter(t, m, "a.weight")
		require.NoError(t, m.Freeze("model.layers.0", "lm_head"))
		return m
	},
	"adapter": func(t testing.TB, d ops.Device) *nn.Model {
		m := load(t, published+"qwen2", d)
		require.NoError(t, m.AddLoRA(nn.LoRA{Rank: 2}))
		return m
	},
	"adapter-and-more": func(t testing.TB, d ops.Device) *nn.Model {
		m := withLargeWeights(t, tiny, d)
		addParameter(t, m, "z.weight")
		require.NoError(t, m.AddLoRA(nn.LoRA{Rank: 2, Alpha: 3, Targets: []string{"v_proj", "1.mlp.up_proj"}}))
		addParameter(t, m, "a.weight")
		require.NoError(t, m.Unfreeze("model.norm", "model.layers.0.self_attn.v_proj"))
		return m
	},
	"adapter-from-peft": func(t testing.TB, d ops.Device) *nn.Model { return load(t, published+"llama3-lora", d) },
	"adapter-on-merged": func(t testing.TB, d ops.Device) *nn.Model {
		m := load(t, published+"gpt2-lora", d)
		require.NoError(t, m.MergeAdapter())
		require.NoError(t, m.AddLoRA(nn.LoRA{Rank: 1, Targets: []string{"c_fc"}}))
		return m
	},
	"own": func(t testing.TB, d ops.Device) *nn.Model {
		m, err := nn.Build(ownArchitecture, d, 1)
		require.NoError(t, err)
		return m
	},
	"own-adapter": func(t testing.TB, d ops.Device) *nn.Model {
		m, err := nn.Build(ownArchitecture, d, 1)
		require.NoError(t, err)
		require.NoError(t, m.AddLoRA(nn.LoRA{Rank: 2}))
		return m
	},
}

// trainAllTo is trainTo with a loss that also reaches the added parameters.
func trainAllTo(t testing.TB, m *nn.Model, o *nn.AdamW, steps int) {
	texts := func() [][]int { return randomTexts(uint64(o.Steps()), 2, 6, m.Config().Vocab) }
	g := newTextGraph(t, m, texts())
	for _, name := range []string{"z.weight", "a.weight"} {
		if added, err := m.Node(g.ExprGraph, name); err == nil {
			g.loss = g.Must(gorgonia.Add(g.loss, g.Dot(g.Must(ops.ToHost(added)), []float64{1, -2, 3})))
		}
	}
	for g.Grad(g.loss, m.Parameters(g.ExprGraph)...); o.Steps() < steps; {
		g.train(o, texts())
	}
	m.Metadata["step"] = strconv.Itoa(steps)
}

func trainedAs(t testing.TB, setup string, d ops.Device, steps int) (*nn.Model, *nn.AdamW) {
	m := setups[setup](t, d)
	o := newAdamW(t, m, adamW)
	trainAllTo(t, m, o, steps)
	return m, o
}

func resumeAs(t testing.TB, setup, dir string, d ops.Device) (*nn.Model, *nn.AdamW) {
	m, o, err := nn.Resume(dir, d, adamW)
	if strings.HasPrefix(setup, "own") {
		require.ErrorContains(t, err, "use LoadAs or ResumeAs")
		m, o, err = nn.ResumeAs(ownArchitecture, dir, d, adamW)
	}
	require.NoError(t, err)
	return m, o
}

func TestEveryKindOfModelResumesExactly(t *testing.T) {
	eachDevice(t, func(t *testing.T, env testenv.Env) {
		for setup := range setups {
			t.Run(setup, func(t *testing.T) {
				want, _ := trainedAs(t, setup, env.Device, 4)
				for _, bfloat16 := range []bool{false, true} {
					dir := t.TempDir()
					m, o := trainedAs(t, setup, env.Device, 2)
					require.NoError(t, m.Save(dir, nn.SaveConfig{Optimizer: o, BFloat16: bfloat16}))

					resumed, o := resumeAs(t, setup, dir, env.Device)
					restored, inPlace := trainedAs(t, setup, env.Device, 1)
					require.NoError(t, inPlace.Restore(dir))
					for m, o := range map[*nn.Model]*nn.AdamW{resumed: o, restored: inPlace} {
						require.Equal(t, map[string]string{"step": "2"}, m.Metadata)
						require.Equal(t, want.Names(), m.Names())
						require.Equal(t, want.Trainable(), m.Trainable())
						trainAllTo(t, m, o, 4)
						require.Equal(t, weightsOf(t, want), weightsOf(t, m))
						require.NoError(t, m.Save(dir, nn.SaveConfig{Optimizer: o}))
					}
				}
			})
		}
	})
}

// The folders of testdata/version2 hold trainedAs(3), and are never written again:
// every later release has to open them.
func TestVersion2CheckpointsOpenWhole(t *testing.T) {
	for _, setup := range []string{"frozen-and-added", "adapter-and-more"} {
		m, o := resumeAs(t, setup, "testdata/version2/"+setup, ops.Device{})
		require.Equal(t, 3, o.Steps())
		trainAllTo(t, m, o, 5)
		fresh, _ := trainedAs(t, setup, ops.Device{}, 5)
		require.Equal(t, fresh.Trainable(), m.Trainable())
		requireNearWeights(t, fresh, m)
	}
}

func requireNearWeights(t *testing.T, want, got *nn.Model) {
	require.Equal(t, want.Config(), got.Config())
	require.Equal(t, want.Names(), got.Names())
	weights := weightsOf(t, got)
	for name, want := range weightsOf(t, want) {
		testenv.Near(t, name, want, weights[name], 1e-4)
	}
}

func TestLoadKeepsAddedTensorsAndFreezesNone(t *testing.T) {
	m := load(t, "testdata/version2/frozen-and-added", ops.Device{})
	require.Contains(t, m.Names(), "a.weight")
	require.Equal(t, m.Names(), m.Trainable())
}

func TestRestoreRefusesAnotherModelAndChangesNothing(t *testing.T) {
	saved := func(setup string) string {
		dir := t.TempDir()
		m, o := trainedAs(t, setup, ops.Device{}, 1)
		require.NoError(t, m.Save(dir, nn.SaveConfig{Optimizer: o}))
		return dir
	}
	m, o := trained(t, ops.Device{}, 1)
	before := weightsOf(t, m)
	for want, dir := range map[string]string{
		`model_type is "gpt2" there`: saved("gpt2"),
		"it is an adapter":           saved("adapter"),
		"holds tensor a.weight":      saved("frozen-and-added"),
		"rms_norm_eps is 0.1 there":  withKeys(t, `"rms_norm_eps": 0.1`),
		"model.norm.weight is NaN": changed(t, "model.safetensors", func(data []byte) []byte {
			return append(data[:len(data)-4], 0, 0, 0xc0, 0x7f)
		}),
	} {
		require.ErrorContains(t, o.Restore(dir), want)
		require.Equal(t, before, weightsOf(t, m))
		require.Equal(t, 1, o.Steps())
	}
}

func TestFirstSaveThatIsStoppedLeavesNoCheckpoint(t *testing.T) {
	for _, setup := range []string{"gpt2", "adapter", "adapter-and-more"} {
		m, o := trainedAs(t, setup, ops.Device{}, 1)
		for files := 0; ; files++ {
			dir := t.TempDir()
			if m.SaveUpTo(files, dir, nn.SaveConfig{Optimizer: o}) == nil {
				require.GreaterOrEqual(t, files, 4)
				break
			}
			_, _, err := nn.Resume(dir, ops.Device{}, adamW)
			require.ErrorIs(t, err, fs.ErrNotExist)
			require.ErrorIs(t, o.Restore(dir), fs.ErrNotExist)
			_, err = nn.ReadMetadata(dir)
			require.ErrorIs(t, err, fs.ErrNotExist)

			require.NoError(t, m.Save(dir, nn.SaveConfig{Optimizer: o}))
			require.NoError(t, o.Restore(dir))
		}
	}
}

func TestStoppedSaveOfAnAdapterLeavesOneCheckpointWhole(t *testing.T) {
	const setup = "adapter-and-more"
	want, _ := trainedAs(t, setup, ops.Device{}, 3)
	seen := map[int]bool{}
	for files := range 6 {
		dir := t.TempDir()
		m, o := trainedAs(t, setup, ops.Device{}, 1)
		require.NoError(t, m.Save(dir, nn.SaveConfig{Optimizer: o}))
		trainAllTo(t, m, o, 2)
		err := m.SaveUpTo(files, dir, nn.SaveConfig{Optimizer: o})

		m, o = resumeAs(t, setup, dir, ops.Device{})
		require.Equal(t, err == nil, o.Steps() == 2)
		seen[o.Steps()] = true
		trainAllTo(t, m, o, 3)
		require.Equal(t, weightsOf(t, want), weightsOf(t, m))
	}
	require.True(t, maps.Equal(seen, map[int]bool{1: true, 2: true}))
}

func TestMissingPartIsNotTakenForTheLackOfACheckpoint(t *testing.T) {
	for _, part := range []string{"adapter_config.json", "logitless-optimizer-*", "logitless-base/model.safetensors"} {
		dir := copyOf(t, "testdata/version2/adapter-and-more")
		paths, _ := filepath.Glob(filepath.Join(dir, part))
		require.NoError(t, os.Remove(paths[0]))
		_, _, err := nn.Resume(dir, ops.Device{}, adamW)
		require.Error(t, err)
		require.NotErrorIs(t, err, fs.ErrNotExist)
	}
}
