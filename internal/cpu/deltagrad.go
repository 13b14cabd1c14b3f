package cpu

import "github.com/logitless/logitless/internal/kernel"

// deltaGrad is the sweeps of a kernel.DeltaRuleGradJob, in its letters, for one value head of one family.
type deltaGrad struct {
	*deltaHead
	grads    *kernel.DeltaRuleGradJob
	dOut, dv headColumns
	dq, dk   matrix[float32]

	// Sweep 1 leaves p and r in the first two. Sweep 2 replaces p by e, and leaves u in the third.
	errors, reads, pulls matrix[float32]
	anchors              kernel.Matrix
}

// DeltaRuleGrad implements kernel.Layers.
func (b *Backend) DeltaRuleGrad(job kernel.DeltaRuleGradJob) error {
	return guarded("DeltaRuleGrad", func() {
		pieces := job.Pieces(make([]kernel.Piece, job.Len()))
		starts := prompts(pieces)
		group := job.Heads / job.KeyHeads
		for i := range job.V.Rows {
			clear(floats(job.DQ.Row(i)))
			clear(floats(job.DK.Row(i)))
		}
		threads := threadsFor(cost(job.V.Rows, job.StateWidth(), 4*elementCost))
		b.single.each(len(starts)*job.KeyHeads, threads, func(w *worker[float32], task int) {
			keyHead := task % job.KeyHeads
			for head := keyHead * group; head < (keyHead+1)*group; head++ {
				g := newDeltaGrad(w, &job, keyHead, head)
				f := g.family(pieces, starts[task/job.KeyHeads], 1)
				f.forwards(func(row int) { g.recall(f.state, row) })
				f.backwards(w.engine, func(row int) { g.valueGrad(f.state, row) })
				f.forwards(func(row int) { g.queryGrad(f.state, row) })
				f.backwards(w.engine, func(row int) { g.keyGrad(f.state, row) })
			}
		})
	})
}

func newDeltaGrad(w *worker[float32], job *kernel.DeltaRuleGradJob, keyHead, head int) *deltaGrad {
	vectors, anchors := job.WorkParts()
	ofValues := func(m kernel.Matrix) matrix[float32] { return view(m).from(0, head*job.ValueDim) }
	ofKeys := func(m kernel.Matrix) matrix[float32] { return view(m).from(0, keyHead*job.KeyDim) }
	return &deltaGrad{
		deltaHead: newDeltaHead(w, &job.DeltaRuleJob, head), grads: job,
		dOut: columnsOf(job.DOut, head, job.ValueDim, &w.staged[3]),
		dv:   columnsOf(job.DV, head, job.ValueDim, &w.staged[4]),
		dq:   ofKeys(job.DQ), dk: ofKeys(job.DK),
		errors: ofValues(vectors[0]), reads: ofValues(vectors[1]), pulls: ofValues(vectors[2]), anchors: anchors,
	}
}

// anchor returns where S is kept after a row, or nil if it is not.
func (g *deltaGrad) anchor(i int) []float32 {
	if (i+1)%kernel.DeltaAnchorRows != 0 {
		return nil
	}
	return row(floats(g.anchors.Row(i/kernel.DeltaAnchorRows)), g.head, g.job.KeyDim*g.job.ValueDim)
}

// recall is sweep 1.
func (g *deltaGrad) recall(state []float32, row int) {
	gates := g.gates(row)
	g.probe(g.reads.row(row, g.v.size), state, g.at(&g.q, row), gates.decay)
	g.advance(state, g.errors.row(row, g.v.size), row, gates)
	copy(g.anchor(row), state)
}

// valueGrad is sweep 2. After H, its state holds the gradient of g.
func (g *deltaGrad) valueGrad(state []float32, row int) {
	dLogDecay := &state[len(state)-1]
	if anchor := g.anchor(row); anchor != nil {
		*dLogDecay = float32(g.dotOf(anchor, state))
	}
	gates := g.gates(row)
	k := g.at(&g.k, row)
	dOut := g.at(&g.dOut, row)
	predicted := g.errors.row(row, g.v.size)
	e := g.errorOf(predicted, row)
	pull := g.pulls.row(row, g.v.size)

	later := g.dotOf(g.probe(pull, state, k, 1), e)
	g.update(state, 1, g.at(&g.q, row), dOut, 1)
	g.probe(pull, state, k, 1)
	g.update(state, gates.decay, k, pull, -gates.decay*gates.strength)

	strength := float64(gates.strength)
	*dLogDecay += float32(g.dotOf(dOut, g.reads.row(row, g.v.size)) - strength*(g.dotOf(predicted, pull)+later))
	if gates.decay == 0 {
		*dLogDecay = 0
	}
	g.writeGateGrads(row, gates, float64(*dLogDecay), g.dotOf(pull, e))
	copy(predicted, e)

	dv := rowRoom(g.dv.scratch, &g.dv.operand, row, g.v.size)
	copy(dv, pull)
	g.Scale(dv, gates.strength)
	g.writeRow(&g.dv.operand, row, dv)
}

func (g *deltaGrad) writeGateGrads(row int, gates deltaGates, dLogDecay, dStrength float64) {
	floats(g.grads.DStep.Row(row))[g.head] = float32(dLogDecay * -gates.rate * sigmoid(gates.step))
	floats(g.grads.DRate.Row(row))[g.head] = float32(dLogDecay * gates.logDecay)
	floats(g.grads.DWrite.Row(row))[g.head] = float32(dStrength) * gates.strength * (1 - gates.strength)
}

// queryGrad is sweep 3.
func (g *deltaGrad) queryGrad(state []float32, row int) {
	gates := g.gates(row)
	g.addProbe(g.dk, row, state, g.pulls.row(row, g.v.size), -gates.decay*gates.strength)
	g.update(state, gates.decay, g.errors.row(row, g.v.size), g.at(&g.k, row), gates.strength)
	g.addProbe(g.dq, row, state, g.at(&g.dOut, row), 1)
}

// keyGrad is sweep 4.
func (g *deltaGrad) keyGrad(state []float32, row int) {
	gates := g.gates(row)
	g.update(state, 1, g.at(&g.dOut, row), g.at(&g.q, row), 1)
	g.addProbe(g.dk, row, state, g.errors.row(row, g.v.size), gates.strength)
	g.update(state, gates.decay, g.pulls.row(row, g.v.size), g.at(&g.k, row), -gates.decay*gates.strength)
}

func (g *deltaGrad) addProbe(to matrix[float32], row int, m, x []float32, scale float32) {
	sum := to.row(row, g.k.size)
	g.Add(sum, sum, g.probe(g.edge.take(len(sum)), m, x, scale))
}
