//go:build gpu

package cuda

import (
	"slices"

	"github.com/logitless/logitless/internal/cuda/driver"
	"github.com/logitless/logitless/internal/kernel"
)

// mostPartRows are enough for a forward product to outlast the reading of its weight.
const mostPartRows = 8 * tileRows

// distillRoutes are the three users of Distill's scratch. Both heads keep float32
// logits for a part of a block at a time. The gradient, in half or a quarter of
// the room, is gathered for the whole block, since each block reads and writes all of dW.
type distillRoutes struct{ student, teacher, backward route }

func (b *Backend) distillRoutes(student, teacher kernel.HeadShape) distillRoutes {
	r := distillRoutes{
		b.route(student, kernel.ScorePass), b.route(teacher, kernel.ScorePass), b.route(student, kernel.TrainPass),
	}
	r.student.keepsLogits, r.teacher.keepsLogits = true, true
	return r
}

// sizes lists the pieces of the student, the teacher and the backward pass. A head's
// settingsPiece holds its summaries, and the student's blockPiece the sums by segment.
func (r distillRoutes) sizes(blockRows, partRows int) []int {
	student := r.student.sizes(partRows)
	teacher := r.teacher.sizes(partRows)
	backward := r.backward.sizes(blockRows)
	student[settingsPiece], teacher[settingsPiece] = bytesOf[summary](partRows), bytesOf[summary](partRows)
	student[blockPiece] = partRows * ceilDiv(r.student.Vocab, segment) * termsBytes
	backward[partialsPiece], backward[productsPiece] = 0, 0
	backward[blockPiece] = blockRows * r.backward.stride() * r.backward.operandType.Size()
	return slices.Concat(student, teacher, backward)
}

func (r distillRoutes) bytes(blockRows, partRows int) int {
	return driver.ScratchSize(r.sizes(blockRows, partRows)...)
}

// rows returns the longest blocks and parts that fit, with about four parts or more to a block.
func (r distillRoutes) rows(budget int) (blockRows, partRows int) {
	wholeTiles := func(rows int) int {
		if rows < tileRows {
			return max(rows, 1)
		}
		return rows / tileRows * tileRows
	}
	partRows = wholeTiles(largestFitting(mostPartRows, func(rows int) bool { return r.bytes(4*rows, rows) <= budget }))
	blockRows = wholeTiles(largestFitting(mostRows, func(rows int) bool { return r.bytes(rows, partRows) <= budget }))
	return blockRows, partRows
}

// DistillWorkspace implements kernel.Distiller.
func (b *Backend) DistillWorkspace(student, teacher kernel.HeadShape) int {
	return b.distillRoutes(student, teacher).bytes(1, 1)
}

// distiller is a call of Distill.
type distiller struct {
	student, teacher forward
	*trainer
	distill *kernel.DistillJob
}

// Distill implements kernel.Distiller. The gradient needs nothing from the host, so all the work is queued at once.
func (b *Backend) Distill(job *kernel.DistillJob) error {
	if _, err := b.OperandType(job.Student.FullType); err != nil {
		return err
	}
	return b.dev.Do(func(c *driver.Call) {
		d := b.newDistiller(c, job)
		if !c.OK() {
			return
		}
		d.clearGrads()
		divergences, mapped := driver.Mapped[float32](c, len(job.Divergences))
		for first := 0; first < len(divergences); first += d.capacity {
			d.distillBlock(first, min(d.capacity, len(divergences)-first), mapped.Add(4*first))
		}
		if c.SyncToMark() {
			for i, divergence := range divergences {
				job.Divergences[i] = float64(divergence)
			}
		}
	})
}

func (b *Backend) newDistiller(c *driver.Call, job *kernel.DistillJob) *distiller {
	routes := b.distillRoutes(job.Student.HeadShape, job.Teacher.HeadShape)
	budget, err := kernel.Budget(job.Student.Workspace, routes.bytes(1, 1), defaultTrainWorkspace)
	if err != nil {
		c.Failf("%w", err)
		return nil
	}
	student, teacher := b.newHead(c, &job.Student, routes.student), b.newHead(c, &job.Teacher, routes.teacher)
	backward := b.newHead(c, &job.Student, routes.backward)
	blockRows, partRows := routes.rows(budget)
	backward.capacity = min(blockRows, job.Student.X.Len/student.H)
	student.capacity = min(partRows, backward.capacity)
	teacher.capacity = student.capacity

	sizes := routes.sizes(backward.capacity, student.capacity)
	if !job.Grads.DX.Present() {
		clear(sizes[2*pieceCount:])
	}
	scratch := c.Scratch(sizes...)
	for i, h := range []*head{student, teacher, backward} {
		h.scratch = scratch[i*pieceCount:][:pieceCount]
		h.slab = h.stride()
		h.settleRoute()
	}
	c.Record(student.name(), driver.ScratchSize(sizes...))
	return &distiller{
		student: forward{head: student, keep: keepLogits}, teacher: forward{head: teacher, keep: keepLogits},
		trainer: newTrainer(backward, &kernel.TrainJob{Grads: job.Grads}), distill: job,
	}
}

// distillBlock marks the point at which the block's divergences are written.
func (d *distiller) distillBlock(first, count int, divergences driver.Ptr) {
	if d.dx != 0 {
		// Each row of the block is its own gradient, whole and in place.
		grads, mapped := driver.Mapped[rowGrad](d.c, count)
		for r := range grads {
			grads[r] = rowGrad{Source: int32(r), Factor: 1, TargetID: -1}
		}
		d.fetchRows(first, count, mapped, bytesOf[rowGrad](count))
	}
	for r := 0; r < count; r += d.student.capacity {
		d.part(first+r, min(d.student.capacity, count-r), r, divergences.Add(4*r))
	}
	d.c.Mark()
	if d.dx != 0 {
		d.multiplyBackward(d.blockMatrix(), count)
	}
}

// part takes the live rows from first on to their divergences, and to the block's gradient from row r on.
func (d *distiller) part(first, count, r int, divergences driver.Ptr) {
	p := distillParams{
		Student: d.student.keepBlock(first, count), Teacher: d.teacher.keepBlock(first, count),
		Mix: d.distill.Mix, Weight: d.distill.Weight, Squash: d.squash,
		Sums: d.student.scratch[blockPiece], Segments: ceilDiv(d.Vocab, segment), Count: count,
		Divergences: divergences, Exact: driver.Bool(d.dBias != 0),
		Block: d.scratch[blockPiece].Add(r * d.stride() * d.operandType.Size()), Stride: d.stride(),
	}
	module := typed("distill.cu", d.operandType)
	grid := d.segments(count)
	driver.LaunchStruct(d.c, module.Kernel("sum_segments"), grid, p)
	driver.LaunchStruct(d.c, module.Kernel("sum_rows"), warpEach(count), p)
	if p.Mix != 0 && p.Block != 0 {
		driver.LaunchStruct(d.c, module.Kernel("differentiate"), grid, p)
	}
	if d.dBias != 0 {
		d.addColumns(floatMatrix(p.Teacher.Kept.U, p.Teacher.Kept.Stride), count)
	}
}

// keepBlock leaves the logits and the summaries of some live rows in the scratch.
func (f forward) keepBlock(first, count int) distillSide {
	f.fetchRows(first, count, 0, 0)
	f.hidden = f.hiddenOf(first, count)
	f.multiply(0, count)
	f.merge(0, count, f.scratch[settingsPiece], 0)
	return distillSide{f.kept(), f.scratch[rowsPiece], f.scratch[settingsPiece]}
}
