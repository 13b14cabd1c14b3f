package program

import (
	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/internal/params"
)

// Adapter is LoRA: it adds Scale·(x·Aᵀ)·Bᵀ to the results of some linear layers.
type Adapter struct {
	Scale float64
	Pairs map[*params.Tensor]LowRank // by the layer's weight
}

// LowRank is the two matrices of one layer: A is [rank,inputs] and B is [outputs,rank].
type LowRank struct{ A, B *params.Tensor }

// adapt follows each product that has a pair with two more.
func adapt(code []*instruction, narrow kernel.DType, a Adapter) []*instruction {
	e := newEmitter(narrow)
	for _, ins := range code {
		l, ok := ins.op.(linear)
		if !ok || a.Pairs[l.weights[0]].A == nil {
			e.code = append(e.code, ins)
			continue
		}
		e.at = ins.origin
		pair, x, y := a.Pairs[l.weights[0]], ins.in[0], ins.out[0]
		base, low := e.value(y.Width, y.dtype), e.value(pair.A.Shape[0], narrow)
		e.linear(l, base, x, ins.addend)
		e.linear(linear{weights: listOf(pair.A)}, low, x, nil)
		e.linear(linear{weights: listOf(pair.B)}, y, e.scale(low, a.Scale), base)
	}
	return e.code
}
