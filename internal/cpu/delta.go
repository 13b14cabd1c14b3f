package cpu

import (
	"math"

	"github.com/logitless/logitless/internal/kernel"
)

// deltaHead is one value head of a kernel.DeltaRuleJob, on one worker. Its S is row-major.
type deltaHead struct {
	*worker[float32]
	job     *kernel.DeltaRuleJob
	head    int
	q, k, v headColumns
}

// headColumns is one head of a matrix, and where a row of it is widened.
type headColumns struct {
	operand[float32]
	size    int
	scratch *buffer[float32]
}

func columnsOf(m kernel.Matrix, head, size int, scratch *buffer[float32]) headColumns {
	return headColumns{operandOf(m.Columns(head*size, (head+1)*size)), size, scratch}
}

func newDeltaHead(w *worker[float32], job *kernel.DeltaRuleJob, head int) *deltaHead {
	keyHead := head / (job.Heads / job.KeyHeads)
	return &deltaHead{
		worker: w, job: job, head: head,
		q: columnsOf(job.Q, keyHead, job.KeyDim, &w.staged[0]),
		k: columnsOf(job.K, keyHead, job.KeyDim, &w.staged[1]),
		v: columnsOf(job.V, head, job.ValueDim, &w.staged[2]),
	}
}

func (h *deltaHead) at(c *headColumns, row int) []float32 {
	return h.readRow(c.scratch, &c.operand, row, c.size)
}

// deltaGates are those of one row and head.
type deltaGates struct {
	decay, strength float32 // eᵍ and β
	logDecay        float64 // g
	rate, step      float64
}

func (h *deltaHead) gates(row int) (g deltaGates) {
	g.rate = math.Exp(float64(floats(h.job.LogRate)[h.head]))
	g.step = float64(element(h.job.Step, row, h.head) + floats(h.job.StepBias)[h.head])
	g.logDecay = -g.rate * (max(g.step, 0) + math.Log1p(math.Exp(-math.Abs(g.step))))
	g.decay = float32(math.Exp(g.logDecay))
	g.strength = sigmoid(element(h.job.Write, row, h.head))
	return g
}

func element(m kernel.Matrix, row, column int) float32 {
	if m.Type == kernel.BFloat16 {
		return kernel.View[kernel.BF16](m.Buffer)[row*m.Stride+column].Float32()
	}
	return floats(m.Buffer)[row*m.Stride+column]
}

// probe sets out to scale·mᵀx, and returns it.
func (h *deltaHead) probe(out, m, x []float32, scale float32) []float32 {
	clear(out)
	h.AddWeighted(out, x, m[:len(x)*len(out)], len(out))
	h.Scale(out, scale)
	return out
}

// update sets m to keep·m + scale·left·rightᵀ.
func (h *deltaHead) update(m []float32, keep float32, left, right []float32, scale float32) {
	h.AddOuter(m[:len(left)*len(right)], left, right, keep, scale)
}

// advance takes S through one position, and leaves its prediction of v in predicted.
func (h *deltaHead) advance(state, predicted []float32, row int, g deltaGates) {
	k := h.at(&h.k, row)
	h.probe(predicted, state, k, g.decay)
	h.update(state, g.decay, k, h.errorOf(predicted, row), g.strength)
}

func (h *deltaHead) errorOf(predicted []float32, row int) []float32 {
	e := h.edge.take(len(predicted))
	copy(e, h.at(&h.v, row))
	h.AddScaled(e, predicted, -1)
	return e
}

// family has room for S, and for so many numbers after it.
func (h *deltaHead) family(pieces []kernel.Piece, prompt kernel.Piece, carried int) *family {
	size := h.job.KeyDim*h.job.ValueDim + carried
	return &family{pieces, prompt, h.block.take(size), h.spare.take(size)}
}

// DeltaRule implements kernel.Layers.
func (b *Backend) DeltaRule(job kernel.DeltaRuleJob) error {
	return guarded("DeltaRule", func() {
		pieces := job.Pieces(make([]kernel.Piece, job.Len()))
		starts := pieces
		if !job.States.Present() {
			starts = prompts(pieces)
		}
		threads := threadsFor(cost(job.V.Rows, job.StateWidth(), elementCost))
		b.single.each(len(starts)*job.Heads, threads, func(w *worker[float32], task int) {
			newDeltaHead(w, &job, task%job.Heads).forward(pieces, starts[task/job.Heads])
		})
	})
}

func (h *deltaHead) forward(pieces []kernel.Piece, start kernel.Piece) {
	out := columnsOf(h.job.Out, h.head, h.job.ValueDim, &h.staged[3])
	f := h.family(pieces, start, 0)
	step := func(row int) {
		y := rowRoom(out.scratch, &out.operand, row, out.size)
		h.advance(f.state, y, row, h.gates(row))
		h.writeRow(&out.operand, row, h.probe(y, f.state, h.at(&h.q, row), 1))
	}
	if !h.job.States.Present() {
		f.forwards(step)
		return
	}
	if start.Before != kernel.SpareRow {
		f.state = row(floats(h.job.States.Row(int(start.Before))), h.head, len(f.state))
	}
	if start.Position == 0 {
		clear(f.state)
	}
	stepDown(start, step)
}
