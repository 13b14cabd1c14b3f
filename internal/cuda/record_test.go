//go:build gpu

package cuda

import (
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/internal/kernel"
)

// decoder is the layers of a Llama, with random weights and a cache of random keys.
type decoder struct {
	attentionShape
	layers                             []decoderLayer
	embedding, gain, bias, angles      kernel.Buffer
	x, normed, qkv, out, gateUp, gated kernel.Matrix

	ids, pageTable []int32
	spans          []kernel.Span
}

type decoderLayer struct{ qkv, out, gateUp, down, cache kernel.Matrix }

func (r *layerRig) decoder(s attentionShape, layers, feedForward, rows, positions int) *decoder {
	const vocab, f32 = 100, kernel.Float32
	hidden, pages := s.heads*s.dim, positions/kernel.PageSize
	d := &decoder{
		attentionShape: s, embedding: r.random(f32, vocab*hidden), gain: r.random(f32, hidden),
		bias:   r.random(f32, s.width()),
		angles: r.angles(s.dim, positions), x: r.matrix(f32, rows, hidden), normed: r.matrix(r.operandType, rows, hidden),
		qkv: r.matrix(r.operandType, rows, s.width()), out: r.matrix(r.operandType, rows, hidden),
		gateUp: r.matrix(r.operandType, rows, 2*feedForward), gated: r.matrix(r.operandType, rows, feedForward),
		ids: r.ids(rows, vocab, 0),
	}
	// Each layer copies the first, which is quicker than drawing its numbers.
	first := decoderLayer{cache: r.matrix(r.operandType, rows*pages, 2*kernel.PageSize*s.kvHeads*s.dim)}
	weight := func(rows, cols int) kernel.Matrix {
		return kernel.Dense(r.filled(r.operandType, rows*cols, func() float64 { return 0.03 * r.rng.NormFloat64() }), cols)
	}
	first.qkv, first.out = weight(s.width(), hidden), weight(hidden, hidden)
	first.gateUp, first.down = weight(2*feedForward, hidden), weight(hidden, feedForward)
	clone := func(m kernel.Matrix) kernel.Matrix {
		buf, err := r.Alloc(m.Type, m.Len)
		r.must(errors.Join(err, r.Copy(buf, m.Buffer)))
		return kernel.Dense(buf, m.Cols)
	}
	for range layers {
		d.layers = append(d.layers, decoderLayer{
			clone(first.qkv), clone(first.out), clone(first.gateUp), clone(first.down), clone(first.cache),
		})
	}
	for _, page := range r.rng.Perm(rows * pages) {
		d.pageTable = append(d.pageTable, int32(page))
	}
	for i := range int32(rows) {
		d.spans = append(d.spans, kernel.Span{
			First: i, Len: 1, Position: int32(r.rng.IntN(positions / 2)), Pages: i * int32(pages),
		})
	}
	return d
}

// step takes one position of every sequence through the layers.
func (d *decoder) step(b kernel.Backend) error {
	norm := kernel.NormJob{Y: d.normed, X: d.x, Weight: d.gain, Eps: 1e-5}
	err := b.GatherRows(d.x.Buffer, d.embedding, d.ids, d.x.Cols)
	for _, l := range d.layers {
		err = errors.Join(err,
			b.Norm(norm),
			b.MatMul(kernel.MatMulJob{C: d.qkv, A: d.normed, B: l.qkv, TransB: true, Bias: d.bias}),
			b.CachedAttention(kernel.CachedAttentionJob{
				AttentionInput: d.input(d.qkv, d.angles), Spans: d.spans, PageTable: d.pageTable, Out: d.out, Cache: l.cache,
			}),
			b.MatMul(kernel.MatMulJob{C: d.x, A: d.out, B: l.out, TransB: true, Addend: d.x}),
			b.Norm(norm),
			b.MatMul(kernel.MatMulJob{C: d.gateUp, A: d.normed, B: l.gateUp, TransB: true, Gated: d.gated}),
			b.MatMul(kernel.MatMulJob{C: d.x, A: d.gated, B: l.down, TransB: true, Addend: d.x}),
		)
	}
	return err
}

func (d *decoder) advance() {
	slices.Reverse(d.ids)
	for i := range d.spans {
		d.spans[i].Position++
	}
}

// The sequences need several rounds of tiles, and the second shape has more queries for a key than a block takes.
func TestReplayEqualsTheCalls(t *testing.T) {
	onEveryPath(t, func(t *testing.T, b *Backend) {
		for _, shape := range []attentionShape{{6, 2, 64}, {20, 1, 16}} {
			build := func() (*layerRig, *decoder) {
				r := newLayerRig(t, b, b.operandType, 0)
				return r, r.decoder(shape, 3, 520, 11, 2560)
			}
			r, called := build()
			_, recorded := build()
			replay, err := b.Record(recorded.step)
			require.NoError(t, err)
			for step := range 20 {
				r.must(errors.Join(called.step(b), replay()))
				called.advance()
				recorded.advance()
				if step%5 == 4 {
					require.True(t, slices.Equal(r.read(called.x.Buffer), r.read(recorded.x.Buffer)), "step %d of %v", step, shape)
				}
			}
		}
	})
}

func TestRecordingWithLargeTables(t *testing.T) {
	r := newLayerRig(t, open(t, fastestConfig), kernel.BFloat16, 0)
	const n = 400_000
	rows, src, dst := make([]int32, n), r.random(kernel.Float32, 2), r.poisoned(kernel.Float32, n)
	replay, err := r.Backend.(*Backend).Record(func(b kernel.Backend) error { return b.GatherRows(dst, src, rows, 1) })
	require.NoError(t, err)
	rows[n-1] = 1
	r.must(replay())
	assert.Equal(t, r.read(src), r.read(dst)[n-2:])
}

func TestRecordingRefusesWhatItCannotReplay(t *testing.T) {
	b := open(t, fastestConfig)
	x := upload(t, b, kernel.Float32, []float32{3})
	_, err := b.Record(func(b kernel.Backend) error { return b.Copy(x, kernel.Host([]float32{4})) })
	require.ErrorContains(t, err, "cannot be recorded")

	replay, err := b.Record(func(b kernel.Backend) error { return b.Scale(x, 2) })
	require.NoError(t, err)
	require.NoError(t, errors.Join(replay(), replay()))
	assert.Equal(t, []float32{12}, download(t, b, x))
	b.Free(x)
	require.ErrorContains(t, replay(), "freed")
	require.NoError(t, b.Close())
	assert.ErrorIs(t, replay(), kernel.ErrClosed)
}
