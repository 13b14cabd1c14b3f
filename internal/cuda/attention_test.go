//go:build gpu

package cuda

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/internal/kernel"
)

// onTensorCores runs a test on both paths, for heads of these sizes.
func onTensorCores(t *testing.T, dims []int, test func(t *testing.T, b *Backend, dim int)) {
	for name, cfg := range map[string]Config{"portable": portableConfig, "fastest": fastestConfig} {
		t.Run(name, func(t *testing.T) {
			b := open(t, cfg)
			for _, dim := range dims {
				t.Run(fmt.Sprint("HeadDim=", dim), func(t *testing.T) { test(t, b, dim) })
			}
		})
	}
}

var everyTiledDim = []int{16, 32, 48, 64, 80, 96, 112, 128, 256}

// bothPasses returns Out, and the gradients of Q, K and V side by side.
func (r *layerRig) bothPasses(s attentionShape, window int, segments []kernel.Segment) []kernel.Buffer {
	job, _, dQKV := r.attentionJob(s, segments)
	job.Window = window
	r.must(r.Attention(job.AttentionJob))
	r.must(r.AttentionGrad(job))
	return []kernel.Buffer{job.Out.Buffer, dQKV.Buffer}
}

// requireClose compares matrices, element by element, and says where they differ.
func requireClose(t *testing.T, name string, got, want []float32, cols int, bound float64) {
	t.Helper()
	var wrong []int
	for i := range want {
		if !(math.Abs(float64(got[i]-want[i])) <= bound) {
			wrong = append(wrong, i)
		}
	}
	if len(wrong) > 0 {
		first, last := wrong[0], wrong[len(wrong)-1]
		t.Fatalf("%s: %d of %d are wrong, from [%d,%d] to [%d,%d]; the first is %g, want %g ± %g",
			name, len(wrong), len(want), first/cols, first%cols, last/cols, last%cols, got[first], want[first], bound)
	}
}

// Each head size is a module of its own, and the prompts' keys have enough work to be cut into tasks.
func TestLayerAttentionPaths(t *testing.T) {
	onTensorCores(t, everyTiledDim, func(t *testing.T, b *Backend, dim int) {
		matchesOracle(t, b, func(r *layerRig) []kernel.Buffer {
			return r.bothPasses(attentionShape{6, 2, dim}, 0, groups(2, 70, 1, 65, 9, 30, 2, 17))
		})
	})
}

// These sequences have several stretches, and more tasks than the card has blocks. They are too long for the
// oracle, so the reference is the kernels for misaligned buffers, which use no tensor cores.
func TestLongAttention(t *testing.T) {
	onTensorCores(t, []int{48, 64, 128, 256}, func(t *testing.T, b *Backend, dim int) {
		for window, shape := range map[int]attentionShape{0: {6, 2, dim}, 300: {3, 3, dim}, 1024: {8, 2, dim}} {
			run := func(skew int) (results [][]float32) {
				r := newLayerRig(t, b, b.operandType, skew)
				for _, buf := range r.bothPasses(shape, window, groups(2, 1100, 500, 3, 70, 192)) {
					results = append(results, r.read(buf))
				}
				return results
			}
			got, again, want := run(0), run(0), run(1)
			for i, cols := range []int{shape.heads * dim, shape.width()} {
				name := fmt.Sprintf("window %d, result %d", window, i)
				largest := float64(max(slices.Max(want[i]), -slices.Min(want[i])))
				requireClose(t, name, got[i], want[i], cols, 1e-2*largest)
				requireClose(t, name+", run again", again[i], got[i], cols, 0)
			}
		}
	})
}

// sampling takes the rows of a packed job through a cache, as generation would.
type sampling struct {
	*layerRig
	shape  attentionShape
	packed kernel.AttentionJob
	qkv    kernel.Matrix // of the packed job, before it has run
	cache  kernel.Matrix
	free   []int
}

// extend adds pages until they hold so many positions.
func (s *sampling) extend(pages []int32, positions int32) []int32 {
	for int32(len(pages))*kernel.PageSize < positions {
		pages = append(pages, int32(s.free[0]))
		s.free = s.free[1:]
	}
	return pages
}

// job returns one for so many rows, and the matrix that holds its Q, K and V.
func (s *sampling) job(rows int, spans []kernel.Span, table []int32) (kernel.CachedAttentionJob, kernel.Matrix) {
	qkv := kernel.Dense(s.poisoned(s.operandType, rows*s.qkv.Cols), s.qkv.Cols)
	job := kernel.CachedAttentionJob{
		AttentionInput: s.shape.input(qkv, s.packed.Angles), Spans: spans, PageTable: table, Cache: s.cache,
		Out: kernel.Dense(s.poisoned(s.operandType, rows*s.packed.Out.Cols), s.packed.Out.Cols),
	}
	job.Window = s.packed.Window
	return job, qkv
}

// prefill stores a prompt in two passes, and returns its pages.
func (s *sampling) prefill(prompt kernel.Segment, out []float32) []int32 {
	pages := s.extend(nil, prompt.Len)
	third := prompt.Len / 3
	for _, span := range []kernel.Span{{Len: third}, {Len: prompt.Len - third, Position: third}} {
		job, qkv := s.job(int(span.Len), []kernel.Span{span}, pages)
		first := int(prompt.First + span.Position)
		s.must(s.Copy(qkv.Buffer, s.qkv.Slice(first*qkv.Cols, first*qkv.Cols+qkv.Len)))
		s.must(s.CachedAttention(job))
		copy(out[first*job.Out.Cols:], s.read(job.Out.Buffer))
	}
	return pages
}

// run returns what the packed job's Out should be. Its completions are equally long, and decoded by a recording.
func (s *sampling) run() []float32 {
	out := make([]float32, s.packed.Out.Len)
	var spans []kernel.Span
	var rows, table, prompt []int32
	for _, segment := range s.packed.Segments {
		if segment.PrefixLen == 0 {
			prompt = s.prefill(segment, out)
			continue
		}
		shared := int(segment.PrefixLen / kernel.PageSize)
		pages := s.extend(slices.Clone(prompt[:shared]), segment.PrefixLen+segment.Len)
		if shared < len(prompt) {
			s.must(s.Copy(s.cache.Row(int(pages[shared])), s.cache.Row(int(prompt[shared]))))
		}
		span := kernel.Span{First: int32(len(rows)), Len: 1, Position: segment.PrefixLen, Pages: int32(len(table))}
		spans = append(spans, span)
		rows = append(rows, segment.First)
		table = append(table, pages...)
	}

	job, qkv := s.job(len(rows), spans, table)
	replay, err := kernel.DecodingOf(s.Backend).Record(func(b kernel.Backend) error {
		return errors.Join(b.GatherRows(qkv.Buffer, s.qkv.Buffer, rows, qkv.Cols), b.CachedAttention(job))
	})
	s.must(err)
	for range s.packed.Segments[1].Len {
		s.must(replay())
		results := s.read(job.Out.Buffer)
		for i, row := range rows {
			copy(out[int(row)*job.Out.Cols:], results[i*job.Out.Cols:][:job.Out.Cols])
			rows[i]++
			spans[i].Position++
		}
	}
	return out
}

// The completions cross the end of a page, and mostly that of a stretch. Between them the cases have rows that
// stay whole, rows that are split, and stretches that are shared, by more queries than a block takes.
func TestSamplerEqualsTrainer(t *testing.T) {
	cases := []struct {
		heads, kvHeads, window   int
		prompts, prompt, samples int
	}{
		{6, 2, 0, 2, 253, 2},
		{20, 1, 0, 1, 1021, 3},
		{4, 4, 0, 3, 509, 70},
		{14, 2, 700, 3, 1533, 40},
		{3, 1, 0, 1, 16380, 8},
		{4, 2, 700, 1, 2557, 2}, // whole rows, which outlast the pages that a loading warp holds
	}
	onTensorCores(t, []int{16, 64, 80, 128, 256}, func(t *testing.T, b *Backend, dim int) {
		for _, c := range cases {
			t.Run(fmt.Sprint(c.prompt), func(t *testing.T) {
				s := sampling{layerRig: newLayerRig(t, b, b.operandType, 0)}
				s.shape = attentionShape{c.heads, c.kvHeads, dim}
				segments := groups(c.prompts, int32(c.prompt), slices.Repeat([]int32{6}, c.samples)...)
				job, qkv, _ := s.attentionJob(s.shape, segments)
				s.packed = job.AttentionJob
				s.packed.Window = c.window
				s.qkv = qkv
				s.free = s.rng.Perm(c.prompts * (c.prompt/kernel.PageSize + 1 + 2*c.samples))
				pageWidth := 2 * kernel.PageSize * c.kvHeads * dim
				s.cache = kernel.Dense(s.poisoned(b.operandType, len(s.free)*pageWidth), pageWidth)

				sampled := s.run()
				require.NoError(t, b.Attention(s.packed))
				requireClose(t, "Out", sampled, s.read(job.Out.Buffer), job.Out.Cols, 0)
			})
		}
	})
}
