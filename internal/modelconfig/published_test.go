package modelconfig

import (
	"bytes"
	"encoding/json"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/internal/checkpoint"
	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/internal/program"
	"github.com/logitless/logitless/layer"
)

func TestPublishedConfigsHaveTheParametersThatTransformersCounts(t *testing.T) {
	data, err := os.ReadFile("../../testdata/models/published.jsonl")
	require.NoError(t, err)
	require.NotEmpty(t, data)
	for line := range bytes.Lines(data) {
		var published struct {
			Name       string
			Config     checkpoint.Object
			Parameters int
		}
		require.NoError(t, json.Unmarshal(line, &published))
		t.Run(published.Name, func(t *testing.T) {
			c, err := Parse(published.Config)
			require.NoError(t, err)
			tracer := program.NewTracer(kernel.Float32, false)
			c.Architecture.Build((*layer.Builder)(tracer.Scope()))
			require.NoError(t, tracer.Err)
			count := 0
			for _, tensor := range tracer.Program.Tensors {
				count += tensor.Size()
			}
			require.Equal(t, published.Parameters, count)

			saved, err := checkpoint.ParseObject(c.Bytes())
			require.NoError(t, err)
			again, err := Parse(saved)
			require.NoError(t, err)
			require.Equal(t, c.Architecture, again.Architecture)
		})
	}
}
