//go:build gpu

package cuda

import (
	"errors"
	"fmt"
	"testing"

	"github.com/logitless/logitless/internal/kernel"
)

func onBothPaths(b *testing.B, run func(b *testing.B, r *layerRig)) {
	b.Run("fastest", func(b *testing.B) { run(b, newLayerRig(b, open(b, fastestConfig), kernel.BFloat16, 0)) })
	b.Run("portable", func(b *testing.B) { run(b, newLayerRig(b, open(b, portableConfig), kernel.BFloat16, 0)) })
}

// large is matrix for many rows. It repeats its numbers on the device, which is quicker than uploading them.
func (r *layerRig) large(b *testing.B, rows, cols int) kernel.Matrix {
	buf, err := r.Alloc(r.operandType, rows*cols)
	r.must(err)
	b.Cleanup(func() { r.Free(buf) })
	done := min(buf.Len, 100_003)
	r.must(r.Copy(buf.Slice(0, done), r.random(r.operandType, done)))
	for ; done < buf.Len; done *= 2 {
		n := min(done, buf.Len-done)
		r.must(r.Copy(buf.Slice(done, done+n), buf.Slice(0, n)))
	}
	return kernel.Dense(buf, cols)
}

// BenchmarkAttention times both passes of one layer, with their rotations.
func BenchmarkAttention(b *testing.B) {
	cases := []struct {
		name     string
		shape    attentionShape
		segments []kernel.Segment
	}{
		{"32x1024", attentionShape{12, 12, 64}, groups(32, 1024)},
		{"8x2048", attentionShape{16, 8, 128}, groups(8, 2048)},
		{"4x4096", attentionShape{12, 2, 128}, groups(4, 4096)},
		{"1x16384", attentionShape{16, 8, 128}, groups(1, 16384)},
		{"2x8192", qwen, groups(2, 8192)},
		{"4x4096", attentionShape{8, 2, 256}, groups(4, 4096)},
		{"groups", qwen, groups(10, 256, 9, 31, 55, 84, 120, 173, 220, 256)},
		{"groups", attentionShape{12, 2, 128}, groups(10, 256, 9, 31, 55, 84, 120, 173, 220, 256)},
	}
	onBothPaths(b, func(b *testing.B, r *layerRig) {
		for _, c := range cases {
			b.Run(fmt.Sprintf("%s,HeadDim=%d", c.name, c.shape.dim), func(b *testing.B) {
				last := c.segments[len(c.segments)-1]
				rows, width := int(last.First+last.Len), c.shape.heads*c.shape.dim
				job := kernel.AttentionGradJob{DOut: r.large(b, rows, width)}
				angles := r.angles(c.shape.dim, int(last.PrefixLen+last.Len))
				job.AttentionInput = c.shape.input(r.large(b, rows, c.shape.width()), angles)
				job.Segments = c.segments
				job.Out = r.large(b, rows, width)
				job.Saved = r.poisoned(kernel.Float32, rows*c.shape.heads)
				job.DQ, job.DK, job.DV = c.shape.split(r.large(b, rows, c.shape.width()))
				r.measure(b, "forward", func() error { return r.Attention(job.AttentionJob) })
				r.measure(b, "backward", func() error { return r.AttentionGrad(job) })
			})
		}
	})
}

// BenchmarkCachedAttention times the replay of one position of 10 layers. The sequences of a group share a prompt.
func BenchmarkCachedAttention(b *testing.B) {
	medium, large := attentionShape{12, 2, 128}, attentionShape{32, 8, 128}
	cases := []struct {
		shape                         attentionShape
		prompts, group, prompt, drawn int
	}{
		{medium, 1, 1, 256, 128}, {medium, 1, 1, 8000, 128},
		{qwen, 8, 1, 8000, 128}, {medium, 16, 1, 8000, 128}, {large, 16, 1, 8000, 128}, {large, 256, 1, 256, 128},
		{qwen, 16, 8, 256, 80}, {qwen, 16, 3, 256, 160}, {medium, 32, 8, 256, 200}, {large, 16, 8, 256, 80},
		{medium, 32, 4, 256, 1500}, {large, 16, 4, 1024, 1500}, {attentionShape{8, 2, 256}, 16, 8, 256, 1000},
	}
	onBothPaths(b, func(b *testing.B, r *layerRig) {
		for _, c := range cases {
			name := fmt.Sprintf("%dx%dx(%d+%d),Heads=%d,HeadDim=%d",
				c.prompts, c.group, c.prompt, c.drawn, c.shape.heads, c.shape.dim)
			b.Run(name, func(b *testing.B) { benchmarkReplay(b, r, c.shape, c.prompts, c.group, c.prompt, c.drawn) })
		}
	})
}

func benchmarkReplay(b *testing.B, r *layerRig, s attentionShape, prompts, group, prompt, drawn int) {
	const layers = 10
	rows, position := prompts*group, prompt+drawn
	shared, own := prompt/kernel.PageSize, drawn/kernel.PageSize+1
	job := kernel.CachedAttentionJob{
		AttentionInput: s.input(r.large(b, rows, s.width()), r.angles(s.dim, position+1)),
		Out:            r.large(b, rows, s.heads*s.dim),
	}
	for row := range rows {
		span := kernel.Span{First: int32(row), Len: 1, Position: int32(position), Pages: int32(len(job.PageTable))}
		job.Spans = append(job.Spans, span)
		for i := range shared {
			job.PageTable = append(job.PageTable, int32(row/group*shared+i))
		}
		for i := range own {
			job.PageTable = append(job.PageTable, int32(prompts*shared+i*rows+row))
		}
	}
	width := 2 * kernel.PageSize * s.kvHeads * s.dim
	cache := r.large(b, prompts*shared+rows*own, layers*width)
	replay, err := kernel.DecodingOf(r.Backend).Record(func(recorder kernel.Backend) (err error) {
		for layer := range layers {
			job.Cache = cache.Columns(layer*width, (layer+1)*width)
			err = errors.Join(err, recorder.CachedAttention(job))
		}
		return err
	})
	r.must(err)
	r.measure(b, "replay", replay)
}
