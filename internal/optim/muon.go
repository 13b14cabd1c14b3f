package optim

import (
	"math"
	"slices"

	"github.com/logitless/logitless/internal/kernel"
)

// A Newton–Schulz step takes each singular value s to linear·s + cubic·s³ + quintic·s⁵. Five of them
// take any s from 0.003 to 1 to between 0.68 and 1.21. The numbers are those of torch.optim.Muon.
const (
	linear, cubic, quintic = 3.4445, -4.7750, 2.0315
	newtonSchulzSteps      = 5
	leastNorm              = 1e-7 // a smaller momentum is not scaled up all the way
)

// stackElements bounds the matrices that go through Newton–Schulz together, unless one alone is larger.
// Small ones would leave a GPU waiting for launches.
const stackElements = 1 << 24

// part is one matrix to Muon: a tensor, or some of its rows or columns.
type part struct {
	weight, gradient, momentum kernel.Matrix
	decay                      float64
}

func (t *Tensor) parts() (parts []part) {
	whole := part{t.Matrix(t.Weight), t.Matrix(t.Gradient), t.Matrix(t.State[0]), t.Decay}
	if len(t.Parts) == 0 {
		return []part{whole}
	}
	first := 0
	for _, size := range t.Parts {
		cut := func(m kernel.Matrix) kernel.Matrix {
			if t.Transposed {
				return m.Columns(first, first+size)
			}
			return rowsOf(m, first, size)
		}
		parts = append(parts, part{cut(whole.weight), cut(whole.gradient), cut(whole.momentum), t.Decay})
		first += size
	}
	return parts
}

func rowsOf(dense kernel.Matrix, first, count int) kernel.Matrix {
	return kernel.Dense(dense.Slice(first*dense.Cols, (first+count)*dense.Cols), dense.Cols)
}

// stacksOf gathers the parts of tensors by their shape.
func stacksOf(tensors []Tensor) (stacks [][]part) {
	for _, t := range tensors {
		for _, p := range t.parts() {
			rows, cols := p.weight.Rows, p.weight.Cols
			i := slices.IndexFunc(stacks, func(s []part) bool {
				return s[0].weight.Rows == rows && s[0].weight.Cols == cols && (len(s)+1)*rows*cols <= stackElements
			})
			if i < 0 {
				i = len(stacks)
				stacks = append(stacks, nil)
			}
			stacks[i] = append(stacks[i], p)
		}
	}
	return stacks
}

// Muon moves each matrix along its Nesterov momentum, made nearly orthogonal and scaled so that its
// elements would have the root mean square Rate·size if it were wholly so. Its state is the momentum.
func (j *Job) Muon(momentum, size float64) error {
	w := j.w
	for _, stack := range stacksOf(j.group.tensors) {
		if err := j.muonStack(stack, momentum, size); err != nil {
			return err
		}
	}
	for i := range j.group.stretches {
		w.round(&j.group.stretches[i])
	}
	return w.err
}

func (j *Job) muonStack(stack []part, momentum, size float64) error {
	w := j.w
	w.reset()
	rows, cols := stack[0].weight.Rows, stack[0].weight.Cols
	direction := w.take(kernel.Float32, rows, cols)
	x := w.take(w.operandType, len(stack)*rows, cols)
	if w.err != nil {
		return w.err
	}
	gain := (1 - momentum) * j.gradScale
	for i, p := range stack {
		w.mix(p.momentum, momentum, p.momentum, gain, p.gradient)
		w.mix(direction, momentum, p.momentum, gain, p.gradient)
		w.mix(rowsOf(x, i*rows, rows), 1/max(w.Norm(direction), leastNorm), direction, 0, kernel.Matrix{})
	}
	w.orthogonalize(x, len(stack))
	step := j.Rate * size * math.Sqrt(float64(max(rows, cols)))
	for i, p := range stack {
		w.mix(p.weight, 1-j.Rate*p.decay, p.weight, -step, rowsOf(x, i*rows, rows))
	}
	return w.err
}

// orthogonalize takes each of count matrices X, which lie one below the other in x, through
//
//	G = X·Xᵀ        X = linear·X + (cubic·G + quintic·G²)·X
//
// A tall X has G = Xᵀ·X, which is smaller, and is multiplied from the right.
func (w *Workspace) orthogonalize(x kernel.Matrix, count int) {
	rows, cols := x.Rows/count, x.Cols
	short, long := min(rows, cols), max(rows, cols)
	tall := rows > cols
	term := w.take(x.Type, x.Rows, cols)
	gram := w.take(x.Type, count*short, short)
	square := w.take(x.Type, count*short, short)

	makeGram := kernel.ProductsJob{
		C: gram.Buffer, A: x.Buffer, TransA: tall, B: x.Buffer, TransB: !tall,
		Count: count, M: short, N: short, K: long,
	}
	makeSquare := kernel.ProductsJob{
		C: square.Buffer, A: gram.Buffer, B: gram.Buffer,
		Count: count, M: short, N: short, K: short,
	}
	makeTerm := kernel.ProductsJob{
		C: term.Buffer, A: gram.Buffer, B: x.Buffer,
		Count: count, M: rows, N: cols, K: short,
	}
	if tall {
		makeTerm.A, makeTerm.B = makeTerm.B, makeTerm.A
	}
	for range newtonSchulzSteps {
		w.products(makeGram)
		w.products(makeSquare)
		w.mix(gram, cubic, gram, quintic, square)
		w.products(makeTerm)
		w.mix(x, linear, x, 1, term)
	}
}
