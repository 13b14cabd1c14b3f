package layer

import "fmt"

// SplitHeads is [Builder.Split] within each head of x, which has as many elements as the widths together.
// Unlike Split, it copies.
func (b *Builder) SplitHeads(x Value, widths ...int) []Value {
	t := b.enter("SplitHeads", x)
	parts := make([]Value, len(widths))
	size, positive := sumOf(widths, x.Width())
	if !t.Require(positive && x.Width()%size == 0,
		"the widths %v are not positive parts of a head that divides its input's %v", widths, x) {
		return parts
	}
	first := 0
	for i, width := range widths {
		parts[i] = b.Apply(partOfHeads(size, first, width), x)
		first += width
	}
	return parts
}

// partOfHeads takes width elements, from first on, of each head of that size.
func partOfHeads(size, first, width int) Op {
	return Op{
		Name:  "SplitHeads",
		Width: func(inputs []int) (int, error) { return inputs[0] / size * width, nil },
		Forward: func(y []float32, x [][]float32) {
			for head := range len(y) / width {
				copy(y[head*width:][:width], x[0][head*size+first:])
			}
		},
		Backward: func(dx [][]float32, dy []float32, _ [][]float32) {
			for head := range len(dy) / width {
				copy(dx[0][head*size+first:], dy[head*width:][:width])
			}
		},
		CUDA: fmt.Sprintf(`
__device__ int source(int i) { return i / %[1]d * %[2]d + %[3]d + i %% %[1]d; }
__device__ void forward(Row y, const Row* x) {
    for (int i = threadIdx.x; i < y.width; i += blockDim.x) y[i] = x[0][source(i)];
}
__device__ void backward(const Row* dx, Row dy, const Row* x) {
    for (int i = threadIdx.x; i < dy.width; i += blockDim.x) dx[0][source(i)] = dy[i];
}`, width, size, first),
	}
}
