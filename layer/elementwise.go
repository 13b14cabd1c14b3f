package layer

import (
	"slices"

	"github.com/logitless/logitless/internal/kernel"
)

// GELU returns x·Φ(x), where Φ is the normal distribution function.
func (b *Builder) GELU(x Value) Value { return b.unary("GELU", kernel.GELU, 0, x) }

// GELUTanh is the approximation of GELU that GPT-2 uses, gelu_new in transformers.
func (b *Builder) GELUTanh(x Value) Value { return b.unary("GELUTanh", kernel.GELUTanh, 0, x) }

// SiLU returns x/(1 + e⁻ˣ).
func (b *Builder) SiLU(x Value) Value { return b.unary("SiLU", kernel.SiLU, 0, x) }

// ReLU returns max(x, 0).
func (b *Builder) ReLU(x Value) Value { return b.unary("ReLU", kernel.ReLU, 0, x) }

// SquaredReLU returns max(x, 0)².
func (b *Builder) SquaredReLU(x Value) Value { return b.unary("SquaredReLU", kernel.SquaredReLU, 0, x) }

// Sigmoid returns 1/(1 + e⁻ˣ).
func (b *Builder) Sigmoid(x Value) Value { return b.unary("Sigmoid", kernel.Sigmoid, 0, x) }

// Scale returns factor·x.
func (b *Builder) Scale(x Value, factor float64) Value {
	return b.unary("Scale", kernel.Scale, factor, x)
}

// SwiGLU returns SiLU(gate)·up.
func (b *Builder) SwiGLU(gate, up Value) Value { return b.binary("SwiGLU", kernel.SwiGLU, gate, up) }

// Add returns x + y. Adding the result of a linear layer costs no pass of its own.
func (b *Builder) Add(x, y Value) Value { return b.binary("Add", kernel.Add, x, y) }

// Multiply returns x·y, element by element.
func (b *Builder) Multiply(x, y Value) Value { return b.binary("Multiply", kernel.Multiply, x, y) }

func (b *Builder) unary(name string, f kernel.Func, factor float64, x Value) Value {
	t := b.enter(name, x)
	if !t.Require(!notFinite(factor), "the factor is %v, want a finite number", factor) {
		return Value{}
	}
	return valueOf(t.Map(f, factor, x.get(), nil))
}

func (b *Builder) binary(name string, f kernel.Func, x, y Value) Value {
	t := b.enter(name, x, y)
	if !t.Require(x.Width() == y.Width(), "its inputs have %v and %v, want equal widths", x, y) {
		return Value{}
	}
	return valueOf(t.Map(f, 0, x.get(), y.get()))
}

// Split cuts x into columns of the given widths, such as the q, k and v of one
// linear layer. It copies nothing.
func (b *Builder) Split(x Value, widths ...int) []Value {
	t := b.enter("Split", x)
	parts := make([]Value, len(widths))
	sum, positive := sumOf(widths, x.Width())
	if !t.Require(positive && sum == x.Width(), "the widths %v are not positive parts of its input's %v", widths, x) {
		return parts
	}
	for i, part := range t.Split(x.get(), widths) {
		parts[i] = valueOf(part)
	}
	return parts
}

// sumOf adds widths, which is exact up to most. It reports whether there are any, and all are positive.
func sumOf(widths []int, most int) (sum int, positive bool) {
	for _, width := range widths {
		sum += min(width, most+1)
	}
	return sum, len(widths) > 0 && slices.Min(widths) > 0
}

// Join puts values side by side, which undoes [Builder.Split].
func (b *Builder) Join(parts ...Value) Value {
	t := b.enter("Join", parts...)
	width := 0
	for _, part := range parts {
		width += part.Width()
	}
	if !isWidth(t, width) {
		return Value{}
	}
	return valueOf(t.Join(valuesOf(parts)))
}
