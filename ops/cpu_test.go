package ops_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/tensor"

	"github.com/logitless/logitless/ops"
)

func TestCPUPrecision(t *testing.T) {
	for precision, want := range map[ops.Precision][]float32{
		ops.DefaultPrecision: {1.001, 3}, ops.Float32: {1.001, 3}, ops.BFloat16: {1, 3},
	} {
		device, err := ops.CPU(precision)
		require.NoError(t, err)
		again, err := ops.CPU(precision)
		require.NoError(t, err)
		assert.True(t, device == again, "tensors of one serve ops of the other")
		assert.Equal(t, precision != ops.BFloat16, device == ops.Device{})

		stored, err := device.Upload(tensor.New(tensor.WithShape(1, 2), tensor.WithBacking([]float32{1.001, 3})))
		require.NoError(t, err)
		assert.Equal(t, want, stored.Data())
	}
	_, err := ops.CPU(7)
	assert.ErrorContains(t, err, "precision is 7")
}
