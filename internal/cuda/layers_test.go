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

	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/internal/test/conformance"
	"github.com/logitless/logitless/internal/test/oracle"
)

// layerRig makes seeded operands on a back end, so that two rigs get the same ones.
type layerRig struct {
	kernel.Backend
	tb          testing.TB
	operandType kernel.DType
	skew        int // elements by which every buffer misses the start of its allocation
	rng         *rand.Rand
}

func newLayerRig(tb testing.TB, b kernel.Backend, operandType kernel.DType, skew int) *layerRig {
	return &layerRig{b, tb, operandType, skew, rand.New(rand.NewPCG(1, 2))}
}

func onEveryPath(t *testing.T, test func(t *testing.T, b *Backend)) {
	for name, cfg := range map[string]Config{
		"float32": float32Config, "portable": portableConfig, "fastest": fastestConfig,
	} {
		t.Run(name, func(t *testing.T) { test(t, open(t, cfg)) })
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

func (r *layerRig) matrix(t kernel.DType, rows, cols int) kernel.Matrix {
	return kernel.Dense(r.random(t, rows*cols), cols)
}

// attentionShape is the number of heads, that of key-value heads, and their size.
type attentionShape struct{ heads, kvHeads, dim int }

func (s attentionShape) width() int { return (s.heads + 2*s.kvHeads) * s.dim }

func (s attentionShape) split(qkv kernel.Matrix) (q, k, v kernel.Matrix) {
	keys, values := s.heads*s.dim, (s.heads+s.kvHeads)*s.dim
	return qkv.Columns(0, keys), qkv.Columns(keys, values), qkv.Columns(values, qkv.Cols)
}

func (s attentionShape) input(qkv kernel.Matrix, angles kernel.Buffer) kernel.AttentionInput {
	in := kernel.AttentionInput{Heads: s.heads, KVHeads: s.kvHeads, HeadDim: s.dim, Angles: angles}
	in.Q, in.K, in.V = s.split(qkv)
	return in
}

// groups returns the segments of prompts that each have the same completions.
func groups(prompts int, prompt int32, completions ...int32) (segments []kernel.Segment) {
	var row int32
	for range prompts {
		prefix := row
		segments, row = append(segments, kernel.Segment{First: row, Len: prompt}), row+prompt
		for _, n := range completions {
			segments, row = append(segments, kernel.Segment{First: row, Len: n, Prefix: prefix, PrefixLen: prompt}), row+n
		}
	}
	return segments
}

func (r *layerRig) angles(dim, positions int) kernel.Buffer {
	frequencies := make([]float64, dim/2)
	for i := range frequencies {
		frequencies[i] = math.Pow(1e4, -2*float64(i)/float64(dim))
	}
	table := kernel.Host(kernel.Angles(frequencies, positions))
	buf := r.poisoned(kernel.Float32, table.Len)
	r.must(r.Copy(buf, table))
	return buf
}

// attentionJob also returns the matrices that hold Q, K and V, and their gradients.
func (r *layerRig) attentionJob(s attentionShape, segments []kernel.Segment) (job kernel.AttentionGradJob, qkv,
	dQKV kernel.Matrix) {
	rows, positions := 0, 0
	for _, segment := range segments {
		rows, positions = rows+int(segment.Len), max(positions, int(segment.PrefixLen+segment.Len))
	}
	qkv = r.matrix(r.operandType, rows, s.width())
	dQKV = kernel.Dense(r.poisoned(r.operandType, rows*s.width()), s.width())
	job.AttentionInput, job.Segments = s.input(qkv, r.angles(s.dim, positions)), segments
	job.Out, job.DOut = r.matrix(r.operandType, rows, s.heads*s.dim), r.matrix(r.operandType, rows, s.heads*s.dim)
	job.Saved = r.poisoned(kernel.Float32, rows*s.heads)
	job.DQ, job.DK, job.DV = s.split(dQKV)
	return job, qkv, dQKV
}

// matchesOracle runs a layer on aligned and on misaligned buffers, twice each.
// Results must repeat exactly, and be within the design's bound for gradients,
// relative to their largest element.
func matchesOracle(t *testing.T, b *Backend, run func(r *layerRig) []kernel.Buffer) {
	results := func(backend kernel.Backend, skew int) (values [][]float32, types []kernel.DType) {
		r := newLayerRig(t, backend, b.operandType, skew)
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
	onEveryPath(t, func(t *testing.T, b *Backend) { conformance.Layers(t, b) })
}

func TestLayerInvariance(t *testing.T) {
	onEveryPath(t, func(t *testing.T, b *Backend) { conformance.Invariance(t, b) })
}

// The sizes here are just past those at which a reduction takes another stage or another round.
func TestLayerLongReductions(t *testing.T) {
	const f32 = kernel.Float32
	onEveryPath(t, func(t *testing.T, b *Backend) {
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
		t.Run("Norm", func(t *testing.T) {
			matchesOracle(t, b, func(r *layerRig) []kernel.Buffer {
				const n, width = 3, 2*normThreads*normHeld + 8
				job := kernel.NormJob{
					Y: r.matrix(r.operandType, n, width), X: r.matrix(f32, n, width),
					Weight: r.random(f32, width), Bias: r.random(f32, width), Center: true, Eps: 1e-5,
				}
				r.must(r.Norm(job))
				return []kernel.Buffer{job.Y.Buffer}
			})
		})
		t.Run("NormGrad and SumRows", func(t *testing.T) {
			matchesOracle(t, b, func(r *layerRig) []kernel.Buffer {
				const n, width = partialSums*normGradRuns + 5, 12
				job := kernel.NormGradJob{
					DX: r.matrix(f32, n, width), DWeight: r.random(f32, width), Eps: 1e-5,
					DY: r.matrix(f32, n, width), X: r.matrix(f32, n, width), Weight: r.random(f32, width),
				}
				sum := r.random(f32, width)
				r.must(errors.Join(r.NormGrad(job), r.SumRows(sum, job.DY)))
				return []kernel.Buffer{job.DX.Buffer, job.DWeight, sum}
			})
		})
		t.Run("SumSquares", func(t *testing.T) {
			matchesOracle(t, b, func(r *layerRig) []kernel.Buffer {
				sum, err := r.SumSquares(r.random(f32, partialSums*1024+1027))
				r.must(err)
				return []kernel.Buffer{r.filled(f32, 1, func() float64 { return sum })}
			})
		})
	})
}

func TestLayerRepeatsAllocateNothing(t *testing.T) {
	onEveryPath(t, func(t *testing.T, b *Backend) {
		const n, width, f32 = 256, 64, kernel.Float32
		r := newLayerRig(t, b, b.operandType, 0)
		job, _, _ := r.attentionJob(attentionShape{8, 1, width}, groups(1, n))
		x, dx, gain := r.matrix(f32, n, width), r.matrix(f32, n, width), r.random(f32, 2*width)
		step := func(repeated float64, segments []kernel.Segment) int {
			job.Segments = segments
			r.must(r.Attention(job.AttentionJob))
			r.must(r.AttentionGrad(job))
			r.must(r.NormGrad(kernel.NormGradJob{
				DX: dx, DWeight: gain.Slice(0, width), DY: x, X: x, Weight: gain.Slice(width, 2*width),
			}))
			r.must(r.ScatterRows(dx.Buffer, x.Buffer, r.ids(n, n, repeated), width))
			r.must(r.Sync())
			return r.Stats().Allocations
		}
		require.Equal(t, step(0, groups(8, n/8)), step(1, groups(1, n/4, n/4, n/4, n/4)))
	})
}

// A small problem gives the same bits alone as at the end of buffers of more than 2³¹ elements.
func TestLayerOffsetsPast32Bits(t *testing.T) {
	if testing.Short() {
		t.Skip("needs 10 GB of device memory")
	}
	const length, width, sequences = 64, 64, 1<<31/(64*3*64) + 2
	r := newLayerRig(t, open(t, fastestConfig), kernel.BFloat16, 0)
	endingWith := func(tail kernel.Buffer, cols int) kernel.Matrix {
		buf, err := r.Alloc(tail.Type, sequences*tail.Len)
		if errors.Is(err, kernel.ErrOutOfMemory) {
			t.Skip(err)
		}
		r.must(err)
		r.must(r.Zero(buf))
		r.must(r.Copy(buf.Slice(buf.Len-tail.Len, buf.Len), tail))
		return kernel.Dense(buf, cols)
	}
	requireEnding := func(tail kernel.Buffer, m kernel.Matrix) {
		t.Helper()
		require.Equal(t, r.read(tail), r.read(m.Slice(m.Len-tail.Len, m.Len)))
	}

	shape := attentionShape{1, 1, width}
	small, smallQKV, smallGrad := r.attentionJob(shape, groups(1, length))
	large, largeQKV, largeGrad := small, endingWith(smallQKV.Buffer, 3*width), endingWith(smallGrad.Buffer, 3*width)
	large.AttentionInput, large.Segments = shape.input(largeQKV, small.Angles), groups(sequences, length)
	large.Out, large.Saved = endingWith(small.Out.Buffer, width), endingWith(small.Saved, 1).Buffer
	large.DQ, large.DK, large.DV = shape.split(largeGrad)
	for _, job := range []kernel.AttentionGradJob{small, large} {
		job.DOut = job.Out
		r.must(errors.Join(r.Attention(job.AttentionJob), r.AttentionGrad(job)))
	}
	requireEnding(small.Out.Buffer, large.Out)
	requireEnding(smallGrad.Buffer, largeGrad)

	row := r.poisoned(r.operandType, width)
	r.must(r.GatherRows(row, largeQKV.Buffer, []int32{int32(largeQKV.Len/width - 1)}, width))
	requireEnding(row, largeQKV)

	weight := r.matrix(r.operandType, width, width)
	for _, job := range []kernel.AttentionGradJob{small, large} {
		r.must(r.Map(kernel.MapJob{Func: kernel.SwiGLU, Y: job.DQ, X: job.Q, Z: job.K}))
		r.must(r.MatMul(kernel.MatMulJob{C: job.DK, A: job.V, B: weight, TransB: true}))
	}
	requireEnding(smallGrad.Buffer, largeGrad)
}
