//go:build !windows

package reward

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOpen(t *testing.T) {
	for _, c := range []struct {
		config      Config
		weights     map[string]float64
		needsAnswer bool
	}{
		{Config{List: "number"}, map[string]float64{"number": 1}, true},
		{Config{Commands: []string{"cat", "cat"}}, map[string]float64{"command": 1, "command2": 1}, false},
		{Config{Environment: "cat"}, map[string]float64{"environment": 1}, false},
		{
			Config{List: "environment=2,number,command=0.5", Commands: []string{"cat"}, Environment: "cat"},
			map[string]float64{"number": 1, "command": 0.5, "environment": 2}, true,
		},
	} {
		s, err := Open(c.config)
		require.NoError(t, err)
		weights := map[string]float64{}
		for _, r := range s.Rewards {
			weights[r.Name] = r.Weight
		}
		assert.Equal(t, c.weights, weights)
		assert.Equal(t, c.config.Environment != "", s.Episodes != nil)
		require.Equal(t, c.needsAnswer, s.CheckAnswer != nil)
		if c.needsAnswer {
			assert.ErrorContains(t, s.CheckAnswer("half"), "not a number")
		}
		assert.NoError(t, s.Close())
	}

	_, err := Open(Config{Commands: []string{"cat", "no-such-verifier"}})
	assert.ErrorContains(t, err, `the program "command2"`)
}
