package layer_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/logitless/logitless/layer"
)

const (
	vocab   = 13
	context = 24
	headDim = 4
)

// randomModel is an architecture of random layers on random earlier values, so it
// has the usual patterns that plans fuse, and near misses of them.
type randomModel struct {
	*rand.Rand
	smooth bool // no ReLU, whose gradient jumps when rounding moves its input across 0

	b      twins
	values []*twin
	names  int

	hidden     *twin
	head, bias string
}

func (m *randomModel) oneIn(n int) bool { return m.IntN(n) == 0 }

func (m *randomModel) name() string {
	m.names++
	return fmt.Sprint("layer", m.names)
}

func (m *randomModel) keep(x *twin) *twin {
	m.values = append(m.values, x)
	return x
}

// pick returns an earlier value, most often the latest.
func (m *randomModel) pick() *twin {
	if m.oneIn(3) {
		return m.values[m.IntN(len(m.values))]
	}
	return m.values[len(m.values)-1]
}

func (m *randomModel) linear(x *twin, width int) *twin {
	options := [][]layer.LinearOption{
		nil, nil, {layer.Bias}, {layer.Bias}, {layer.Transposed}, {layer.Bias, layer.Transposed},
	}
	return m.keep(m.b.linear(m.name(), x, width, options[m.IntN(len(options))]...))
}

// ofWidth returns an earlier value of a width, or a new projection of x.
func (m *randomModel) ofWidth(x *twin, width int) *twin {
	if other := m.values[m.IntN(len(m.values))]; other.Width() == width && m.oneIn(2) {
		return other
	}
	return m.linear(x, width)
}

func (m *randomModel) Build(b *layer.Builder) layer.Output {
	top := twins{Builder: b}
	table := b.Param("table", vocab, 8)
	m.b, m.head = top, "table"
	m.keep(lookUp(b.Embed(table), "table", func(_, id int) int { return id }))
	if m.oneIn(2) {
		m.keep(top.add(m.pick(), lookUp(b.EmbedPositions(b.Param("positions", context, 8)), "positions",
			func(position, _ int) int { return position })))
	}
	for range 3 + m.IntN(7) {
		if m.oneIn(2) {
			m.b = []twins{top, top.block("blocks", m.IntN(3)), top.block("blocks", m.IntN(3)),
				m.b.block("inner", 0)}[m.IntN(4)]
		}
		m.keep(m.layer(m.pick()))
	}
	last := m.values[len(m.values)-1]
	m.hidden = m.norm(m.b.add(m.linear(last, 8), m.ofWidth(m.pick(), 8)))
	out := layer.Output{Hidden: m.hidden.Value, Head: table, Context: context}
	if m.oneIn(2) {
		m.head, out.Head = "head", b.Param("head", vocab, 8)
	}
	if m.oneIn(2) {
		m.bias, out.HeadBias = "bias", b.Param("bias", vocab)
	}
	return out
}

func (m *randomModel) layer(x *twin) *twin {
	b := m.b
	switch m.IntN(18) {
	case 0:
		return m.linear(x, headDim*(1+m.IntN(3)))
	case 1:
		return m.norm(x)
	case 2:
		return m.activation(x)
	case 3:
		y := m.ofWidth(m.pick(), x.Width())
		if m.oneIn(2) {
			x, y = y, x
		}
		return b.add(x, y)
	case 4:
		return m.gate(m.ofWidth(x, 8), m.ofWidth(x, 8))
	case 5:
		name := m.name()
		return m.gate(x, lookUp(b.Repeat(b.Param(name, x.Width())), b.prefix+name, func(int, int) int { return 0 }))
	case 6:
		m.values = append(m.values, b.split(m.norm(m.ofWidth(x, 12)), 4, 8)...)
		return m.values[len(m.values)-1-m.IntN(2)]
	case 7:
		return b.join(m.ofWidth(x, 4), m.ofWidth(m.pick(), 4))
	case 8:
		return b.gate(x, m.b.linear(m.name(), m.pick(), []int{1, x.Width() / headDim}[m.IntN(2)]))
	case 9:
		name := m.name()
		shared := twins{b.Sharing(), b.prefix}
		return shared.linear(name, m.norm(shared.linear(name, x, x.Width(), layer.Bias)), x.Width(), layer.Bias)
	case 10:
		return b.convolution(m.name(), x, 2+m.IntN(3), []layer.LinearOption{0, layer.Bias}[m.IntN(2)])
	case 11:
		m.values = append(m.values, b.splitHeads(m.ofWidth(x, 12), 2, 4)...)
		return m.values[len(m.values)-1-m.IntN(2)]
	case 12, 13:
		return b.add(x, m.linear(m.deltaRule(x), x.Width()))
	default:
		return b.add(x, m.linear(m.attention(x), x.Width()))
	}
}

func (m *randomModel) deltaRule(x *twin) *twin {
	keyHeads := 1 + m.IntN(2)
	// A head near 0 would magnify its roundings when it is scaled to length 1. A sigmoid keeps it away.
	key := func() *twin {
		y := m.ofWidth(x, keyHeads*headDim)
		return unary(m.b.Sigmoid(y.Value), y, sigmoid)
	}
	q, k := key(), key()
	v := m.ofWidth(x, headDim*(1+m.IntN(3)))
	gates := m.b.split(m.b.linear(m.name(), x, 4), 2, 2)
	return m.keep(m.b.deltaRule(m.name(), q, k, v, gates[0], gates[m.IntN(2)]))
}

func (m *randomModel) norm(x *twin) *twin {
	switch b, name := m.b, m.name(); m.IntN(4) {
	case 3:
		opts := []layer.NormOption{layer.Weightless, layer.OnePlus, layer.Float32}[m.IntN(3):][:1]
		return b.norm(b.HeadRMSNorm(name, x.Value, headDim, eps, opts...), name, x, opts...)
	case 0:
		return b.norm(b.RMSNorm(name, x.Value, eps), name, x)
	case 1:
		return b.norm(b.HeadRMSNorm(name, x.Value, headDim, eps), name, x)
	default:
		return b.norm(b.LayerNorm(name, x.Value, eps), name, x)
	}
}

func (m *randomModel) activation(x *twin) *twin {
	switch b, kind := m.b, m.IntN(7); {
	case kind == 5:
		return unary(b.Sigmoid(x.Value), x, sigmoid)
	case kind == 6:
		return unary(b.SquaredReLU(x.Value), x, func(x float64) float64 { return max(x, 0) * max(x, 0) })
	case kind == 0:
		return unary(b.GELU(x.Value), x, func(x float64) float64 { return x * math.Erfc(-x/math.Sqrt2) / 2 })
	case kind == 1:
		return unary(b.GELUTanh(x.Value), x, func(x float64) float64 {
			return x / 2 * (1 + math.Tanh(math.Sqrt(2/math.Pi)*(x+0.044715*x*x*x)))
		})
	case kind == 2:
		return unary(b.Scale(x.Value, -0.75), x, func(x float64) float64 { return -0.75 * x })
	case kind == 3 && !m.smooth:
		return unary(b.ReLU(x.Value), x, func(x float64) float64 { return max(x, 0) })
	default:
		return unary(b.SiLU(x.Value), x, silu)
	}
}

func (m *randomModel) gate(x, z *twin) *twin {
	switch b := m.b; m.IntN(3) {
	case 0:
		return binary(b.SwiGLU(x.Value, z.Value), x, z, func(t *tape, x, z *scalar) *scalar {
			return t.times(t.apply(silu, x), z)
		})
	case 1:
		return binary(b.Multiply(x.Value, z.Value), x, z, (*tape).times)
	default:
		return binary(b.Apply(sineGate, x.Value, z.Value), x, z, func(t *tape, x, z *scalar) *scalar {
			return t.times(t.apply(math.Sin, x), z)
		})
	}
}

func (m *randomModel) attention(x *twin) *twin {
	kvWidth := headDim * (1 + m.IntN(2))
	var qkv []*twin
	if m.oneIn(3) {
		qkv = m.b.split(m.linear(x, 8+2*kvWidth), 8, kvWidth, kvWidth)
	} else {
		qkv = each([]int{8, kvWidth, kvWidth}, func(width int) *twin { return m.ofWidth(x, width) })
	}
	amplitude := []float64{1, 1.25}[m.IntN(2)]
	normed, rotated := m.oneIn(3), !m.oneIn(4)
	for i, x := range slices.Clone(qkv[:2]) {
		if normed {
			x = m.norm(x)
		}
		if rotated && m.oneIn(6) {
			x = m.b.rotary(x, 2*(1+m.IntN(2)), 7, 1)
		} else if rotated {
			x = m.b.rotary(x, headDim, 50, amplitude)
		}
		qkv[i] = x
	}
	window := []int{0, 0, 1, 3}[m.IntN(4)]
	return m.keep(m.b.attention(qkv[0], qkv[1], qkv[2], window, []float64{0, 0.3}[m.IntN(2)]))
}
