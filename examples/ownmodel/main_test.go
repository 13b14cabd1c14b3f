package main

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/internal/test/testenv"
	"github.com/logitless/logitless/nn"
)

func TestModelLearnsItsTextAndSurvivesSaving(t *testing.T) {
	env := testenv.Best(t)
	architecture, dir := decoder{builtIn: env.Backend().Remote()}, t.TempDir()
	model := must(nn.Build(architecture, env.Device, 1))
	losses := train(model)
	require.Less(t, losses[steps-1], losses[0]/2)

	written := write(model)
	require.Len(t, written, context)
	require.Contains(t, text, written)
	require.NoError(t, model.Save(dir, nn.SaveConfig{}))
	require.Equal(t, written, write(must(nn.LoadAs(architecture, dir, env.Device))))
}
