package reference

import (
	"encoding/json"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestLoad(t *testing.T) {
	for name, cases := range map[string]int{"logprob": 9, "candidates": 4, "top": 4, "policy": 15} {
		file, err := Load(name)
		require.NoError(t, err)
		assert.Len(t, file.Cases, cases, name)
		assert.Equal(t, []int{5, 7, 12}, file.Inputs["hidden"].Shape, name)
	}
	_, err := Load("absent")
	assert.ErrorContains(t, err, "absent.json")
}

func TestTensor(t *testing.T) {
	var got Tensor
	require.NoError(t, json.Unmarshal([]byte(`{"shape":[2],"data":[null,3]}`), &got))
	assert.Equal(t, []float64{math.Inf(-1), 3}, got.Data)
	assert.ErrorContains(t, json.Unmarshal([]byte(`{"shape":[3],"data":[1]}`), &got), "shape [3] has 1 elements")
}
