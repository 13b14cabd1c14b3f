package main

import (
	"math"
	"slices"
	"sync"
)

// exactRow is one row's softmax in float64, by plain loops.
type exactRow struct {
	row                int
	logits             []float64
	logSumExp, entropy float64
	direction          []float64 // the gradient of the target's log-probability by the hidden state
}

func (e *exactRow) logProb(id int) float64 { return e.logits[id] - e.logSumExp }

func (w *workload) hidden(row int) []float32 { return w.x[row*w.H:][:w.H] }
func (w *workload) token(id int) []float32   { return w.w[id*w.H:][:w.H] }

func dot(a, b []float32) (sum float64) {
	for i, x := range a {
		sum += float64(x) * float64(b[i])
	}
	return sum
}

func addScaled[F float32 | float64](sum []float64, factor float64, x []F) {
	for i := range sum {
		sum[i] += factor * float64(x[i])
	}
}

func (w *workload) exactRows(rows []int) []exactRow {
	exact := make([]exactRow, len(rows))
	for i, row := range rows {
		e := exactRow{row: row, logits: make([]float64, w.V), direction: make([]float64, w.H)}
		inParallel(w.V, func(lo, hi int) {
			for id := lo; id < hi; id++ {
				e.logits[id] = dot(w.hidden(row), w.token(id))
			}
		})
		var sum float64
		for _, z := range e.logits {
			sum += math.Exp(z) // logits this small need no shift
		}
		e.logSumExp = math.Log(sum)
		addScaled(e.direction, 1, w.token(w.targets[row]))
		var merging sync.Mutex
		inParallel(w.V, func(lo, hi int) {
			mean := make([]float64, w.H)
			entropy := 0.0
			for id := lo; id < hi; id++ {
				p := math.Exp(e.logProb(id))
				entropy -= p * e.logProb(id)
				addScaled(mean, p, w.token(id))
			}
			merging.Lock()
			defer merging.Unlock()
			e.entropy += entropy
			addScaled(e.direction, -1, mean)
		})
		exact[i] = e
	}
	return exact
}

// descending returns the log-probabilities, the largest first.
func (e *exactRow) descending() []float64 {
	sorted := slices.Sorted(slices.Values(e.logits))
	slices.Reverse(sorted)
	for i := range sorted {
		sorted[i] -= e.logSumExp
	}
	return sorted
}

// nucleus returns the mass that top-p keeps.
func (e *exactRow) nucleus(p float64) (mass float64) {
	for _, logProb := range e.descending() {
		if mass > p {
			break
		}
		mass += math.Exp(logProb)
	}
	return mass
}

// weightGradient returns one token's row of dW, given the derivative of the cost by
// each row's log-probability. A float64 logsumexp of every row would cost a whole
// product, so those come from the no-upstream pass, which the sampled rows verify.
func (w *workload) weightGradient(id int, upstream func(row int) float64) []float64 {
	gradient := make([]float64, w.H)
	for row, target := range w.targets {
		x := w.hidden(row)
		logSumExp := dot(x, w.token(target)) - float64(w.logProbs[row])
		dz := -math.Exp(dot(x, w.token(id)) - logSumExp)
		if target == id {
			dz++
		}
		addScaled(gradient, upstream(row)*dz, x)
	}
	return gradient
}
