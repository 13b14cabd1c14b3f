package oracle

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/internal/kernel"
)

func normal(seed uint64, n int) kernel.Buffer {
	rng, x := rand.New(rand.NewPCG(seed, 0)), make([]float64, n)
	for i := range x {
		x[i] = rng.NormFloat64()
	}
	return kernel.Host(x)
}

func zeros(n int) kernel.Buffer { return kernel.NewHost(kernel.Float64, n) }

func host(x ...float64) kernel.Buffer { return kernel.Host(x) }

// checkGradient compares grad with central differences of Σ dy·y over input,
// where forward sets y.
func checkGradient(t *testing.T, grad, input, y, dy kernel.Buffer, forward func() error) {
	t.Helper()
	const step = 1e-5
	x, want := kernel.View[float64](input), make([]float64, input.Len)
	for i, at := range x {
		for _, sign := range []float64{1, -1} {
			x[i] = at + sign*step
			require.NoError(t, forward())
			want[i] += sign * dot(Values(y), Values(dy)) / (2 * step)
		}
		x[i] = at
	}
	assertClose(t, "gradient", want, Values(grad), 1e-8)
}

func rowsOf(cols int, x ...float64) kernel.Matrix { return kernel.Dense(host(x...), cols) }

func random(seed uint64, rows, cols int) kernel.Matrix {
	return kernel.Dense(normal(seed, rows*cols), cols)
}

func TestMatMul(t *testing.T) {
	c := rowsOf(2, 100, 200)
	require.NoError(t, New().MatMul(kernel.MatMulJob{
		A: rowsOf(3, 1, 2, 3), B: rowsOf(2, 1, 2, 3, 4, 5, 6), C: c, Addend: c, Bias: host(0.5, 1),
	}))
	assert.Equal(t, []float64{122.5, 229}, Elements(c))
	c = rowsOf(3, 0, 0, -1, 0, 0, -1)
	require.NoError(t, New().MatMul(kernel.MatMulJob{
		A: rowsOf(2, 1, 0, 2, 1, 3, 0), B: rowsOf(3, 1, 3, 5, 2, 4, 6), TransA: true, TransB: true, C: c.Columns(0, 2),
	}))
	assert.Equal(t, []float64{22, 28, -1, 3, 4, -1}, Elements(c))

	sum := host(1, 2)
	require.NoError(t, New().SumRows(sum, c.Columns(1, 3)))
	assert.Equal(t, []float64{33, 0}, Values(sum))
}

func TestGatherAndScatter(t *testing.T) {
	table, picked, rows := host(1, 2, 3, 4), normal(1, 6), []int32{1, -1, 1}
	require.NoError(t, New().GatherRows(picked, table, rows, 2))
	assert.Equal(t, []float64{3, 4, 0, 0, 3, 4}, Values(picked))
	require.NoError(t, New().ScatterRows(table, picked, rows, 2))
	assert.Equal(t, []float64{1, 2, 9, 12}, Values(table))
}

func TestNorm(t *testing.T) {
	o, y := New(), random(0, 1, 4)
	require.NoError(t, o.Norm(kernel.NormJob{Y: y, X: rowsOf(4, 1, 3, 0, 8), Weight: host(6, -1), Eps: 4}))
	assertClose(t, "RMSNorm of two heads", []float64{2, -1, 0, -8.0 / 6}, Elements(y), 1e-15)
	require.NoError(t, o.Norm(kernel.NormJob{
		Y: y, X: rowsOf(4, 1, 7, 5, 5), Weight: host(4, 8), Bias: host(1, 2), Center: true, Eps: 7,
	}))
	assertClose(t, "LayerNorm of two heads", []float64{-2, 8, 1, 2}, Elements(y), 1e-15)

	for _, center := range []bool{false, true} {
		job := kernel.NormGradJob{
			DX: random(0, 3, 10), DWeight: zeros(5), DY: random(1, 3, 10), X: random(2, 3, 10), Weight: normal(3, 5),
			Center: center, Eps: 0.1,
		}
		require.NoError(t, o.NormGrad(job))
		y = random(0, 3, 10)
		forward := func() error {
			return o.Norm(kernel.NormJob{Y: y, X: job.X, Weight: job.Weight, Center: center, Eps: job.Eps})
		}
		checkGradient(t, job.DX.Buffer, job.X.Buffer, y.Buffer, job.DY.Buffer, forward)
		checkGradient(t, job.DWeight, job.Weight, y.Buffer, job.DY.Buffer, forward)
	}
}

func TestMap(t *testing.T) {
	// The activations are PyTorch's, at 1 and −2.
	for f, want := range map[kernel.Func][]float64{
		kernel.Scale: {3, -6}, kernel.Add: {5, 3}, kernel.Multiply: {4, -10}, kernel.ReLU: {1, 0},
		kernel.GELU:     {0.841344746068543, -0.04550026389635842},
		kernel.GELUTanh: {0.8411919906082768, -0.04540230591222494},
		kernel.SiLU:     {0.7310585786300049, -0.2384058440442351},
		kernel.SwiGLU:   {2.9242343145200196, -1.1920292202211755},
	} {
		o, y := New(), random(0, 1, 2)
		require.NoError(t, o.Map(kernel.MapJob{Func: f, Factor: 3, Y: y, X: rowsOf(2, 1, -2), Z: rowsOf(2, 4, 5)}))
		assertClose(t, "y", want, Elements(y), 1e-14)
		if f < kernel.GELU {
			continue
		}
		job := kernel.MapGradJob{
			Func: f, DX: random(0, 3, 4), DZ: random(0, 3, 4), DY: random(1, 3, 4), X: random(2, 3, 4), Z: random(3, 3, 4),
		}
		require.NoError(t, o.MapGrad(job))
		y = random(0, 3, 4)
		forward := func() error { return o.Map(kernel.MapJob{Func: f, Y: y, X: job.X, Z: job.Z}) }
		checkGradient(t, job.DX.Buffer, job.X.Buffer, y.Buffer, job.DY.Buffer, forward)
		checkGradient(t, job.DZ.Buffer, job.Z.Buffer, y.Buffer, job.DY.Buffer, forward)
	}
}

func TestAttentionByHand(t *testing.T) {
	// The second query lies along element 1, which pairs with element 3 and
	// turns by 0.1 in one position. The first key lies along element 3.
	job := kernel.AttentionJob{
		AttentionInput: kernel.AttentionInput{
			Heads: 1, KVHeads: 1, HeadDim: 4, Angles: kernel.Host(kernel.Angles([]float64{1, 0.1}, 2)),
			Q: rowsOf(4, 9, 9, 9, 9, 0, 4, 0, 0), K: rowsOf(4, 0, 0, 0, 3, 0, 0, 0, 0), V: rowsOf(4, 1, 0, 0, 0, 0, 1, 0, 0),
		},
		Segments: []kernel.Segment{{Len: 1}, {First: 1, Len: 1, PrefixLen: 1}}, Out: random(0, 2, 4),
	}
	require.NoError(t, New().Attention(job))
	p := sigmoid(4 * float64(float32(math.Sin(0.1))) * 3 / 2)
	assertClose(t, "out", []float64{1, 0, 0, 0, p, 1 - p, 0, 0}, Elements(job.Out), 1e-15)
}

func TestAttentionGrad(t *testing.T) {
	const rows = 8
	o := New()
	job := kernel.AttentionGradJob{
		DQ: random(0, rows, 16), DK: random(0, rows, 8), DV: random(0, rows, 8), DOut: random(4, rows, 16),
	}
	job.AttentionInput = kernel.AttentionInput{
		Heads: 4, KVHeads: 2, HeadDim: 4, Angles: kernel.Host(kernel.Angles([]float64{1, 0.3}, 5)),
		Q: random(1, rows, 16), K: random(2, rows, 8), V: random(3, rows, 8),
	}
	job.Out = random(0, rows, 16)
	job.Segments = []kernel.Segment{
		{Len: 1}, {First: 1, Len: 3}, {First: 4, Len: 2, Prefix: 1, PrefixLen: 3},
		{First: 6, Len: 2, Prefix: 1, PrefixLen: 3},
	}
	require.NoError(t, o.AttentionGrad(job))
	for _, pair := range [][2]kernel.Matrix{{job.DQ, job.Q}, {job.DK, job.K}, {job.DV, job.V}} {
		checkGradient(t, pair[0].Buffer, pair[1].Buffer, job.Out.Buffer, job.DOut.Buffer, func() error {
			return o.Attention(job.AttentionJob)
		})
	}
}

func TestAdamWFirstStep(t *testing.T) {
	// The first step moves each parameter by Rate against its gradient's sign.
	job := kernel.AdamWJob{
		Param: host(1, 2), M: zeros(2), V: zeros(2), Grad: host(4, -6), Operand: kernel.NewHost(kernel.BFloat16, 2),
		Rate: 0.25, Beta1: 0.9, Beta2: 0.99, Decay: 2, GradScale: 0.5, Step: 1,
	}
	require.NoError(t, New().AdamW(job))
	assertClose(t, "m", []float64{0.2, -0.3}, Values(job.M), 1e-15)
	assertClose(t, "v", []float64{0.04, 0.09}, Values(job.V), 1e-15)
	assertClose(t, "param", []float64{0.25, 1.25}, Values(job.Param), 1e-15)
	assert.Equal(t, []float64{0.25, 1.25}, Values(job.Operand))
}
