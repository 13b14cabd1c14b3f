package cpu

const (
	// A large product packs b a slab at a time, for all threads to share.
	slabCols = 2048

	// slabRows is the rows of a that stay in the second cache while a slab goes by.
	slabRows = 8 * tileRows
)

// slab is steps first to first+steps of columns left to left+cols of b, as panels [steps,width].
type slab struct {
	*linear
	first, steps, left, cols int
	packed                   []float32
}

// bySlabs packs each element of b once, and a transposed a once for each slab.
func (l *linear) bySlabs() {
	scratch := l.borrow()
	defer l.giveBack(scratch)
	s := &slab{linear: l}
	slabs := ceilDiv(l.n, slabCols)
	s.packed = scratch.packed.take(min(l.k, kBlockSteps) * roundUp(ceilDiv(l.n, slabs), l.panel))
	for i := range slabs {
		left, right := share(l.n, l.panel, slabs, i)
		s.left, s.cols = left, right-left
		for s.first = 0; s.first < l.k; s.first += kBlockSteps {
			s.steps = min(kBlockSteps, l.k-s.first)
			s.fill()
			s.run()
		}
	}
}

// panelAt returns the panel that starts at column j of the slab.
func (s *slab) panelAt(j int) matrix[float32] {
	width := roundUp(min(s.panel, s.cols-j), s.Lanes)
	return rowMajor(s.packed[j*s.steps:][:width*s.steps], width)
}

// fill packs the slab, in pieces that read along the rows of b as it is stored.
func (s *slab) fill() {
	steps := s.steps
	cols := s.panel
	if s.b.colStride == 1 {
		steps = 16
		cols = s.cols
	}
	across := ceilDiv(s.cols, cols)
	s.ranges(ceilDiv(s.steps, steps)*across, steps*cols*elementCost, func(w *worker[float32], lo, hi int) {
		for i := lo; i < hi; i++ {
			k, left := i/across*steps, i%across*cols
			for j := left; j < min(left+cols, s.cols); j += s.panel {
				w.pack(s.panelAt(j).from(k, 0).data, s.b.from(s.first+k, s.left+j), min(steps, s.steps-k),
					min(s.panel, s.cols-j))
			}
		}
	})
}

// run gives each task a block of rows, and some of the slab's panels.
func (s *slab) run() {
	blocks := ceilDiv(s.m, slabRows)
	parts := partsFor(s.threads, s.cols, s.panel, blocks)
	s.each(blocks*parts, s.threads, func(w *worker[float32], task int) {
		top, bottom := share(s.m, tileRows, blocks, task/parts)
		left, right := share(s.cols, s.panel, parts, task%parts)
		a := s.a.from(top, s.first)
		if a.colStride > 1 {
			// The extra vector keeps a power of two from crowding the cache's sets.
			stride := s.steps + s.Lanes
			rows := w.block.take((bottom - top) * stride)
			if !w.hasPrepared(top) {
				w.place(rows, stride, a, bottom-top, s.steps)
			}
			a = rowMajor(rows, stride)
		}
		for j := left; j < right; j += s.panel {
			s.runPanel(w, a, top, bottom, j)
		}
		if s.first+s.steps == s.k {
			s.finish(top, bottom, s.left+left, s.left+right)
		}
	})
}

func (s *slab) runPanel(w *worker[float32], a matrix[float32], top, bottom, j int) {
	left := s.left + j
	cols := min(s.panel, s.cols-j)
	c := s.c.from(top, left).data
	p := product[float32]{m: bottom - top, n: cols, c: c, addend: c, ldc: s.c.rowStride}
	if s.first == 0 {
		p = s.start(top, bottom, left, left+cols)
	}
	p.k = s.steps
	p.a = a
	p.b = s.panelAt(j)
	p.packed = true
	p.next = window(s.packed[:s.cols*s.steps], (j+s.panel)*s.steps, s.panel*s.steps)
	w.multiply(&p)
}
