package cpu

import (
	"math"

	"github.com/logitless/logitless/internal/kernel"
)

// refSlack is how far a logit may exceed Moments.Ref before Ref is raised, which
// costs a scalar exponential.
const refSlack = 2

// head is a Batch with its operands in view, and the workspace of the call.
type head[F kernel.Float] struct {
	*engine[F]
	*kernel.Batch
	scratch *arena[F]
	w, x    operand[F] // [V,H] and [N,H]
	bias    []F
}

// open returns a head, which the caller must close.
func (e *engine[F]) open(b *kernel.Batch) *head[F] {
	return &head[F]{
		engine: e, Batch: b, scratch: e.borrow(), bias: kernel.View[F](b.Bias),
		w: stored[F](b.W, b.V, b.H, b.Transposed), x: dense[F](b.X, b.H),
	}
}

func (h *head[F]) close() { h.giveBack(h.scratch) }

// weights returns what there is of n rows of W from token v on, if they are contiguous.
func (h *head[F]) weights(v, n int) []F {
	if h.Transposed || h.Identity {
		return nil
	}
	if h.w.isBF16() {
		return bf16Window[F](h.w.bf16.data[:h.Vocab*h.H], v*h.H, n*h.H)
	}
	return window(h.w.full.data[:h.Vocab*h.H], v*h.H, n*h.H)
}

// patch is the logits of one chunk of tokens for one panel of rows.
type patch[F kernel.Float] struct {
	z             []F // [tokens,width]
	peaks         []F // each row's largest
	width         int // rows, padded to whole vectors
	row, rows     int // within the block
	token, tokens int
	split         int
}

// sweep takes a block of live rows past the whole vocabulary.
type sweep[F kernel.Float] struct {
	*head[F]
	first, rows int

	moments []kernel.Moments // output, unless nil
	entropy bool
	total   bool
	kept    []F            // unless nil, receives the logits: for each panel, [Vocab, its rows]
	visit   func(patch[F]) // unless nil, sees every patch: those of one split and row in order

	packed, scales []F
	splitMoments   []kernel.Moments // [splits,rows]
}

func (s *sweep[F]) run() {
	s.packRows()
	splits := forwardSplits(&s.HeadShape)
	panels := ceilDiv(s.rows, s.panel)
	if s.moments != nil {
		s.splitMoments = s.scratch.splitMoments.take(splits * s.rows)
	}
	threads := threadsFor(cost(max(s.rows, s.Lanes), s.Vocab, logitCost(&s.HeadShape)))
	groups := max(ceilDiv(s.rows, sweepRows), min(panels, ceilDiv(8*(threads-1), splits)))
	s.each(splits*groups, threads, func(w *worker[F], task int) {
		top, bottom := share(s.rows, s.panel, groups, task%groups)
		s.runSplit(w, task/groups, splits, top, bottom)
	})
	if s.moments != nil {
		s.ranges(s.rows, splits*64*elementCost, s.merge)
	}
}

func (s *sweep[F]) isThin() bool {
	if s.w.isBF16() {
		return s.thinBF16(s.rows, s.w.bf16, s.H)
	}
	return !s.Transposed && s.thin(s.rows, s.H)
}

// packRows lays the block out as panels [H,width], or a thin one as [rows,H], and notes each row's last factor.
func (s *sweep[F]) packRows() {
	padded := roundUp(s.rows, s.Lanes)
	s.scales = s.scratch.scales.zeros(padded)
	for r, invTemp := range s.InvTemp[s.first:][:s.rows] {
		if s.Batch.Softcap == 0 {
			s.scales[r] = F(s.Batch.Scale * invTemp)
		} else {
			s.scales[r] = F(s.Batch.Softcap * invTemp)
		}
	}
	if s.Identity {
		return
	}
	if s.w.isBF16() {
		s.packBF16Rows()
		return
	}
	if s.isThin() {
		s.packed = s.pick(&s.scratch.packed, s.x, s.Live[s.first:][:s.rows], s.H).data
		return
	}
	s.packed = s.scratch.packed.take(padded * s.H)
	s.ranges(ceilDiv(s.rows, s.panel), s.panel*s.H*elementCost, func(_ *worker[F], lo, hi int) {
		for top := lo * s.panel; top < hi*s.panel; top += s.panel {
			rows := min(s.panel, s.rows-top)
			width := roundUp(rows, s.Lanes)
			s.gather(s.packed[top*s.H:][:width*s.H], width, top, rows, 0)
		}
	})
}

// gather fills the lanes of dst with rows of the block, from the given column on.
func (s *sweep[F]) gather(dst []F, width, top, rows, column int) {
	if rows < width {
		clear(dst)
	}
	s.toLanes(dst, width, s.x.full.from(0, column), s.Live[s.first+top:][:rows], len(dst)/width)
}

func (s *sweep[F]) runSplit(w *worker[F], split, splits, top, bottom int) {
	if s.moments != nil {
		fill(row(s.splitMoments, split, s.rows)[top:bottom], kernel.NoMoments())
	}
	lo, hi := share(s.Vocab, chunk, splits, split)
	panels := ceilDiv(bottom-top, s.panel)
	for v := lo; v < hi; v += chunk {
		tokens := min(chunk, hi-v)
		weights := s.chunkOfW(w, v, tokens)
		for i := range panels {
			p := patch[F]{row: top + i*s.panel, token: v, tokens: tokens, split: split}
			p.rows = min(s.panel, bottom-p.row)
			p.width = roundUp(p.rows, s.Lanes)
			from, to := fetchShare(chunk, i, panels)
			if panels == 1 && s.w.isBF16() && !s.paired() {
				from = chunk
				to = 2 * chunk // this chunk has been widened already
			}
			s.runPatch(w, p, weights, s.weights(v+from, to-from))
		}
	}
}

// chunkOfW returns some rows of W, from token v on, as the left operand of a product.
func (s *sweep[F]) chunkOfW(w *worker[F], v, tokens int) matrix[F] {
	switch {
	case !s.Identity && !s.w.isBF16():
		return s.w.full.from(v, 0)
	case !s.Identity && !s.isThin():
		return w.left(&w.extra, s.w.bf16.from(v, 0), tokens, s.H)
	default:
		return matrix[F]{}
	}
}

func (s *sweep[F]) runPatch(w *worker[F], p patch[F], weights matrix[F], next []F) {
	kept := tail(s.kept, p.row*s.Vocab+p.token*p.rows)
	if kept != nil && p.rows == p.width {
		p.z = kept[:p.tokens*p.width]
		kept = nil
	} else {
		p.z = w.block.take(p.tokens * p.width)
	}
	s.products(w, &p, weights, next)
	s.finishLogits(w, &p)
	p.peaks = w.peak[:p.rows]
	if s.moments != nil {
		s.accumulate(w, &p)
	}
	if kept != nil {
		s.place(kept, p.rows, rowMajor(p.z, p.width), p.tokens, p.rows)
	}
	if s.visit != nil {
		s.visit(p)
	}
}

// products fills a patch with x·W_v.
func (s *sweep[F]) products(w *worker[F], p *patch[F], weights matrix[F], next []F) {
	switch {
	case s.Identity:
		s.gather(p.z, p.width, p.row, p.rows, p.token)
	case s.isThin():
		byRow := rowMajor(w.spare.take(p.rows*p.tokens), p.tokens)
		if s.w.isBF16() {
			w.multiplyThinBF16(byRow, rowMajor(s.packed, s.steps(s.H)), s.w.bf16.from(p.token, 0),
				p.rows, p.tokens, s.H)
		} else {
			w.multiplyThin(&product[F]{
				m: p.rows, n: p.tokens, k: s.H, a: rowMajor(s.packed, s.H), b: weights.transposed(),
				c: byRow.data, ldc: p.tokens,
			})
		}
		w.pack(p.z, byRow.transposed(), p.tokens, p.rows)
	case s.w.isBF16():
		w.multiplyBF16(&product[F]{
			m: p.tokens, n: p.width, k: s.H, a: weights, b: rowMajor(s.packed[p.row*s.steps(s.H):], p.width),
			c: p.z, ldc: p.width,
			next: next, streamed: s.rows <= s.panel,
		})
	default:
		w.multiply(&product[F]{
			m: p.tokens, n: p.width, k: s.H, a: weights, b: rowMajor(s.packed[p.row*s.H:], p.width), packed: true,
			c: p.z, ldc: p.width,
			next: next, streamed: s.rows <= s.panel,
		})
	}
}

// finishLogits turns products into logits, and leaves each row's largest in w.peak.
func (s *sweep[F]) finishLogits(w *worker[F], p *patch[F]) {
	bias := w.noBias[:]
	biasStride := 0
	if s.bias != nil {
		bias = s.bias[p.token:][:p.tokens]
		biasStride = 1
	}
	for lane := 0; lane < p.width; lane += s.Lanes {
		scales := s.scales[p.row+lane:][:s.Lanes]
		peak := w.peak[lane:][:s.Lanes]
		if s.Batch.Softcap == 0 {
			s.Affine(p.z[lane:], p.width, p.tokens, bias, biasStride, scales, peak)
			continue
		}
		inner := w.uniform[:s.Lanes]
		fill(inner, F(s.Batch.Scale/s.Batch.Softcap))
		s.Affine(p.z[lane:], p.width, p.tokens, bias, biasStride, inner, peak)
		s.Routines.Softcap(p.z[lane:], p.width, p.tokens, scales, peak)
	}
}

// accumulate adds a patch to its split's Moments. Only the sum over one chunk
// is in F, which keeps a large vocabulary accurate.
func (s *sweep[F]) accumulate(w *worker[F], p *patch[F]) {
	moments := s.splitMoments[p.split*s.rows+p.row:][:p.rows]
	peaks := p.peaks[:len(moments)]
	refs := w.ref[:len(moments)]
	sums := w.sum[:len(moments)]
	for r := range moments {
		m := &moments[r]
		if peak := float64(peaks[r]); peak > m.Ref+refSlack {
			raise(m, peak)
		}
		refs[r] = F(m.Ref)
		if m.Ref < -math.MaxFloat64 {
			refs[r] = 0
		}
	}
	clear(w.ref[p.rows:p.width])
	for lane := 0; lane < p.width; lane += s.Lanes {
		end := lane + s.Lanes
		if s.entropy {
			s.ExpSum(w.discard[:], 0, p.z[lane:], p.width, p.tokens, w.ref[lane:end], w.sum[lane:end], w.dot[lane:end])
		} else {
			s.Sum(p.z[lane:], p.width, p.tokens, w.ref[lane:end], w.sum[lane:end])
		}
	}
	for r := range moments {
		moments[r].Sum += float64(sums[r])
	}
	if s.entropy {
		for r := range moments {
			moments[r].Dot += float64(w.dot[r])
		}
	}
	if s.total {
		s.addTotals(w, p, moments)
	}
	if s.Targets != nil {
		for r, target := range s.Targets[s.first+p.row:][:p.rows] {
			if t := int(target) - p.token; uint(t) < uint(p.tokens) {
				moments[r].Target = float64(p.z[t*p.width+r])
			}
		}
	}
}

// raise restates m with a higher Ref.
func raise(m *kernel.Moments, ref float64) {
	if m.Sum != 0 {
		shift := m.Ref - ref
		weight := math.Exp(shift)
		m.Sum, m.Dot = weight*m.Sum, weight*(m.Dot+shift*m.Sum)
	}
	m.Ref = ref
}

func (s *sweep[F]) merge(_ *worker[F], lo, hi int) {
	for r := lo; r < hi; r++ {
		m := s.splitMoments[r]
		for at := r + s.rows; at < len(s.splitMoments); at += s.rows {
			m = m.Merge(s.splitMoments[at])
		}
		if !s.entropy {
			m.Dot = 0
		}
		s.moments[r] = m
	}
}

// Score implements kernel.Heads.
func (b *Backend) Score(job *kernel.ScoreJob) error {
	rows, err := b.blockRows(&job.Batch, kernel.ScorePass)
	if err != nil {
		return err
	}
	return guarded("Score", func() { b.engine(job.FullType).score(job, rows) })
}

func (e *engine[F]) score(job *kernel.ScoreJob, rows int) {
	h := e.open(&job.Batch)
	defer h.close()
	h.sweeps(rows, func(s *sweep[F]) {
		s.moments = job.Moments[s.first:][:s.rows]
		s.entropy = job.Entropy
		s.total = job.Total
		s.run()
	})
}

// sweeps hands over the blocks of the batch, one after the other.
func (h *head[F]) sweeps(rows int, do func(*sweep[F])) {
	for first := 0; first < len(h.Live); first += rows {
		do(&sweep[F]{head: h, first: first, rows: min(rows, len(h.Live)-first)})
	}
}
