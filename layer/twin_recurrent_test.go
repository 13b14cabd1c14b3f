package layer_test

import (
	"math"
	"slices"

	"github.com/logitless/logitless/layer"
)

func (b twins) convolution(name string, x *twin, taps int, option layer.LinearOption) *twin {
	return &twin{b.Convolution(name, x.Value, taps, option), func(s *sequence) (rows matrix) {
		zeros := slices.Repeat(vector{s.constant(0)}, x.Width())
		padded := append(slices.Repeat(matrix{zeros}, taps-1), s.of(x)...)
		for position := range s.ids {
			var y vector
			for c, weights := range rowsOf(s.weights[b.prefix+name+".weight"], taps) {
				y = append(y, s.dot(weights, each(padded[position:], func(row vector) *scalar { return row[c] })))
			}
			if option == layer.Bias {
				y = zip(y, s.weights[b.prefix+name+".bias"], s.plus)
			}
			rows = append(rows, y)
		}
		return rows
	}}
}

func (s *sequence) unit(x vector) vector {
	scale := s.apply(func(squares float64) float64 { return 1 / math.Sqrt(squares+1e-6) }, s.dot(x, x))
	return each(x, func(x *scalar) *scalar { return s.times(x, scale) })
}

func softplus(x float64) float64 { return math.Log1p(math.Exp(x)) }

func (b twins) deltaRule(name string, q, k, v, step, write *twin) *twin {
	keyHeads, heads := k.Width()/headDim, step.Width()
	value := b.DeltaRule(name, layer.Delta{
		Q: q.Value, K: k.Value, V: v.Value, KeyHeads: keyHeads, Step: step.Value, Write: write.Value,
	})
	return &twin{value, func(s *sequence) matrix {
		rows := make(matrix, len(s.ids))
		for column := range v.Width() {
			head := column * heads / v.Width()
			rate := s.apply(math.Exp, s.weights[b.prefix+name+".A_log"][head])
			bias := s.weights[b.prefix+name+".dt_bias"][head]
			memory := slices.Repeat(vector{s.constant(0)}, headDim)
			for t := range rows {
				query := s.unit(rowsOf(s.of(q)[t], headDim)[head*keyHeads/heads])
				key := s.unit(rowsOf(s.of(k)[t], headDim)[head*keyHeads/heads])
				elapsed := s.times(rate, s.apply(softplus, s.plus(s.of(step)[t][head], bias)))
				decay := s.apply(func(x float64) float64 { return math.Exp(-x) }, elapsed)
				memory = each(memory, func(x *scalar) *scalar { return s.times(x, decay) })
				miss := s.mix(vector{s.of(v)[t][column], s.dot(memory, key)}, 1, -1)
				written := s.times(miss, s.apply(sigmoid, s.of(write)[t][head]))
				memory = zip(memory, key, func(x, k *scalar) *scalar { return s.plus(x, s.times(k, written)) })
				rows[t] = append(rows[t], s.mix(vector{s.dot(memory, query)}, 1/math.Sqrt(headDim)))
			}
		}
		return rows
	}}
}
