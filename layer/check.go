package layer

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/logitless/logitless/internal/device"
	"github.com/logitless/logitless/internal/graph"
	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/ops"
)

const (
	mostCheckedWidth = 1 << 16
	checkedElements  = 64   // of each input
	checkStep        = 1e-2 // large, since the op rounds to float32
	checkTolerance   = 1e-2 // relative to the largest element
)

// CheckGradient tests op on random inputs of the given widths, each element
// between 0.1 and 2 in size and of either sign. It compares Backward with finite
// differences of Forward. On a GPU it also compares the CUDA source with both.
func CheckGradient(op Op, d ops.Device, widths ...int) error {
	return graph.Fail("layer.CheckGradient: "+op.Name, checkGradient(op, device.Handle(d).Backend(), widths))
}

func checkGradient(op Op, backend kernel.Backend, widths []int) (err error) {
	defer graph.Recover(&err)
	width, err := op.check(widths, backend.Remote())
	if err != nil {
		return err
	}
	if all := append(slices.Clone(widths), width); slices.Min(all) < 1 || slices.Max(all) > mostCheckedWidth {
		return fmt.Errorf("its inputs and its output have the widths %v, want 1 to %d", all, mostCheckedWidth)
	}
	s := sampleOf(op, widths, width)
	for input, x := range s.x {
		for i := 0; i < len(x); i += (len(x) + checkedElements - 1) / checkedElements {
			if err := s.checkElement(input, i); err != nil {
				return err
			}
		}
	}
	if !backend.Remote() {
		return nil
	}
	return s.checkDevice(backend)
}

// sample is one row through an op.
type sample struct {
	op    Op
	x, dx [][]float32
	y, dy []float32
}

func sampleOf(op Op, widths []int, width int) sample {
	random := rand.New(rand.NewPCG(1, 2))
	row := func(width int) []float32 {
		values := make([]float32, width)
		for i := range values {
			values[i] = (0.1 + 1.9*random.Float32()) * float32(1-2*random.IntN(2))
		}
		return values
	}
	s := sample{op: op, y: make([]float32, width), dy: row(width)}
	for _, width := range widths {
		s.x = append(s.x, row(width))
		s.dx = append(s.dx, make([]float32, width))
	}
	op.Forward(s.y, s.x)
	op.Backward(s.dx, s.dy, s.x)
	return s
}

// checkElement accepts a gradient between the differences to the left and to the
// right, so that a kink nearby is no failure.
func (s sample) checkElement(input, i int) error {
	difference := func(step float32) (slope float64) {
		x := s.x[input][i]
		y := make([]float32, len(s.y))
		s.x[input][i] += step
		s.op.Forward(y, s.x)
		s.x[input][i] = x
		for j := range y {
			slope += float64(s.dy[j]) * float64(y[j]-s.y[j]) / float64(step)
		}
		return slope
	}
	left, right := difference(-checkStep), difference(checkStep)
	got := float64(s.dx[input][i])
	slack := checkTolerance * largest(s.dx[input])
	if !(got >= min(left, right)-slack && got <= max(left, right)+slack) {
		return fmt.Errorf("for element %d of input %d, which is %.4g, Backward gives %.4g, "+
			"but differences of Forward give %.4g", i, input, s.x[input][i], got, (left+right)/2)
	}
	return nil
}

func largest(values []float32) (most float64) {
	for _, x := range values {
		most = max(most, math.Abs(float64(x)))
	}
	return most
}

// checkDevice compares the results of the CUDA source with the sample's.
func (s sample) checkDevice(backend kernel.Backend) error {
	memory := kernel.Allocator{Memory: backend}
	n := len(s.x)
	defer memory.Release()
	given := append(slices.Clone(s.x), s.dy)
	results := append(slices.Clone(s.dx), s.y)
	var rows []kernel.Matrix
	for _, values := range slices.Concat(given, results) {
		rows = append(rows, kernel.Dense(memory.Take(kernel.Float32, len(values)), len(values)))
	}
	if err := memory.Done(); err != nil {
		return err
	}
	for i, values := range given {
		if err := backend.Copy(rows[i].Buffer, kernel.Host(values)); err != nil {
			return err
		}
	}
	op := s.op.kernel()
	x := rows[:n]
	out := rows[n+1:]
	if err := backend.RowOp(kernel.RowOpJob{Op: op, X: x, Y: out[n]}); err != nil {
		return err
	}
	if err := backend.RowOpGrad(kernel.RowOpGradJob{Op: op, X: x, DY: rows[n], DX: out[:n]}); err != nil {
		return err
	}
	for i, want := range slices.Backward(results) {
		got := make([]float32, len(want))
		name := fmt.Sprintf("dx[%d]", i)
		if i == n {
			name = "y"
		}
		if err := backend.Copy(kernel.Host(got), out[i].Buffer); err != nil {
			return err
		}
		slack := checkTolerance * largest(want)
		for j := range want {
			if !(math.Abs(float64(got[j]-want[j])) <= slack) {
				return fmt.Errorf("for element %d of %s, the CUDA source gives %.4g, but Go gives %.4g",
					j, name, got[j], want[j])
			}
		}
	}
	return nil
}
