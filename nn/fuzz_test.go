package nn

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/ops"
)

func seedWith(f *testing.F, path string) {
	data, err := os.ReadFile(path)
	require.NoError(f, err)
	f.Add(data)
}

// FuzzConfig requires a config that is accepted to survive being written and read.
func FuzzConfig(f *testing.F) {
	seedWith(f, "testdata/version1/config.json")
	f.Add([]byte(`{"model_type":"llama","vocab_size":9,"hidden_size":4,"intermediate_size":1,"num_hidden_layers":1,
		"num_attention_heads":2,"eos_token_id":[1,2],"rope_scaling":{"type":"default"},"pad_token_id":3,"_name":"x"}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		parsed, err := parseConfig(data)
		if err != nil {
			return
		}
		written, err := parsed.marshal()
		require.NoError(t, err)
		again, err := parseConfig(written)
		require.NoError(t, err)
		require.Equal(t, parsed.Config, again.Config)
	})
}

// FuzzTensors requires a file that matches a model to hold every byte of it.
func FuzzTensors(f *testing.F) {
	seedWith(f, "testdata/version1/model.safetensors")
	config, err := readConfig("testdata/version1")
	require.NoError(f, err)
	m, err := New(config.Config, ops.Device{}, 0)
	require.NoError(f, err)
	f.Fuzz(func(t *testing.T, data []byte) {
		file, err := parseTensors(data)
		if err != nil || file.match(m.weights("")) != nil {
			return
		}
		require.GreaterOrEqual(t, len(file.data), 2*m.store.TrainingSize())
		if err := m.upload(file, m.weights("")); err != nil {
			require.ErrorIs(t, err, ErrNotFinite)
		}
	})
}
