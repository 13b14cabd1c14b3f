//go:build gpu

package cuda_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"

	"github.com/logitless/logitless/internal/test/testenv"
	"github.com/logitless/logitless/ops"
	"github.com/logitless/logitless/ops/cuda"
)

func open(t *testing.T, cfg cuda.Config) testenv.Env {
	d, err := cuda.Open(cfg)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, d.Close()) })
	return testenv.Env{Device: d, Dtype: gorgonia.Float32}
}

// uniform adds the log-probabilities of n rows under a uniform head with 512 tokens.
func uniform(g *testenv.Graph, n int) *ops.Node {
	head := ops.Head{Weight: g.Resident("w", make([]float64, 512*64), 512, 64)}
	return g.Must(ops.LinearLogProb(head, g.Resident("x", make([]float64, n*64), n, 64),
		g.Ints("t", make([]int, n)), g.Options()...))
}

func TestPortableIsVisible(t *testing.T) {
	g := open(t, cuda.Config{Portable: true}).Graph(t)
	logProb := uniform(g, 1)
	g.Run()
	g.Near([]float64{-6.238324625}, logProb)
	require.Equal(t, "portable", g.Device.Stats().Kernel)
}

func TestUseAfterClose(t *testing.T) {
	g := open(t, cuda.Config{}).Graph(t)
	uniform(g, 4)
	g.Run()
	require.NoError(t, g.Device.Close())
	require.ErrorIs(t, g.Try(), ops.ErrClosed)
	_, err := ops.Values[float32](g.ByName("w")[0])
	require.ErrorIs(t, err, ops.ErrClosed)
	_, err = g.Device.Upload(g.Dense([]float64{1}))
	require.ErrorIs(t, err, ops.ErrClosed)
}

func TestOutOfMemoryLeavesTheDeviceUsable(t *testing.T) {
	env := open(t, cuda.Config{})
	g := env.Graph(t)
	const rows, width = 1 << 18, 1 << 18 // a result of 256 GiB
	g.Must(ops.SelectRows(g.Resident("x", make([]float64, width), 1, width),
		g.Ints("i", make([]int, rows)), g.Options()...))
	err := g.Try()
	require.ErrorIs(t, err, ops.ErrOutOfMemory)
	require.Regexp(t, `\d+ (bytes|MiB|GiB)`, err.Error())

	g = env.Graph(t)
	logProb := uniform(g, 1)
	g.Run()
	g.Near([]float64{-6.238324625}, logProb)
}

func TestFloat64IsRefused(t *testing.T) {
	d := open(t, cuda.Config{}).Device
	g := testenv.Env{Dtype: gorgonia.Float64}.Graph(t)
	_, err := ops.LogProbFromLogits(g.Floats("z", []float64{1, 2}, 1, 2), g.Ints("t", []int{0}), ops.WithDevice(d))
	require.ErrorContains(t, err, "float64")
	_, err = cuda.Open(cuda.Config{Ordinal: 99})
	require.ErrorContains(t, err, "99")
}
