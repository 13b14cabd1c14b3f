package layer

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/logitless/logitless/internal/kernel"
)

// Op is a layer of your own, which takes one row of each input to one row of
// output, in float32. Give it parameters as inputs, through [Builder.Repeat].
//
// Its functions are called from several goroutines at once. They must not keep or
// change their inputs, or depend on anything else. [CheckGradient] tests them.
type Op struct {
	Name string

	// Width returns the width of the output for those of the inputs. If it is nil,
	// the inputs and the output all have one width.
	Width func(inputs []int) (int, error)

	// Forward sets y from the inputs x.
	Forward func(y []float32, x [][]float32)

	// Backward sets dx, the gradients of the inputs, from dy, that of y. dx starts as zeros.
	Backward func(dx [][]float32, dy []float32, x [][]float32)

	// CUDA is the same in CUDA C++. Without it the op is refused on a GPU. It defines
	//
	//	__device__ void forward(Row y, const Row* x)
	//	__device__ void backward(const Row* dx, Row dy, const Row* x)
	//
	// A Row has an int width, and an operator[] that gives a float&. All threads of
	// a block get the same row, and share its elements by threadIdx.x and blockDim.x.
	CUDA string
}

// Apply applies an op of your own to one to four inputs.
func (b *Builder) Apply(op Op, inputs ...Value) Value {
	t := b.enter(cmp.Or(op.Name, "Apply"), inputs...)
	if t.Err != nil {
		return Value{}
	}
	var widths []int
	for _, x := range inputs {
		widths = append(widths, x.Width())
	}
	width, err := op.check(widths, t.Remote)
	if !t.Require(err == nil, "%w", err) || !isWidth(t, width) {
		return Value{}
	}
	return valueOf(t.RowOp(op.kernel(), width, valuesOf(inputs)))
}

func (op Op) kernel() *kernel.RowOp {
	return &kernel.RowOp{Name: op.Name, Forward: op.Forward, Backward: op.Backward, CUDA: op.CUDA}
}

// check returns the width of the output, if the op can run on inputs of these widths.
func (op Op) check(widths []int, onGPU bool) (int, error) {
	switch {
	case op.Name == "" || op.Forward == nil || op.Backward == nil:
		return 0, errors.New("an Op needs a Name, a Forward and a Backward")
	case len(widths) < 1 || len(widths) > kernel.MaxRowOpInputs:
		return 0, fmt.Errorf("it has %d inputs, want 1 to %d", len(widths), kernel.MaxRowOpInputs)
	case onGPU && op.CUDA == "":
		return 0, errors.New("it has no CUDA source, so it cannot run on a GPU")
	case op.Width != nil:
		return op.Width(slices.Clone(widths))
	case slices.Min(widths) != slices.Max(widths):
		return 0, fmt.Errorf("its inputs have the widths %v, which must be equal unless it has a Width", widths)
	}
	return widths[0], nil
}
