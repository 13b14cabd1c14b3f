package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheRewardRises(t *testing.T) {
	if testing.Short() {
		t.Skip("it trains for some seconds")
	}
	var out strings.Builder
	require.NoError(t, train(t.Context(), &out))
	lines := strings.Split(strings.TrimSpace(out.String()), "\n")
	var before, after float64
	_, err := fmt.Sscanf(lines[len(lines)-1], "reward: %f -> %f", &before, &after)
	require.NoError(t, err)
	require.GreaterOrEqual(t, after, before+0.3)
}
