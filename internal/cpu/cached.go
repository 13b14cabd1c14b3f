package cpu

import (
	"slices"

	"github.com/logitless/logitless/internal/kernel"
)

func position(r kernel.CacheRow) int { return int(r.PrefixLen + r.Slot - r.Start) }

// CachedAttention implements kernel.Layers. A slot holds the rotated keys and then the values.
func (b *Backend) CachedAttention(job kernel.CachedAttentionJob) error {
	return guarded("CachedAttention", func() {
		e, qkv, cache := &b.single, floats(job.QKV), floats(job.Cache)
		longest := 0
		for _, r := range job.Rows {
			longest = max(longest, position(r)+1)
		}
		angles := rotaryFor(job.AttentionShape, longest)
		e.ranges(len(job.Rows), job.QKVWidth()*elementCost, func(_ *worker[float32], lo, hi int) {
			for i := lo; i < hi; i++ {
				heads := row(qkv, i, job.QKVWidth())
				angles.turn(e, heads[:(job.Heads+job.KVHeads)*job.HeadDim], position(job.Rows[i]), false)
				copy(row(cache, int(job.Rows[i].Slot), job.CacheWidth()), heads[job.OutWidth():])
			}
		})
		e.ranges(len(job.Rows)*job.Heads, (longest+64)*(job.HeadDim+16)*8, func(w *worker[float32], lo, hi int) {
			for i := lo; i < hi; i++ {
				attendCached(w, &job, i/job.Heads, i%job.Heads)
			}
		})
	})
}

// attendCached computes head h of row i.
func attendCached(w *worker[float32], job *kernel.CachedAttentionJob, i, h int) {
	r, dim, stride := job.Rows[i], job.HeadDim, job.CacheWidth()
	query, out := row(floats(job.QKV)[i*job.QKVWidth():], h, dim), row(floats(job.Out), i*job.Heads+h, dim)
	keys := rowMajor(floats(job.Cache), stride).from(0, h/(job.Heads/job.KVHeads)*dim)

	// The scores fill whole vectors, and are summed across the lanes at the end.
	count := position(r) + 1
	vectors := ceilDiv(count, w.Lanes)
	p := w.block.take(vectors * w.Lanes)
	fill(p[count:], negInf32)
	parts := [...]struct {
		slot int
		p    []float32
	}{{int(r.Start), p[r.PrefixLen:count]}, {int(r.Prefix), p[:r.PrefixLen]}}
	seen := parts[:1+min(r.PrefixLen, 1)]
	for _, part := range seen {
		w.Dots(part.p, query, span(keys.from(part.slot, 0).data, stride, len(part.p), dim), stride)
	}
	scale, peak, sums := scoreScale(w, dim), w.peak[:w.Lanes], w.sum[:w.Lanes]
	w.Affine(p, w.Lanes, vectors, w.noBias[:], 0, scale, peak)
	fill(peak, slices.Max(peak))
	w.ExpSum(p, w.Lanes, p, w.Lanes, vectors, peak, sums, w.dot[:w.Lanes])
	var sum float32
	for _, s := range sums {
		sum += s
	}

	var addend []float32
	for _, part := range seen {
		w.multiply(&product[float32]{
			m: 1, n: dim, k: len(part.p), a: rowMajor(part.p, 0), b: keys.from(part.slot, job.KVHeads*dim), c: out, addend: addend,
		})
		addend = out
	}
	w.Scale(out, 1/sum)
}
