package main

import (
	"cmp"
	"fmt"
	"math"

	"gorgonia.org/tensor"

	"github.com/logitless/logitless/grpo"
	"github.com/logitless/logitless/internal/device"
	"github.com/logitless/logitless/internal/graph"
	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/ops"
)

// gap is the largest difference between two lists. A NaN stays.
type gap struct{ most, scale float64 }

func (g *gap) add(got, want float64) {
	g.most = max(g.most, math.Abs(got-want))
	g.scale = max(g.scale, math.Abs(want))
}

func (g *gap) relative() float64 { return g.most / g.scale }

// verify compares the last run with float64.
func (t *trial) verify() (found findings, err error) {
	if t.loss != nil {
		if m := t.loss.Metrics(); m.ClippedLow+m.ClippedHigh > 0 {
			return found, fmt.Errorf("%d tokens were clipped, which spares work", m.ClippedLow+m.ClippedHigh)
		}
	}
	if t.kind == distill { // its one result is a mean over all rows
		gradient, err := t.distillError()
		return findings{GradientError: &gradient}, err
	}
	result, err := t.resultError()
	found.Error = &result
	if err != nil || t.cost == nil {
		return found, err
	}
	gradient, err := t.gradientError()
	found.GradientError = &gradient
	return found, err
}

// eachSampled visits the sampled rows that the graph has, with their last place in it.
func (t *trial) eachSampled(visit func(e *exactRow, at int)) {
	for i := range t.exact {
		if e := &t.exact[i]; e.row < t.n {
			visit(e, e.row+(t.n-1)/t.N*t.N)
		}
	}
}

func (t *trial) resultError() (float64, error) {
	var err error
	read := func(n *ops.Node) []float64 {
		if n == nil {
			return nil
		}
		values, readErr := ops.Values[float64](n)
		err = cmp.Or(err, readErr)
		return values
	}
	logProbs, entropy, cost := read(t.logProbs), read(t.entropy), read(t.cost)
	ids, values, rank := read(t.ids), read(t.values), read(t.rank)
	if err != nil {
		return 0, err
	}
	var g gap
	mask := t.batch(t.row).mask
	t.eachSampled(func(e *exactRow, at int) {
		target := t.targets[e.row]
		if logProbs != nil && mask[e.row] {
			g.add(logProbs[at], e.logProb(target))
		}
		switch t.kind {
		case withEntropy:
			g.add(entropy[at], e.entropy)
		case candidates, rowCandidates:
			list := t.candidates
			if t.kind == rowCandidates {
				list = list[e.row*candidateCount:]
			}
			for k, id := range list[:candidateCount] {
				g.add(values[at*candidateCount+k], e.logits[id])
			}
		case sample:
			g.add(values[at], e.logProb(int(ids[at])))
		case sampleTopK:
			var mass float64
			for _, logProb := range e.descending()[:topK] {
				mass += math.Exp(logProb)
			}
			g.add(values[at], e.logProb(int(ids[at]))-math.Log(mass))
		case sampleTopP:
			g.add(values[at], e.logProb(int(ids[at]))-math.Log(e.nucleus(topP)))
		case topAndRank:
			sorted := e.descending()
			// Near ties may swap, so an id or a rank is judged by the value that it stands for.
			g.add(sorted[min(max(int(rank[at]), 1), t.V)-1], e.logProb(target))
			for k, want := range sorted[:topCount] {
				g.add(values[at*topCount+k], want)
				g.add(e.logProb(int(ids[at*topCount+k])), want)
			}
		case crossEntropy:
			// It has no result per row, so it answers for the no-upstream pass and for the mean of that.
			g.add(float64(t.workload.logProbs[e.row]), e.logProb(target))
			g.add(cost[0], -mean(t.workload.logProbs))
		}
	})
	return g.most, nil
}

func mean(values []float32) (m float64) {
	for _, x := range values {
		m += float64(x) / float64(len(values))
	}
	return m
}

// gradients returns the derivative of the cost by a row's log-probability, as if the
// rows were not repeated.
func (t *trial) upstream() func(row int, logProb float64) float64 {
	b := t.batch(t.row)
	live := float64(b.live())
	return func(row int, logProb float64) float64 {
		advantage := float64(b.advantages[row])
		ratio := math.Exp(logProb - float64(t.old[row]))
		switch t.kind {
		case anyUpstream:
			return advantage
		case crossEntropy:
			return -1 / live
		case userStep:
			return penalised{}.Term(grpo.Token{Ratio: ratio, Advantage: advantage}).DLogRatio / live
		default: // GRPO and CISPO agree where neither clips
			return -advantage * ratio / live
		}
	}
}

func (t *trial) gradientError() (float64, error) {
	var (
		hidden, weight gap
		err            error
	)
	compare := func(g *gap, gradient *ops.Node, at int, factor float64, want []float64) {
		got, readErr := t.readRow(gradient, at)
		err = cmp.Or(err, readErr)
		for i, x := range got {
			g.add(float64(x), factor*want[i])
		}
	}
	upstream := t.upstream()
	t.eachSampled(func(e *exactRow, at int) {
		compare(&hidden, t.dHidden, at, upstream(e.row, e.logProb(t.targets[e.row]))/float64(t.n/t.N), e.direction)
	})
	if t.dWeight == nil {
		return hidden.relative(), err
	}
	// The last token lies in a partial tile, and the other is a target in either batch.
	for _, id := range []int{t.V - 1, t.targets[t.N/(4*sequences)]} {
		want := t.weightGradient(id, func(row int) float64 { return upstream(row, float64(t.workload.logProbs[row])) })
		compare(&weight, t.dWeight, id, 1, want)
	}
	return max(hidden.relative(), weight.relative()), err
}

// readRow copies one row of a gradient, where ops.Values would copy gigabytes.
func (t *trial) readRow(n *ops.Node, row int) ([]float32, error) {
	value, ok := n.Value().(tensor.Tensor)
	if !ok {
		return nil, fmt.Errorf("%s has no value", n.Name())
	}
	backend := device.Handle(t.on).Backend()
	all, err := graph.BufferOf(backend, value)
	if err != nil {
		return nil, err
	}
	values := make([]float32, t.H)
	return values, backend.Copy(kernel.Host(values), all.Slice(row*t.H, (row+1)*t.H))
}
