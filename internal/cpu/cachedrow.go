package cpu

import "github.com/logitless/logitless/internal/kernel"

// attendRow computes some heads of row i of a span. It reads the cache in place,
// with a lane for each key, and yet repeats the arithmetic of a sequence step for step.
func (c *cachedAttention) attendRow(w *worker[float32], s kernel.Span, i int32, h heads) {
	past := c.history(s, h)
	queries := h.hi - h.lo

	// From here on, positions count from the start of the first page that the row sees.
	first := c.firstSeen(int(s.Position + i))
	hidden := first % pageSize
	count := int(s.Position+i) + 1 - (first - hidden)
	past.start += first / pageSize

	width := roundUp(count, 4*w.Lanes)
	p := rowMajor(w.block.take(queries*width), width)
	in := c.queryHeads(c.q, s.First+i, h)
	out := c.queryHeads(c.out, s.First+i, h)
	n := queries * c.headDim
	c.scoreKeys(w, p, w.readRow(&w.staged[4], &in, 0, n), &past, count)
	for q := range queries {
		fill(p.row(q, hidden), negInf32)
		c.softmaxAlong(w, p.row(q, width), count)
	}
	sums := rowRoom(&w.staged[4], &out, 0, n)
	c.sumValues(w, sums, p, &past, hidden, count)
	w.writeRow(&out, 0, sums)
}

// scoreKeys sets each row of p to a query's products with the first count keys, and anything after them.
func (c *cachedAttention) scoreKeys(w *worker[float32], p matrix[float32], queries []float32, past *history,
	count int) {
	lastVector := (count - 1) &^ (c.Lanes - 1)
	for t := 0; t < count; t += 4 * c.Lanes {
		var keys [4][]float32
		var page []float32
		for j := range keys {
			at := min(t+j*c.Lanes, lastVector)
			if j == 0 || at == t+j*c.Lanes && at%pageSize == 0 {
				page = w.readRow(&w.staged[j], &past.keys, past.page(at), past.size)
			}
			keys[j] = page[at%pageSize:]
		}
		for q := 0; q*c.headDim < len(queries); q++ {
			scores := p.from(q, t).data[:4*c.Lanes]
			c.Scores(scores, row(queries, q, c.headDim), keys[0], keys[1], keys[2], keys[3], pageSize)
		}
	}
}

// sumValues weighs values lo to hi by each row of p, in the k-blocks that multiply takes.
func (c *cachedAttention) sumValues(w *worker[float32], out []float32, p matrix[float32], past *history, lo, hi int) {
	clear(out)
	for first := 0; first < hi; first += c.kBlock() {
		sums := w.spare.zeros(len(out))
		for t := first; t < min(hi, first+c.kBlock()); t += pageSize {
			skipped, slots := max(0, lo-t), min(pageSize, hi-t)
			values := w.readRow(&w.staged[0], &past.values, past.page(t), slots*c.headDim)[skipped*c.headDim:]
			for q := 0; q*c.headDim < len(out); q++ {
				w.AddWeighted(row(sums, q, c.headDim), p.from(q, t).data[skipped:slots], values, c.headDim)
			}
		}
		w.Add(out, out, sums)
	}
}

// softmaxAlong turns the first count scores in p, which is whole vectors, into weights.
func (s scoring) softmaxAlong(w *worker[float32], p []float32, count int) {
	vectors := ceilDiv(count, w.Lanes)
	peak := w.peak[:w.Lanes]
	p = p[:vectors*w.Lanes]
	fill(p[count:], negInf32)
	w.Affine(p, w.Lanes, vectors, w.noBias[:], 0, s.scaleLanes(w), peak)
	largest := negInf32
	for _, z := range peak {
		if z > largest {
			largest = z
		}
	}
	fill(peak, largest)
	w.ExpSum(p, w.Lanes, p, w.Lanes, vectors, peak, w.sum[:w.Lanes], w.dot[:w.Lanes])
	var sum float32
	for _, e := range p[:count] {
		sum += e
	}
	w.Scale(p, 1/sum)
}
