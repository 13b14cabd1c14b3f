package graph_test

import (
	"math"
	"slices"

	"gorgonia.org/tensor"
)

// This is an evaluator that shares nothing with Gorgonia. Every element is a number
// of its own, which is never changed, and knows its derivative by each operand.

type number struct {
	value, grad float64
	operands    []*number
	partials    []float64
}

// evaluator lists numbers in the order that they were computed.
type evaluator struct{ numbers []*number }

func (e *evaluator) number(value float64, operands []*number, partials ...float64) *number {
	n := &number{value: value, operands: operands, partials: partials}
	e.numbers = append(e.numbers, n)
	return n
}

func (e *evaluator) add(a, b *number) *number {
	return e.number(a.value+b.value, []*number{a, b}, 1, 1)
}
func (e *evaluator) sub(a, b *number) *number {
	return e.number(a.value-b.value, []*number{a, b}, 1, -1)
}
func (e *evaluator) neg(a *number) *number { return e.number(-a.value, []*number{a}, -1) }

func (e *evaluator) mul(a, b *number) *number {
	return e.number(a.value*b.value, []*number{a, b}, b.value, a.value)
}

func (e *evaluator) tanh(a *number) *number {
	y := math.Tanh(a.value)
	return e.number(y, []*number{a}, 1-y*y)
}

func (e *evaluator) exp(a *number) *number {
	return e.number(math.Exp(a.value), []*number{a}, math.Exp(a.value))
}

func (e *evaluator) log2(a *number) *number {
	return e.number(math.Log2(a.value), []*number{a}, math.Log2E/a.value)
}

func (e *evaluator) inverseSqrt(a *number) *number {
	return e.number(math.Pow(a.value, -0.5), []*number{a}, -0.5*math.Pow(a.value, -1.5))
}

func (e *evaluator) sum(count int, term func(i int) *number) *number {
	total := term(0)
	for i := 1; i < count; i++ {
		total = e.add(total, term(i))
	}
	return total
}

func (e *evaluator) logSoftmax(logits []*number, target int) *number {
	largest := slices.Max(values(logits))
	var total float64
	for _, z := range logits {
		total += math.Exp(z.value - largest)
	}
	partials := make([]float64, len(logits))
	for v, z := range logits {
		partials[v] = -math.Exp(z.value-largest) / total
	}
	partials[target]++
	return e.number(logits[target].value-largest-math.Log(total), logits, partials...)
}

func (e *evaluator) differentiate(cost *number) {
	cost.grad = 1
	for _, n := range slices.Backward(e.numbers) {
		for i, operand := range n.operands {
			operand.grad += n.grad * n.partials[i]
		}
	}
}

func tabulate[T any](count int, element func(i int) T) []T {
	out := make([]T, count)
	for i := range out {
		out[i] = element(i)
	}
	return out
}

func values(numbers []*number) []float64 {
	return tabulate(len(numbers), func(i int) float64 { return numbers[i].value })
}

func grads(numbers []*number) []float64 {
	return tabulate(len(numbers), func(i int) float64 { return numbers[i].grad })
}

func size(shape tensor.Shape) int { return max(shape.TotalSize(), 1) }
