//go:build gpu

package cuda

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/internal/conformance"
	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/internal/oracle"
)

// layerRig makes seeded operands on a back end, so that two rigs get the same ones.
type layerRig struct {
	kernel.Backend
	tb     testing.TB
	narrow kernel.DType
	skew   int // elements by which every buffer misses the start of its allocation
	rng    *rand.Rand
}

func newLayerRig(tb testing.TB, b kernel.Backend, narrow kernel.DType, skew int) *layerRig {
	return &layerRig{b, tb, narrow, skew, rand.New(rand.NewPCG(1, 2))}
}

func openForLayers(tb testing.TB, narrow kernel.DType) *Backend {
	b, err := Open(Config{Narrow: narrow})
	require.NoError(tb, err)
	tb.Cleanup(func() { require.NoError(tb, b.Close()) })
	return b
}

func inBothPrecisions(t *testing.T, test func(t *testing.T, b *Backend)) {
	for _, narrow := range []kernel.DType{kernel.Float32, kernel.BFloat16} {
		t.Run(narrow.String(), func(t *testing.T) { test(t, openForLayers(t, narrow)) })
	}
}

func (r *layerRig) must(err error) {
	r.tb.Helper()
	require.NoError(r.tb, err)
}

func (r *layerRig) filled(t kernel.DType, n int, next func() float64) kernel.Buffer {
	const period = 1_000_003 // drawing a benchmark's operands in full would take longer than running it
	values := make([]float32, n)
	for i := range min(n, period) {
		values[i] = float32(next())
	}
	for i := period; i < n; i += period {
		copy(values[i:], values[:period])
	}
	buf, err := r.Alloc(t, r.skew+n)
	r.must(err)
	buf = buf.Slice(r.skew, buf.Len)
	r.must(r.Copy(buf, kernel.Host(values)))
	return buf
}

func (r *layerRig) random(t kernel.DType, n int) kernel.Buffer {
	return r.filled(t, n, r.rng.NormFloat64)
}

func (r *layerRig) poisoned(t kernel.DType, n int) kernel.Buffer { return r.filled(t, n, math.NaN) }

func (r *layerRig) read(buf kernel.Buffer) []float32 {
	values := make([]float32, buf.Len)
	r.must(r.Copy(kernel.Host(values), buf))
	return values
}

// ids returns rows below limit, of which about the given share are the same one.
func (r *layerRig) ids(n, limit int, repeated float64) []int32 {
	ids := make([]int32, n)
	for i := range ids {
		if r.rng.Float64() >= repeated {
			ids[i] = int32(r.rng.IntN(limit+1) - 1)
		}
	}
	return ids
}

func (r *layerRig) attentionJob(s kernel.AttentionShape, b, t int) kernel.AttentionJob {
	return kernel.AttentionJob{
		AttentionShape: s, B: b, T: t,
		QKV:   r.random(r.narrow, b*t*s.QKVWidth()),
		Out:   r.poisoned(r.narrow, b*t*s.OutWidth()),
		Saved: r.poisoned(kernel.Float32, b*t*s.Heads),
	}
}

// matchesOracle runs a layer on aligned and on misaligned buffers, twice each.
// Results must repeat exactly, and be within the design's bound for gradients,
// relative to their largest element.
func matchesOracle(t *testing.T, b *Backend, run func(r *layerRig) []kernel.Buffer) {
	results := func(backend kernel.Backend, skew int) (values [][]float32, types []kernel.DType) {
		r := newLayerRig(t, backend, b.narrow, skew)
		for _, buf := range run(r) {
			values, types = append(values, r.read(buf)), append(types, buf.Type)
		}
		return values, types
	}
	wants, types := results(oracle.New(), 0)
	for skew := range 2 {
		gots, _ := results(b, skew)
		for i, want := range wants {
			bound := map[kernel.DType]float64{kernel.Float32: 1e-5, kernel.BFloat16: 1e-2}[types[i]]
			bound *= float64(max(slices.Max(want), -slices.Min(want)))
			for j, got := range gots[i] {
				if !(math.Abs(float64(got-want[j])) <= bound) {
					t.Fatalf("skew %d, result %d, element %d: got %g, want %g ± %g", skew, i, j, got, want[j], bound)
				}
			}
		}
		again, _ := results(b, skew)
		require.True(t, slices.EqualFunc(gots, again, slices.Equal), "skew %d: a second run differs", skew)
	}
}

func TestLayerConformance(t *testing.T) {
	inBothPrecisions(t, func(t *testing.T, b *Backend) { conformance.Layers(t, b) })
}

// Each tiled head size is a module of its own, and each length ends somewhere else in a tile.
func TestLayerAttentionPaths(t *testing.T) {
	cases := [][2]int{{64, 200}, {16, 129}, {128, 81}, {10, 70}}
	if !testing.Short() {
		cases = append(cases, [][2]int{{32, 64}, {48, 65}, {80, 130}, {96, 17}, {112, 127}, {64, 1}, {8, 300}, {256, 33}}...)
	}
	inBothPrecisions(t, func(t *testing.T, b *Backend) {
		for _, c := range cases {
			t.Run(fmt.Sprintf("HeadDim=%d,T=%d", c[0], c[1]), func(t *testing.T) {
				matchesOracle(t, b, func(r *layerRig) []kernel.Buffer {
					job := r.attentionJob(kernel.AttentionShape{Heads: 4, KVHeads: 2, HeadDim: c[0], Theta: 1e4}, 2, c[1])
					dQKV := r.poisoned(r.narrow, job.QKV.Len)
					r.must(r.Attention(job))
					r.must(r.AttentionGrad(job, dQKV, r.random(r.narrow, job.Out.Len)))
					return []kernel.Buffer{job.Out, dQKV}
				})
			})
		}
	})
}

func TestLayerAngleTableGrows(t *testing.T) {
	shape := kernel.AttentionShape{Heads: 2, KVHeads: 1, HeadDim: 128, Theta: 5e5}
	inBothPrecisions(t, func(t *testing.T, b *Backend) {
		for _, length := range []int32{3, 2100} { // the second table takes more than one staging chunk
			matchesOracle(t, b, func(r *layerRig) []kernel.Buffer {
				job := kernel.CachedAttentionJob{
					AttentionShape: shape,
					Rows:           []kernel.CacheRow{{Prefix: 2, PrefixLen: length, Start: 0, Slot: 1}},
					QKV:            r.random(r.narrow, shape.QKVWidth()),
					Out:            r.poisoned(r.narrow, shape.OutWidth()),
					Cache:          r.random(r.narrow, int(length+2)*shape.CacheWidth()),
				}
				r.must(r.CachedAttention(job))
				return []kernel.Buffer{job.Out, job.Cache}
			})
		}
	})
}

// The sizes here are just past those at which a reduction takes another stage or another round.
func TestLayerLongReductions(t *testing.T) {
	const f32 = kernel.Float32
	inBothPrecisions(t, func(t *testing.T, b *Backend) {
		for _, limit := range []int{90, 70000} {
			t.Run(fmt.Sprintf("ScatterRows/V=%d", limit), func(t *testing.T) {
				matchesOracle(t, b, func(r *layerRig) []kernel.Buffer {
					const n, width = 6000, 6
					dst := r.random(f32, limit*width)
					r.must(r.ScatterRows(dst, r.random(f32, n*width), r.ids(n, limit, 0.5), width))
					return []kernel.Buffer{dst}
				})
			})
		}
		for _, shape := range [][2]int{{partialSums*normRows + 5, 12}, {7, 4*normThreads + 6}} {
			t.Run(fmt.Sprintf("RMSNormGrad/N=%d,H=%d", shape[0], shape[1]), func(t *testing.T) {
				matchesOracle(t, b, func(r *layerRig) []kernel.Buffer {
					size, width := shape[0]*shape[1], shape[1]
					job := kernel.RMSNormGradJob{
						DX: r.poisoned(f32, size), DWeight: r.poisoned(f32, width), Eps: 1e-5,
						DY: r.random(f32, size), X: r.random(f32, size), Weight: r.random(f32, width), Addend: r.random(f32, size),
					}
					r.must(r.RMSNormGrad(job))
					return []kernel.Buffer{job.DX, job.DWeight}
				})
			})
		}
		t.Run("SumSquares", func(t *testing.T) {
			matchesOracle(t, b, func(r *layerRig) []kernel.Buffer {
				sum, err := r.SumSquares(r.random(f32, partialSums*1024+1027))
				r.must(err)
				return []kernel.Buffer{r.filled(f32, 1, func() float64 { return sum })}
			})
		})
	})
}

// An addend apart from C takes one path when every buffer is aligned, and another otherwise.
func TestLayerResidualProduct(t *testing.T) {
	inBothPrecisions(t, func(t *testing.T, b *Backend) {
		for _, size := range [][3]int{{136, 72, 200}, {33, 7, 13}, {1, 64, 1024}} {
			for layout := range 4 {
				job := kernel.MatMulJob{M: size[0], N: size[1], K: size[2], TransA: layout&1 != 0, TransB: layout&2 != 0}
				matchesOracle(t, b, func(r *layerRig) []kernel.Buffer {
					job.A, job.B = r.random(r.narrow, job.M*job.K), r.random(r.narrow, job.K*job.N)
					job.C, job.Addend = r.poisoned(kernel.Float32, job.M*job.N), r.random(kernel.Float32, job.M*job.N)
					r.must(r.MatMul(job))
					return []kernel.Buffer{job.C, job.Addend}
				})
			}
		}
	})
}

func TestLayerRepeatsAllocateNothing(t *testing.T) {
	inBothPrecisions(t, func(t *testing.T, b *Backend) {
		const n, width, f32 = 256, 64, kernel.Float32
		r := newLayerRig(t, b, b.narrow, 0)
		job := r.attentionJob(kernel.AttentionShape{Heads: 1, KVHeads: 1, HeadDim: width, Theta: 1e4}, 2, n/2)
		dQKV, x, dx, gain := r.random(r.narrow, job.QKV.Len), r.random(f32, n*width), r.random(f32, n*width), r.random(f32, 2*width)
		step := func(repeated float64) int {
			r.must(r.Attention(job))
			r.must(r.AttentionGrad(job, dQKV, job.Out))
			r.must(r.RMSNormGrad(kernel.RMSNormGradJob{DX: dx, DWeight: gain.Slice(0, width), DY: x, X: x, Weight: gain.Slice(width, 2*width)}))
			r.must(r.ScatterRows(dx, x, r.ids(n, n, repeated), width))
			r.must(r.Sync())
			return r.Stats().Allocations
		}
		require.Equal(t, step(0), step(1))
	})
}

// A small problem gives the same bits alone as at the end of buffers of more than 2³¹ elements.
func TestLayerOffsetsPast32Bits(t *testing.T) {
	if testing.Short() {
		t.Skip("needs 10 GB of device memory")
	}
	const length, width, sequences = 64, 64, 1<<31/(64*3*64) + 2
	r := newLayerRig(t, openForLayers(t, kernel.BFloat16), kernel.BFloat16, 0)
	endingWith := func(tail kernel.Buffer) kernel.Buffer {
		buf, err := r.Alloc(tail.Type, sequences*tail.Len)
		if errors.Is(err, kernel.ErrOutOfMemory) {
			t.Skip(err)
		}
		r.must(err)
		r.must(r.Zero(buf))
		r.must(r.Copy(buf.Slice(buf.Len-tail.Len, buf.Len), tail))
		return buf
	}
	requireEnding := func(tail, buf kernel.Buffer) {
		t.Helper()
		require.Equal(t, r.read(tail), r.read(buf.Slice(buf.Len-tail.Len, buf.Len)))
	}

	small := r.attentionJob(kernel.AttentionShape{Heads: 1, KVHeads: 1, HeadDim: width, Theta: 1e4}, 1, length)
	smallGrad := r.poisoned(r.narrow, small.QKV.Len)
	large, largeGrad := small, endingWith(smallGrad)
	large.B, large.QKV, large.Out, large.Saved = sequences, endingWith(small.QKV), endingWith(small.Out), endingWith(small.Saved)
	r.must(errors.Join(r.Attention(small), r.AttentionGrad(small, smallGrad, small.Out)))
	r.must(errors.Join(r.Attention(large), r.AttentionGrad(large, largeGrad, large.Out)))
	requireEnding(small.Out, large.Out)
	requireEnding(smallGrad, largeGrad)

	row := r.poisoned(r.narrow, width)
	r.must(r.GatherRows(row, large.QKV, []int32{int32(large.QKV.Len/width - 1)}, width))
	requireEnding(row, large.QKV)

	smallHalf, largeHalf := smallGrad.Slice(0, smallGrad.Len/2), largeGrad.Slice(0, largeGrad.Len/2)
	r.must(errors.Join(r.SwiGLU(smallHalf, small.QKV, width), r.SwiGLU(largeHalf, large.QKV, width)))
	requireEnding(smallHalf, largeHalf)
}
