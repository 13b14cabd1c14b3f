//go:build gpu

package cuda

import (
	"math"
	"slices"

	"github.com/logitless/logitless/internal/cuda/driver"
	"github.com/logitless/logitless/internal/cuda/kernels"
	"github.com/logitless/logitless/internal/kernel"
)

var rowsModule = kernels.Module{File: "rows.cu"}

// GatherRows implements kernel.Layers.
func (b *Backend) GatherRows(dst, src kernel.Buffer, rows []int32, width int) error {
	return b.gather(dst, src, kernel.Buffer{}, rows, width)
}

func (b *Backend) gather(dst, src, drawn kernel.Buffer, rows []int32, width int) error {
	return b.do(func(c *driver.Call) {
		gather := rowsModule.Kernel("gather_" + dst.Type.String() + "_from_" + src.Type.String())
		c.Launch(gather, awaiting(cells(len(rows), width, 4)),
			c.Ptr(dst), c.Ptr(src), float32s(c, drawn), driver.Table(c, rows), driver.Int(len(rows)), driver.Int(width))
	})
}

// ScatterRows implements kernel.Layers.
func (b *Backend) ScatterRows(dst, src kernel.Buffer, rows []int32, width int) error {
	return b.do(func(c *driver.Call) {
		plan := &b.layers.scatter
		plan.build(rows)
		to := c.Ptr(dst)
		order := driver.Upload(c, plan.order)
		// Sized for any ids, so that a later batch of this shape allocates nothing.
		partial := c.Scratch(maxPartials(len(rows)) * width * dst.Type.Size())[0]
		sum := func(from driver.Ptr, runs []rowRun) {
			c.Launch(rowsModule.Kernel("sumRuns_"+dst.Type.String()), cells(len(runs), width, 4),
				to, partial, from, order, driver.Upload(c, runs), driver.Int(len(runs)), driver.Int(width))
		}
		sum(pointer(c, src, dst.Type), plan.ofSource)
		sum(partial, plan.ofPartials)
	})
}

// rowSums is RowSums in rows.cu.
type rowSums struct {
	X                   matrix
	Partial             driver.Ptr
	Rows, Width, Groups int
}

// SumRows implements kernel.Layers.
func (b *Backend) SumRows(sum kernel.Buffer, x kernel.Matrix) error {
	const groupRows, mostGroups = 16, 256
	return b.do(func(c *driver.Call) {
		p := rowSums{
			X: b.either(c, x), Partial: c.Scratch(mostGroups * sum.Size())[0],
			Rows: x.Rows, Width: x.Cols, Groups: min(ceilDiv(x.Rows, groupRows), mostGroups),
		}
		driver.LaunchStruct(c, rowsModule.Kernel("sumGroups"), cells(p.Groups, x.Cols, 4), p)
		addColumns(c, sum, p.Partial, p.Groups)
	})
}

// addColumns adds that many rows of partial sums to sum.
func addColumns(c *driver.Call, sum kernel.Buffer, partial driver.Ptr, rows int) {
	const columns, threads = 8, 1024 // as in rows.cu
	c.Launch(rowsModule.Kernel("addColumns"), driver.Grid{X: ceilDiv(sum.Len, columns), Threads: threads},
		float32s(c, sum), partial, driver.Int(rows), driver.Int(sum.Len))
}

// rowRun is Run in rows.cu.
type rowRun struct{ target, begin, end int32 }

// scatterPlan groups the rows of a scatter by their target. A target with many
// rows, such as a padding token's, is summed in pieces and then the pieces are
// summed, so that no thread is left with thousands of rows.
type scatterPlan struct {
	order      []int32 // source rows by target, and then the numbers of the partial sums
	ofSource   []rowRun
	ofPartials []rowRun
	spare      []int32
}

// shortRun is the most rows that are never cut into pieces.
const shortRun = 32

// maxPartials bounds the pieces of n rows: a target that is cut has more than
// shortRun rows, and only its last piece has fewer.
func maxPartials(n int) int { return 2 * n / shortRun }

func (p *scatterPlan) build(rows []int32) {
	p.sort(rows)
	p.ofSource, p.ofPartials = p.ofSource[:0], p.ofPartials[:0]
	live := int32(len(p.order))
	for begin, end := int32(0), int32(0); begin < live; begin = end {
		target := rows[p.order[begin]]
		for end < live && rows[p.order[end]] == target {
			end++
		}
		if end-begin <= shortRun {
			p.ofSource = append(p.ofSource, rowRun{target, begin, end})
			continue
		}
		firstPartial := int32(len(p.order))
		piece := max(shortRun, int32(math.Sqrt(float64(end-begin)))) // both stages are then equally long
		for at := begin; at < end; at += piece {
			partial := int32(len(p.order)) - live
			p.order = append(p.order, partial)
			p.ofSource = append(p.ofSource, rowRun{^partial, at, min(at+piece, end)})
		}
		p.ofPartials = append(p.ofPartials, rowRun{target, firstPartial, int32(len(p.order))})
	}
}

// sort sets order to the indices of the live rows, by target and then by index.
// It is a radix sort, since a comparison sort would take longer than the kernels.
func (p *scatterPlan) sort(rows []int32) {
	p.order = p.order[:0]
	var highest int32
	for i, row := range rows {
		if row >= 0 {
			p.order = append(p.order, int32(i))
			highest = max(highest, row)
		}
	}
	from := p.order
	to := slices.Grow(p.spare[:0], len(p.order))[:len(p.order)]
	for shift := uint(0); highest>>shift > 0; shift += 8 {
		var next [256]int32
		for _, i := range from {
			next[byte(rows[i]>>shift)]++
		}
		var total int32
		for digit, count := range next {
			next[digit] = total
			total += count
		}
		for _, i := range from {
			digit := byte(rows[i] >> shift)
			to[next[digit]] = i
			next[digit]++
		}
		from, to = to, from
	}
	p.order, p.spare = from, to
}
