package cpu

import "github.com/logitless/logitless/internal/kernel"

// GatherRows implements kernel.Layers.
func (b *Backend) GatherRows(dst, src kernel.Buffer, rows []int32, width int) error {
	return guarded("GatherRows", func() { b.engine(dst.Type).gatherRows(dst, src, rows, width) })
}

func (e *engine[F]) gatherRows(dst, src kernel.Buffer, rows []int32, width int) {
	to := kernel.Dense(dst, width)
	from := kernel.Dense(src, width)
	e.ranges(len(rows), width*elementCost, func(_ *worker[F], lo, hi int) {
		for i := lo; i < hi; i++ {
			if rows[i] < 0 {
				clear(to.Row(i).Bytes())
			} else {
				e.convert(to.Row(i), from.Row(int(rows[i])))
			}
		}
	})
}

// ScatterRows implements kernel.Layers.
func (b *Backend) ScatterRows(dst, src kernel.Buffer, rows []int32, width int) error {
	return guarded("ScatterRows", func() { b.engine(dst.Type).scatterRows(dst, src, rows, width) })
}

// scatterRows gives each row of dst to one task, which adds to it in order.
func (e *engine[F]) scatterRows(dst, src kernel.Buffer, rows []int32, width int) {
	to := kernel.View[F](dst)
	from := kernel.View[F](src)
	tasks := threadsFor(cost(len(rows), width, elementCost))
	spread(tasks, tasks, func(task int) {
		for i, r := range rows {
			if r >= 0 && int(r)%tasks == task {
				sum := row(to, int(r), width)
				e.Add(sum, sum, row(from, i, width))
			}
		}
	})
}

// SumRows implements kernel.Layers.
func (b *Backend) SumRows(sum kernel.Buffer, x kernel.Matrix) error {
	return guarded("SumRows", func() {
		rows := operandOf(x)
		b.single.sumOver(floats(sum), x.Rows, x.Cols, elementCost, func(w *worker[float32], partial []float32, i int) {
			w.Add(partial, partial, w.readRow(&w.staged[0], &rows, i, x.Cols))
		})
	})
}

// sumOver adds to total, which may be absent, what add gives for each of n items.
// The items are summed in parts, which depend on n alone.
func (e *engine[F]) sumOver(total []F, n, width, costEach int, add func(w *worker[F], partial []F, i int)) {
	const leastItems, mostParts = 32, 64
	parts := min(ceilDiv(n, leastItems), mostParts)
	scratch := e.borrow()
	defer e.giveBack(scratch)
	partials := scratch.partial.take(parts * width)
	e.each(parts, threadsFor(cost(n, width, costEach)), func(w *worker[F], part int) {
		partial := w.sums.zeros(width)
		for i, end := share(n, 1, parts, part); i < end; i++ {
			add(w, partial, i)
		}
		copy(row(partials, part, width), partial)
	})
	for part := 0; part < parts && total != nil; part++ {
		e.Add(total[:width], total, row(partials, part, width))
	}
}
