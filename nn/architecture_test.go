package nn_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/tensor"

	"github.com/logitless/logitless/layer"
	"github.com/logitless/logitless/models"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
)

// sketch is an architecture whose Build takes a pointer. Its layers follow an embedding of width 8.
type sketch struct {
	Vocab  int
	layers func(b *layer.Builder, x layer.Value) layer.Value
}

func (s *sketch) Build(b *layer.Builder) layer.Output {
	table := b.Param("table.weight", s.Vocab, 8)
	return layer.Output{Hidden: s.layers(b, b.Embed(table)), Head: table, Context: 16}
}

func oneLinear(name string) *sketch {
	return &sketch{8, func(b *layer.Builder, x layer.Value) layer.Value { return b.Linear(name, x, 8) }}
}

func TestAModelIsSavedAsItWasBuilt(t *testing.T) {
	a := &models.OLMo3{
		Llama:    models.Llama{Vocab: 8, Hidden: 8, Layers: 2, Heads: 2, Context: 16, Window: 2},
		Windowed: []bool{true, false},
	}
	m := must(nn.Build(a, ops.Device{}, 1))
	a.RopeTheta = 7
	a.Windowed[1] = true

	dir := t.TempDir()
	require.NoError(t, m.Save(dir, nn.SaveConfig{}))
	cfg := nn.GeneratorConfig{MaxTokens: 6, Temperature: 1}
	request := nn.Request{Prompt: []int{1, 2, 3, 4, 5}, Seeds: []int64{1}}
	loaded := must(nn.Load(dir, ops.Device{}))
	require.Equal(t, generate(t, newGenerator(t, m, cfg), request), generate(t, newGenerator(t, loaded, cfg), request))
}

func TestAnArchitectureBehindAPointerGrows(t *testing.T) {
	a := oneLinear("mix")
	m := must(nn.Build(a, ops.Device{}, 1))
	require.Equal(t, 11, must(m.Grown(11)).Config().Vocab)
	require.Equal(t, 8, a.Vocab)
}

func TestAWeightWithASecondUseTakesNoAdapter(t *testing.T) {
	for name, second := range map[string][]layer.LinearOption{"mix": {layer.Transposed}, "table": nil} {
		m := must(nn.Build(&sketch{8, func(b *layer.Builder, x layer.Value) layer.Value {
			x = b.Linear("mix", b.Linear("twice", x, 8), 8)
			return b.Sharing().Linear(name, b.Sharing().Linear("twice", x, 8), 8, second...)
		}}, ops.Device{}, 1))
		assert.ErrorContains(t, m.AddLoRA(nn.LoRA{Rank: 2}), "also uses the weight of "+name+" in another way")
		assert.NoError(t, m.AddLoRA(nn.LoRA{Rank: 2, Targets: []string{"twice"}}))
	}
}

func TestALayerMayHaveTheNameOfPEFTsWrapper(t *testing.T) {
	a, base, adapter := oneLinear("mix.base_layer"), t.TempDir(), t.TempDir()
	require.NoError(t, must(nn.Build(a, ops.Device{}, 1)).Save(base, nn.SaveConfig{}))
	m := must(nn.LoadAs(a, base, ops.Device{}))
	require.NoError(t, m.AddLoRA(nn.LoRA{Rank: 2}))
	require.NoError(t, m.Unfreeze("mix.base_layer.weight"))
	require.NoError(t, m.Save(adapter, nn.SaveConfig{}))
	require.Equal(t, m.Names(), must(nn.LoadAs(a, adapter, ops.Device{})).Names())
}

func TestTheNameOfACheckpointsMetadataIsRefused(t *testing.T) {
	m := must(nn.Build(oneLinear("mix"), ops.Device{}, 1))
	err := m.AddParameter("__metadata__", tensor.New(tensor.WithBacking([]float32{1, 2})))
	require.ErrorContains(t, err, `"__metadata__" is that of a checkpoint's metadata`)
}
