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
		threads := threadsFor(work.total)
		parts := c.partsFor(work, threads)

		// No span reads what another writes. So a task that has a whole group
		// stores its own keys, and finds their pages still in the cache.
		if parts > 1 {
			c.eachHeads(len(spans), 1, threads, func(_ *worker[float32], i int, h heads) { c.store(spans[i], h) })
		}
		c.eachHeads(len(spans), parts, threads, func(w *worker[float32], i int, h heads) {
			if parts == 1 {
				c.store(spans[i], h)
			}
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

// history is one key-value head of one sequence in the cache.
type history struct {
	pages        []int32
	cache        []float32 // from the head's part of page 0 on
	stride, size int       // of a page, and of the head's keys in it
}

func (c *cachedAttention) history(s kernel.Span, h heads) history {
	size := pageSize * c.headDim
	return history{c.table[s.Pages:], c.cache.data[2*h.kv*size:], c.cache.rowStride, size}
}

// keys returns those of the page that holds position t.
func (h *history) keys(t int) []float32 { return h.cache[int(h.pages[t/pageSize])*h.stride:][:h.size] }

func (h *history) values(t int) []float32 {
	return h.cache[int(h.pages[t/pageSize])*h.stride+h.size:][:h.size]
}

// store rotates a whole group of a span's heads, and writes its keys and values to the cache.
func (c *cachedAttention) store(s kernel.Span, h heads) {
	past, dim := c.history(s, h), c.headDim
	q, k, v := c.queryHeads(c.q, s.First, h), c.keyHead(c.k, s.First, h.kv), c.keyHead(c.v, s.First, h.kv)
	for i := range int(s.Len) {
		t := int(s.Position) + i
		c.turn(q.row(i, c.group*dim), t)
		c.turn(k.row(i, dim), t)
		lane := past.keys(t)[t%pageSize:]
		for d, x := range k.row(i, dim) {
			lane[d*pageSize] = x
		}
		copy(row(past.values(t), t%pageSize, dim), v.row(i, dim))
	}
}

// attendSpan copies the keys and values of a sequence out of the cache, and goes on as Attention does.
func (c *cachedAttention) attendSpan(w *worker[float32], s kernel.Span, h heads) {
	past, count, dim := c.history(s, h), int(s.Position+s.Len), c.headDim
	k, v := w.keys.take(count*dim), w.values.take(count*dim)
	for t := 0; t < count; t += pageSize {
		w.transpose(k[t*dim:], dim, past.keys(t), pageSize, dim, min(pageSize, count-t))
		copy(v[t*dim:], past.values(t))
	}
	all := sequence{
		worker: w, headDim: dim, heads: h.hi - h.lo, past: int(s.Position), rows: int(s.Len),
		q: c.queryHeads(c.q, s.First, h), k: rowMajor(k, dim), v: rowMajor(v, dim),
	}
	all.attend(c.queryHeads(c.out, s.First, h))
}
