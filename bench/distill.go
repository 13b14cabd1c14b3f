package main

import (
	"math"
	"sync"

	"github.com/logitless/logitless/ops"
)

// The teacher has the student's weight and twice its hidden states, so twice its logits.
const teacherScale = 2

func (t *trial) addDistill(student ops.Head, hidden *ops.Node, opts []ops.Option) error {
	x := make([]float32, t.n*t.H)
	for i := range x {
		x[i] = teacherScale * t.x[i]
	}
	teacherHidden, err := t.on.Upload(dense(x, t.n, t.H))
	if err != nil {
		return err
	}
	t.cost, err = ops.Distill(student, hidden, student, t.input("teacher", teacherHidden), t.mix, opts...)
	return err
}

// distillError is gradientError for Distill, and covers the hidden states alone.
func (t *trial) distillError() (float64, error) {
	var g gap
	for i := range t.exact {
		e := &t.exact[i]
		got, err := t.readRow(t.dHidden, e.row)
		if err != nil {
			return 0, err
		}
		for j, want := range t.throughWeight(e.distillGradient(t.mix)) {
			g.add(float64(got[j]), want/float64(t.n))
		}
	}
	return g.relative(), nil
}

// distillGradient returns that of the row's divergence by the student's logits.
func (e *exactRow) distillGradient(mix float64) []float64 {
	var teacherSum, mean float64
	for _, z := range e.logits {
		teacherSum += math.Exp(teacherScale * z)
	}
	dz := make([]float64, len(e.logits))
	for id, z := range e.logits {
		student := math.Exp(e.logProb(id))
		teacher := math.Exp(teacherScale*z) / teacherSum
		switch mix {
		case 0:
			dz[id] = -teacher
		case 1:
			dz[id] = student * math.Log(student/teacher)
		default:
			dz[id] = (1 - mix) * student * math.Log(student/(mix*teacher+(1-mix)*student))
		}
		mean += dz[id]
	}
	for id := range dz {
		dz[id] -= mean * math.Exp(e.logProb(id))
	}
	return dz
}

// throughWeight returns Σ dz_v·W_v.
func (w *workload) throughWeight(dz []float64) []float64 {
	sum := make([]float64, w.H)
	var merging sync.Mutex
	inParallel(w.V, func(lo, hi int) {
		part := make([]float64, w.H)
		for id := lo; id < hi; id++ {
			addScaled(part, dz[id], w.token(id))
		}
		merging.Lock()
		defer merging.Unlock()
		addScaled(sum, 1, part)
	})
	return sum
}
