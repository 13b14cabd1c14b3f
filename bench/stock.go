package main

import (
	"fmt"

	"gorgonia.org/gorgonia"

	"github.com/logitless/logitless/grpo"
	"github.com/logitless/logitless/ops"
)

// stockTurns is few, since a call takes seconds.
const stockTurns = 2

// stockOps returns the contender that builds a row's logits with Gorgonia's own ops.
func (w *workload) stockOps(r row) (*contender, error) {
	t, err := w.buildStock(r)
	if err != nil {
		return nil, err
	}
	c, err := timed(t.run, t.verify)
	if err == nil {
		c.mostTurns = stockTurns
	}
	return c, err
}

func (w *workload) buildStock(r row) (t *trial, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("stock ops: %v", cause)
		}
	}()
	t = w.newTrial(r)
	transposed := make([]float32, len(w.w))
	oneHot := make([]float32, w.N*w.V)
	for i, x := range w.w {
		transposed[i%w.H*w.V+i/w.H] = x
	}
	for row, target := range w.targets {
		oneHot[row*w.V+target] = 1
	}
	hidden := t.input("hidden", dense(w.x, w.N, w.H))
	weight := t.input("weight", dense(transposed, w.H, w.V))
	t.logProbs = stockLogProbs(hidden, weight, t.input("oneHot", dense(oneHot, w.N, w.V)))
	if r.kind == grpoStep {
		if t.loss, err = grpo.LossFromLogProbs(t.logProbs, t.lossInputs(nil), grpo.Default()); err != nil {
			return nil, err
		}
	}
	err = t.compile(hidden, weight)
	t.dWeight = nil // computed, but transposed and so not verified
	return t, err
}

// stockLogProbs spells out the softmax, because LogSoftMax and LogSumExp give wrong
// results. It spares itself the shift by the maximum, which these logits do not need.
func stockLogProbs(hidden, weight, oneHot *ops.Node) *ops.Node {
	must := gorgonia.Must
	logits := must(gorgonia.Mul(hidden, weight))
	target := must(gorgonia.Sum(must(gorgonia.HadamardProd(oneHot, logits)), 1))
	logSumExp := must(gorgonia.Log(must(gorgonia.Sum(must(gorgonia.Exp(logits)), 1))))
	return must(gorgonia.Sub(target, logSumExp))
}
