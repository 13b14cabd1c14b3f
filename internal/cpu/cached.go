package cpu

import "github.com/logitless/logitless/internal/kernel"

const (
	pageSize = kernel.PageSize

	// fewQueries is the longest span that is taken row by row.
	fewQueries = 4
)

// cachedAttention is a CachedAttentionJob with its operands in view. For each
// key-value head in turn, a page holds the rotated keys as [HeadDim,PageSize] and
// then the values as [PageSize,HeadDim].
type cachedAttention struct {
	*attention
	cache, out matrix[float32]
	table      []int32
}

// CachedAttention implements kernel.Layers.
func (b *Backend) CachedAttention(job kernel.CachedAttentionJob) error {
	return guarded("CachedAttention", func() {
		c, spans := cachedAttention{b.attention(&job.AttentionInput), view(job.Cache), view(job.Out), job.PageTable}, job.Spans
		var work load
		for _, s := range spans {
			work.add(c.attention, s.Position, max(s.Len, 2*fewQueries)) // reading the cache takes as long as so many rows
		}
		spread(len(spans), threadsFor(cost(job.Q.Rows, job.Q.Cols+4*job.K.Cols, elementCost)), func(i int) { c.store(spans[i]) })
		threads := threadsFor(work.total)
		c.eachHeads(len(spans), c.partsFor(work, threads), threads, func(w *worker[float32], i int, h heads) {
			if spans[i].Len > fewQueries {
				c.attendSpan(w, spans[i], h)
				return
			}
			for row := range spans[i].Len {
				c.attendRow(w, spans[i], row, h)
			}
		})
	})
}

// page returns head h of the page that holds position t of a span's sequence.
func (c *cachedAttention) page(s kernel.Span, t, h int) (keys, values []float32) {
	size := pageSize * c.headDim
	both := c.cache.from(0, 2*h*size).row(int(c.table[int(s.Pages)+t/pageSize]), 2*size)
	return both[:size], both[size:]
}

// store rotates a span's rows, and writes their keys and values to the cache.
func (c *cachedAttention) store(s kernel.Span) {
	for i := range s.Len {
		t := int(s.Position + i)
		c.turnRow(c.q, c.k, int(s.First+i), t)
		for h := range c.kvHeads {
			keys, values := c.page(s, t, h)
			for d, x := range c.keyHead(c.k, s.First+i, h).data[:c.headDim] {
				keys[d*pageSize+t%pageSize] = x
			}
			copy(row(values, t%pageSize, c.headDim), c.keyHead(c.v, s.First+i, h).data)
		}
	}
}

// attendSpan copies the keys and values of a sequence out of the cache, and goes on as Attention does.
func (c *cachedAttention) attendSpan(w *worker[float32], s kernel.Span, h heads) {
	count, dim := int(s.Position+s.Len), c.headDim
	k, v := w.keys.take(count*dim), w.values.take(count*dim)
	for t := 0; t < count; t += pageSize {
		keys, values := c.page(s, t, h.kv)
		w.transpose(k[t*dim:], dim, keys, pageSize, dim, min(pageSize, count-t))
		copy(v[t*dim:], values)
	}
	all := sequence{
		worker: w, headDim: dim, heads: h.hi - h.lo, past: int(s.Position), rows: int(s.Len),
		q: c.queryHeads(c.q, s.First, h), k: rowMajor(k, dim), v: rowMajor(v, dim),
	}
	all.attend(c.queryHeads(c.out, s.First, h))
}
