package layer_test

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/logitless/logitless/layer"
)

// twin is a layer's value, together with its definition in plain mathematics.
type twin struct {
	layer.Value
	define func(*sequence) matrix
}

// sequence is the oracle at work on one text.
type sequence struct {
	*tape
	weights   map[string]vector
	loraScale float64
	ids       []int
	known     map[*twin]matrix
}

func (s *sequence) of(x *twin) matrix {
	if s.known[x] == nil {
		s.known[x] = x.define(s)
	}
	return s.known[x]
}

func rowsOf(weights vector, width int) matrix { return slices.Collect(slices.Chunk(weights, width)) }

// product multiplies x by the named matrix, whose rows are as wide as x.
func (s *sequence) product(name string, x vector) vector {
	return each(rowsOf(s.weights[name], len(x)), func(row vector) *scalar { return s.dot(row, x) })
}

// twins builds both at once.
type twins struct {
	*layer.Builder
	prefix string
}

func (b twins) block(list string, i int) twins {
	return twins{b.Block(list, i), fmt.Sprintf("%s%s.%d.", b.prefix, list, i)}
}

func byRows(value layer.Value, x *twin, f func(*sequence, vector) vector) *twin {
	return &twin{value, func(s *sequence) matrix { return each(s.of(x), func(row vector) vector { return f(s, row) }) }}
}

func unary(value layer.Value, x *twin, f func(float64) float64) *twin {
	return byRows(value, x, func(s *sequence, row vector) vector {
		return each(row, func(x *scalar) *scalar { return s.apply(f, x) })
	})
}

func binary(value layer.Value, x, y *twin, f func(t *tape, x, y *scalar) *scalar) *twin {
	return &twin{value, func(s *sequence) matrix {
		return zip(s.of(x), s.of(y), func(xs, ys vector) vector {
			return zip(xs, ys, func(x, y *scalar) *scalar { return f(s.tape, x, y) })
		})
	}}
}

// lookUp gives row index(position, id) of a table.
func lookUp(value layer.Value, name string, index func(position, id int) int) *twin {
	return &twin{value, func(s *sequence) (rows matrix) {
		for position, id := range s.ids {
			rows = append(rows, rowsOf(s.weights[name], value.Width())[index(position, id)])
		}
		return rows
	}}
}

func (b twins) add(x, y *twin) *twin { return binary(b.Add(x.Value, y.Value), x, y, (*tape).plus) }

func sigmoid(x float64) float64 { return 1 / (1 + math.Exp(-x)) }

func silu(x float64) float64 { return x / (1 + math.Exp(-x)) }

func (b twins) linear(name string, x *twin, width int, opts ...layer.LinearOption) *twin {
	full := b.prefix + name
	return byRows(b.Linear(name, x.Value, width, opts...), x, func(s *sequence, row vector) (y vector) {
		if y = s.product(full+".weight", row); slices.Contains(opts, layer.Transposed) {
			for j := range y {
				y[j] = s.dot(row, each(rowsOf(s.weights[full+".weight"], width), func(w vector) *scalar {
					return w[j]
				}))
			}
		}
		if slices.Contains(opts, layer.Bias) {
			y = zip(y, s.weights[full+".bias"], s.plus)
		}
		if s.weights[full+".lora_A.weight"] == nil {
			return y
		}
		change := s.product(full+".lora_B.weight", s.product(full+".lora_A.weight", row))
		return zip(y, change, func(y, change *scalar) *scalar { return s.mix(vector{y, change}, 1, s.loraScale) })
	})
}

const eps = 0.1 // large, so that a row which is nearly constant stays well conditioned

// norm defines the norm that value is, whose kind shows in its weights.
func (b twins) norm(value layer.Value, name string, x *twin, opts ...layer.NormOption) *twin {
	return byRows(value, x, func(s *sequence, row vector) (y vector) {
		weight, bias := s.weights[b.prefix+name+".weight"], s.weights[b.prefix+name+".bias"]
		if weight == nil {
			weight = slices.Repeat(vector{s.constant(1)}, headDim)
		} else if slices.Contains(opts, layer.OnePlus) {
			weight = each(weight, func(w *scalar) *scalar { return s.plus(w, s.constant(1)) })
		}
		n := float64(len(weight))
		for head := range slices.Chunk(row, len(weight)) {
			if bias != nil {
				mean := s.scaledSum(head, 1/n)
				head = each(head, func(x *scalar) *scalar { return s.mix(vector{x, mean}, 1, -1) })
			}
			scale := s.apply(func(squares float64) float64 { return 1 / math.Sqrt(squares/n+eps) }, s.dot(head, head))
			if head = zip(head, weight,
				func(x, w *scalar) *scalar { return s.times(s.times(x, scale), w) }); bias != nil {
				head = zip(head, bias, s.plus)
			}
			y = append(y, head...)
		}
		return y
	})
}

func (b twins) split(x *twin, widths ...int) (parts []*twin) {
	end := 0
	for _, part := range b.Split(x.Value, widths...) {
		first := end
		end += part.Width()
		parts = append(parts, byRows(part, x, func(_ *sequence, row vector) vector {
			return row[first:][:part.Width()]
		}))
	}
	return parts
}

func (b twins) splitHeads(x *twin, first, second int) (parts []*twin) {
	bounds := []int{0, first, first + second}
	for i, part := range b.SplitHeads(x.Value, first, second) {
		parts = append(parts, byRows(part, x, func(_ *sequence, row vector) (y vector) {
			for head := range slices.Chunk(row, first+second) {
				y = append(y, head[bounds[i]:bounds[i+1]]...)
			}
			return y
		}))
	}
	return parts
}

func (b twins) join(x, y *twin) *twin {
	return &twin{b.Join(x.Value, y.Value), func(s *sequence) matrix {
		return zip(s.of(x), s.of(y), func(xs, ys vector) vector { return slices.Concat(xs, ys) })
	}}
}

func (b twins) gate(x, gates *twin) *twin {
	return &twin{b.Gate(x.Value, gates.Value), func(s *sequence) matrix {
		return zip(s.of(x), s.of(gates), func(xs, gs vector) (ys vector) {
			for i, x := range xs {
				ys = append(ys, s.times(x, gs[i*len(gs)/len(xs)]))
			}
			return ys
		})
	}}
}

func (b twins) rotary(x *twin, turned int, theta, amplitude float64) *twin {
	value := b.Rotary(x.Value, layer.Frequencies(turned, theta), layer.InHeadsOf(headDim), layer.Amplitude(amplitude))
	return &twin{value, func(s *sequence) (rows matrix) {
		for position, row := range s.of(x) {
			rows = append(rows, slices.Clone(row))
			for head := range slices.Chunk(rows[position], headDim) {
				for i := range turned / 2 {
					sin, cos := math.Sincos(float64(position) / math.Pow(theta, float64(2*i)/float64(turned)))
					sin, cos = amplitude*sin, amplitude*cos
					pair := vector{head[i], head[i+turned/2]}
					head[i], head[i+turned/2] = s.mix(pair, cos, -sin), s.mix(pair, sin, cos)
				}
			}
		}
		return rows
	}}
}

func (b twins) attention(q, k, v *twin, window int, scale float64) *twin {
	value := b.Attention(q.Value, k.Value, v.Value, q.Width()/headDim, layer.Window(window), layer.ScoreScale(scale))
	scale = cmp.Or(scale, 1/math.Sqrt(headDim))
	return &twin{value, func(s *sequence) matrix {
		rows := make(matrix, len(s.ids))
		for position, queries := range s.of(q) {
			oldest := max(position+1-cmp.Or(window, context), 0)
			for h, query := range rowsOf(queries, headDim) {
				first := h / (q.Width() / k.Width()) * headDim
				scores := each(s.of(k)[oldest:position+1], func(keys vector) *scalar {
					return s.mix(vector{s.dot(query, keys[first:])}, scale)
				})
				shares := each(s.logSoftmax(scores), func(x *scalar) *scalar { return s.apply(math.Exp, x) })
				for i := range headDim {
					column := each(s.of(v)[oldest:], func(values vector) *scalar { return values[first+i] })
					rows[position] = append(rows[position], s.dot(shares, column))
				}
			}
		}
		return rows
	}}
}

// sineGate is an op of one's own: sin(x)·z.
var sineGate = layer.Op{
	Name: "sineGate",
	Forward: func(y []float32, x [][]float32) {
		for i := range y {
			y[i] = float32(math.Sin(float64(x[0][i]))) * x[1][i]
		}
	},
	Backward: func(dx [][]float32, dy []float32, x [][]float32) {
		for i := range dy {
			sin, cos := math.Sincos(float64(x[0][i]))
			dx[0][i], dx[1][i] = dy[i]*float32(cos)*x[1][i], dy[i]*float32(sin)
		}
	},
	CUDA: `
__device__ void forward(Row y, const Row* x) {
	for (int i = threadIdx.x; i < y.width; i += blockDim.x) y[i] = sinf(x[0][i]) * x[1][i];
}
__device__ void backward(const Row* dx, Row dy, const Row* x) {
	for (int i = threadIdx.x; i < dy.width; i += blockDim.x) {
		dx[0][i] = dy[i] * cosf(x[0][i]) * x[1][i];
		dx[1][i] = dy[i] * sinf(x[0][i]);
	}
}`,
}
