package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheModelLearnsToCount(t *testing.T) {
	var out strings.Builder
	train(&out)
	lines := strings.Split(strings.TrimSpace(out.String()), "\n")
	var before, after float64
	_, err := fmt.Sscanf(lines[len(lines)-1], "accuracy: %f -> %f", &before, &after)
	require.NoError(t, err)
	require.Less(t, before, 0.35)
	require.Greater(t, after, 0.85)
}
