package nn_test

import (
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/internal/test/testenv"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
	"github.com/logitless/logitless/tokenizer"
)

func loadTokenizer(t *testing.T, dir string) *tokenizer.Tokenizer {
	tok, err := tokenizer.Load(dir)
	require.NoError(t, err)
	return tok
}

func TestTokenizerIsSavedWithTheModel(t *testing.T) {
	first := loadTokenizer(t, "../tokenizer/testdata/bytelevel")
	m := withLargeWeights(t, tiny, ops.Device{})
	require.ErrorContains(t, m.SetTokenizer(first), "but the model only 11: see Model.Grown")
	require.ErrorContains(t, m.SetTokenizer(nil), "nil")
	m, err := m.Grown(first.Size())
	require.NoError(t, err)
	require.NoError(t, m.SetTokenizer(first))
	dir := t.TempDir()
	require.NoError(t, m.Save(dir, nn.SaveConfig{}))
	require.NotEmpty(t, first.EndTokens())
	require.Equal(t, first.EndTokens(), load(t, dir, ops.Device{}).Config().EndTokens)
	require.Equal(t, first.Fingerprint(), loadTokenizer(t, dir).Fingerprint())

	// An adapter on a grown model brings its own base and tokenizer.
	second, err := first.WithTokens(tokenizer.Token{Text: "<new>"})
	require.NoError(t, err)
	m, err = load(t, dir, ops.Device{}).Grown(second.Size())
	require.NoError(t, err)
	require.NoError(t, m.SetTokenizer(second))
	require.NoError(t, m.AddLoRA(nn.LoRA{Rank: 1}))
	adapter := t.TempDir()
	require.NoError(t, m.Save(adapter, nn.SaveConfig{}))
	require.Equal(t, second.Fingerprint(), loadTokenizer(t, adapter).Fingerprint())
	require.Equal(t, weightsOf(t, m), weightsOf(t, load(t, adapter, ops.Device{})))
}

func TestGrownModelKeepsItsRowsAndAddsTheirMean(t *testing.T) {
	configs, _ := filepath.Glob(published + "*/config.json")
	require.NotEmpty(t, configs)
	eachDevice(t, func(t *testing.T, env testenv.Env) {
		all := []*nn.Model{setups["frozen-and-added"](t, env.Device)}
		for _, config := range configs {
			all = append(all, load(t, filepath.Dir(config), env.Device))
		}
		for _, m := range all {
			m.Metadata["key"] = "value"
			want := m.Config()
			same, err := m.Grown(want.Vocab)
			require.NoError(t, err)
			require.Same(t, m, same)

			want.Vocab += 3
			grown, err := m.Grown(want.Vocab)
			require.NoError(t, err)
			require.Equal(t, want, grown.Config())
			require.Equal(t, m.Trainable(), grown.Trainable())
			require.Equal(t, m.Metadata, grown.Metadata)
			requireMeanRows(t, m, grown)

			dir := t.TempDir()
			require.NoError(t, grown.Save(dir, nn.SaveConfig{}))
			text := []int{1, want.Vocab - 1, 2, want.Vocab - 2}
			require.Equal(t, score(t, grown, text), score(t, load(t, dir, env.Device), text))
		}
	})
}

func requireMeanRows(t *testing.T, m, grown *nn.Model) {
	vocab, before := m.Config().Vocab, weightsOf(t, m)
	for name, got := range weightsOf(t, grown) {
		old := before[name]
		require.Equal(t, old, got[:len(old)], name)
		if len(got) == len(old) {
			continue
		}
		mean := make([]float64, len(old)/vocab)
		for row := range slices.Chunk(old, len(mean)) {
			addTo(mean, row, 1/float64(vocab))
		}
		testenv.Near(t, name, slices.Repeat(mean, 3), got[len(old):], max(slices.Max(mean), -slices.Min(mean))/256)
	}
}

func TestGrownRefusesWhatCannotGrow(t *testing.T) {
	for setup, want := range map[string]string{"own": "with the field Vocab", "adapter": "merge it first"} {
		_, err := setups[setup](t, ops.Device{}).Grown(1000)
		require.ErrorContains(t, err, want)
	}
}
