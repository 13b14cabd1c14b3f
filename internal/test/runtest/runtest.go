// Package runtest reads what a run of training leaves, for the tests of the trainers.
package runtest

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/nn"
)

// Weights returns the elements of all of a model's tensors, one after another.
func Weights(t testing.TB, model *nn.Model) (weights []float64) {
	for _, name := range model.Names() {
		weight, err := model.Weight(name)
		require.NoError(t, err)
		for _, x := range weight.Float32s() {
			weights = append(weights, float64(x))
		}
	}
	return weights
}

// Read returns the text of a file, given the parts of its path.
func Read(t testing.TB, path ...string) string {
	data, err := os.ReadFile(filepath.Join(path...))
	require.NoError(t, err)
	return string(data)
}

// Write is the reverse of Read.
func Write(t testing.TB, text string, path ...string) {
	require.NoError(t, os.WriteFile(filepath.Join(path...), []byte(text), 0o666))
}
