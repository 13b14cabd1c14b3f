package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// A model that asks but ignores the reply gets 0.625, so more shows that it uses the tool.
func TestTheModelLearnsToUseTheTool(t *testing.T) {
	if testing.Short() {
		t.Skip("it trains for some seconds")
	}
	var out strings.Builder
	require.NoError(t, train(t.Context(), &out))
	lines := strings.Split(strings.TrimSpace(out.String()), "\n")
	var before, after float64
	_, err := fmt.Sscanf(lines[len(lines)-1], "held-out greedy reward: %f -> %f", &before, &after)
	require.NoError(t, err)
	require.Less(t, before, 0.3)
	require.Greater(t, after, 0.9)
}
