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

func TestMatMul(t *testing.T) {
	c := host(100, 200)
	require.NoError(t, New().MatMul(kernel.MatMulJob{M: 1, N: 2, K: 3, A: host(1, 2, 3), B: host(1, 2, 3, 4, 5, 6), C: c, Addend: c}))
	assert.Equal(t, []float64{122, 228}, Values(c))
	c = zeros(4)
	require.NoError(t, New().MatMul(kernel.MatMulJob{M: 2, N: 2, K: 3, A: host(1, 0, 2, 1, 3, 0), B: host(1, 3, 5, 2, 4, 6), TransA: true, TransB: true, C: c}))
	assert.Equal(t, []float64{22, 28, 3, 4}, Values(c))
}

func TestGatherAndScatter(t *testing.T) {
	table, picked, rows := host(1, 2, 3, 4), normal(1, 6), []int32{1, -1, 1}
	require.NoError(t, New().GatherRows(picked, table, rows, 2))
	assert.Equal(t, []float64{3, 4, 0, 0, 3, 4}, Values(picked))
	require.NoError(t, New().ScatterRows(table, picked, rows, 2))
	assert.Equal(t, []float64{1, 2, 9, 12}, Values(table))
}

func TestRMSNorm(t *testing.T) {
	o, y := New(), zeros(2)
	require.NoError(t, o.RMSNorm(y, host(1, 3), host(6, -1), 4))
	assertClose(t, "y", []float64{2, -1}, Values(y), 1e-15)

	job := kernel.RMSNormGradJob{DX: zeros(15), DWeight: zeros(5), DY: normal(1, 15), X: normal(2, 15), Weight: normal(3, 5), Eps: 0.1}
	require.NoError(t, o.RMSNormGrad(job))
	y = zeros(15)
	forward := func() error { return o.RMSNorm(y, job.X, job.Weight, job.Eps) }
	checkGradient(t, job.DX, job.X, y, job.DY, forward)
	checkGradient(t, job.DWeight, job.Weight, y, job.DY, forward)
}

func TestSwiGLU(t *testing.T) {
	o, y := New(), zeros(2)
	require.NoError(t, o.SwiGLU(y, host(math.Log(3), 0, 4, 5), 2))
	assertClose(t, "y", []float64{3 * math.Log(3), 0}, Values(y), 1e-15)

	in, grad, y, dy := normal(1, 24), zeros(24), zeros(12), normal(2, 12)
	require.NoError(t, o.SwiGLUGrad(grad, dy, in, 4))
	checkGradient(t, grad, in, y, dy, func() error { return o.SwiGLU(y, in, 4) })
}

func TestAttentionByHand(t *testing.T) {
	// The second query lies along element 1, which pairs with element 3 and
	// turns by 100^(−1/2) in one position. The first key lies along element 3.
	job := kernel.AttentionJob{
		AttentionShape: kernel.AttentionShape{Heads: 1, KVHeads: 1, HeadDim: 4, Theta: 100}, B: 1, T: 2,
		QKV: host(
			9, 9, 9, 9, 0, 0, 0, 3, 1, 0, 0, 0,
			0, 4, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0),
		Out: zeros(8),
	}
	require.NoError(t, New().Attention(job))
	p := sigmoid(4 * math.Sin(0.1) * 3 / 2)
	assertClose(t, "out", []float64{1, 0, 0, 0, p, 1 - p, 0, 0}, Values(job.Out), 1e-15)
}

func groupedAttention(b, t int) kernel.AttentionJob {
	s := kernel.AttentionShape{Heads: 4, KVHeads: 2, HeadDim: 4, Theta: 50}
	return kernel.AttentionJob{AttentionShape: s, B: b, T: t, QKV: normal(1, b*t*s.QKVWidth()), Out: zeros(b * t * s.OutWidth())}
}

func TestAttentionGrad(t *testing.T) {
	o, job := New(), groupedAttention(2, 4)
	grad, dOut := zeros(job.QKV.Len), normal(2, job.Out.Len)
	require.NoError(t, o.AttentionGrad(job, grad, dOut))
	checkGradient(t, grad, job.QKV, job.Out, dOut, func() error { return o.Attention(job) })
}

func TestCachedAttentionEqualsAttention(t *testing.T) {
	o, job := New(), groupedAttention(1, 4)
	require.NoError(t, o.Attention(job))
	out := zeros(job.Out.Len)
	require.NoError(t, o.CachedAttention(kernel.CachedAttentionJob{
		AttentionShape: job.AttentionShape, QKV: job.QKV, Out: out, Cache: normal(3, 9*job.CacheWidth()),
		Rows: []kernel.CacheRow{
			{Start: 6, Slot: 6}, {Start: 6, Slot: 7},
			{Prefix: 6, PrefixLen: 2, Start: 1, Slot: 1}, {Prefix: 6, PrefixLen: 2, Start: 1, Slot: 2},
		},
	}))
	assert.Equal(t, Values(job.Out), Values(out))
}

func TestAdamWFirstStep(t *testing.T) {
	// The first step moves each parameter by Rate against its gradient's sign.
	job := kernel.AdamWJob{
		Param: host(1, 2), M: zeros(2), V: zeros(2), Grad: host(4, -6), Narrow: kernel.NewHost(kernel.BFloat16, 2),
		Rate: 0.25, Beta1: 0.9, Beta2: 0.99, Decay: 2, GradScale: 0.5, Step: 1,
	}
	require.NoError(t, New().AdamW(job))
	assertClose(t, "m", []float64{0.2, -0.3}, Values(job.M), 1e-15)
	assertClose(t, "v", []float64{0.04, 0.09}, Values(job.V), 1e-15)
	assertClose(t, "param", []float64{0.25, 1.25}, Values(job.Param), 1e-15)
	assert.Equal(t, []float64{0.25, 1.25}, Values(job.Narrow))
}
