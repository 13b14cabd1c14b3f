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
	cache, out operand[float32]
	table      []int32
}

// CachedAttention implements kernel.Layers.
func (b *Backend) CachedAttention(job kernel.CachedAttentionJob) error {
	return guarded("CachedAttention", func() {
		c := cachedAttention{b.attention(&job.AttentionInput), operandOf(job.Cache), operandOf(job.Out), job.PageTable}
		spans := job.Spans
		var work effort
		for _, s := range spans {
			// Reading the cache takes as long as so many rows.
			work.add(c.attention, s.Position, max(s.Len, 2*fewQueries))
		}
		threads := threadsFor(work.total)
		parts := c.partsFor(work, threads)

		// No span reads what another writes. So a task that has a whole group
		// stores its own keys, and finds their pages still in the cache.
		if parts > 1 {
			c.eachHeads(len(spans), 1, threads, func(w *worker[float32], i int, h heads) { c.store(w, spans[i], h) })
		}
		c.eachHeads(len(spans), parts, threads, func(w *worker[float32], i int, h heads) {
			if parts == 1 {
				c.store(w, spans[i], h)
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
	table        []int32
	start        int              // where position 0 would be in the table
	keys, values operand[float32] // with a row for each page of the cache
	size         int              // of the head's keys in a page
}

func (c *cachedAttention) history(s kernel.Span, h heads) history {
	size := pageSize * c.headDim
	return history{c.table, int(s.Pages), c.cache.from(0, 2*h.kv*size), c.cache.from(0, (2*h.kv+1)*size), size}
}

// page returns the one that holds position t.
func (h *history) page(t int) int { return int(h.table[h.start+t/pageSize]) }

// store rotates a whole group of a span's heads, and writes its keys and values to the cache.
func (c *cachedAttention) store(w *worker[float32], s kernel.Span, h heads) {
	past := c.history(s, h)
	dim := c.headDim
	q, k, v := c.queryHeads(c.q, s.First, h), c.keyHead(c.k, s.First, h.kv), c.keyHead(c.v, s.First, h.kv)
	for i := range int(s.Len) {
		t := int(s.Position) + i
		c.turnRow(w, &q, i, c.group*dim, t)
		c.turnRow(w, &k, i, dim, t)
		page := past.page(t)
		if k.isBF16() {
			storeSlot(past.keys.bf16.row(page, past.size), past.values.bf16.row(page, past.size), t%pageSize,
				k.bf16.row(i, dim), v.bf16.row(i, dim))
		} else {
			storeSlot(past.keys.full.row(page, past.size), past.values.full.row(page, past.size), t%pageSize,
				k.full.row(i, dim), v.full.row(i, dim))
		}
	}
}

func storeSlot[E kernel.Element](keys, values []E, slot int, key, value []E) {
	for d, x := range key {
		keys[d*pageSize+slot] = x
	}
	copy(row(values, slot, len(value)), value)
}

// attendSpan copies the keys and values of a sequence out of the cache, and goes on as Attention does.
func (c *cachedAttention) attendSpan(w *worker[float32], s kernel.Span, h heads) {
	past := c.history(s, h)
	dim := c.headDim
	first := c.firstSeen(int(s.Position))
	origin := first - first%pageSize
	count := int(s.Position+s.Len) - origin
	k, v := w.keys.take(count*dim), w.values.take(count*dim)
	for t := 0; t < count; t += pageSize {
		page := past.page(origin + t)
		keys := w.readRow(&w.staged[0], &past.keys, page, past.size)
		w.transpose(k[t*dim:], dim, keys, pageSize, dim, min(pageSize, count-t))
		copy(v[t*dim:], w.readRow(&w.staged[0], &past.values, page, past.size))
	}
	all := sequence{
		worker: w, scoring: c.scoring, headDim: dim, heads: h.hi - h.lo,
		past: int(s.Position) - first, rows: int(s.Len),
		q: w.read(&w.staged[0], c.queryHeads(c.q, s.First, h), int(s.Len), (h.hi-h.lo)*dim),
		k: rowMajor(k, dim).from(first-origin, 0), v: rowMajor(v, dim).from(first-origin, 0),
	}
	all.attend(c.queryHeads(c.out, s.First, h))
}
