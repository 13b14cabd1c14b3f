package graph

import (
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/logitless/logitless/internal/kernel"
)

// Output is a result of an op. The forward function must set all of it.
type Output struct {
	Node   *gorgonia.Node // set by Build
	Buffer kernel.Buffer  // of a float output
	Ints   []int          // of an Int output

	// Grad is the upstream gradient, for the backward function to read. It is
	// in full precision, and lives where Buffer does.
	Grad kernel.Buffer

	result
	backend  kernel.Backend // nil for the host
	stored   kernel.DType
	upstream stage
}

// HostOutput declares a result in host memory, where stock ops can use it. dtype
// is Float32, Float64 or Int.
func (o *Op) HostOutput(dtype Dtype, shape tensor.Shape) *Output {
	out := &Output{result: result{dtype: dtype, shape: shape.Clone(), shielded: true}, stored: FullTypeOf(dtype)}
	out.upstream = stage{dtype: dtype, size: sizeOf(shape)}
	o.outputs = append(o.outputs, out)
	return out
}

// DeviceOutput declares a float result in the back end's memory, stored as t.
func (o *Op) DeviceOutput(t kernel.DType, shape tensor.Shape) *Output {
	out := o.HostOutput(DtypeOf(t), shape)
	out.backend = o.backend
	out.stored = t
	out.remote = isOpaque(o.backend, t)
	out.upstream.backend = o.backend
	out.upstream.as = FullTypeOf(out.dtype)
	return out
}

// LentOutput declares a result that is b itself, which the forward function leaves alone.
func (o *Op) LentOutput(b kernel.Buffer, shape tensor.Shape) *Output {
	out := o.DeviceOutput(b.Type, shape)
	out.Buffer = b
	out.publish()
	return out
}

// Set sets element i of a float HostOutput.
func (out *Output) Set(i int, x float64) { out.Buffer.Set(i, x) }

// Clear sets every element of a HostOutput to 0.
func (out *Output) Clear() {
	clear(out.Ints)
	clear(out.Buffer.Bytes())
}

func (out *Output) prepare() (err error) {
	size := sizeOf(out.shape)
	switch {
	case out.Buffer.Present() || out.Ints != nil:
		return nil
	case out.dtype == gorgonia.Int:
		out.Ints = make([]int, size)
	case out.backend == nil:
		out.Buffer = kernel.NewHost(out.stored, size)
	default:
		if out.Buffer, err = out.backend.Alloc(out.stored, size); err != nil {
			return err
		}
	}
	out.publish()
	return nil
}

// publish makes the output's memory the value of its node.
func (out *Output) publish() {
	if out.remote {
		out.device = newTensor(out.backend, out.Buffer, out.shape)
	} else {
		out.host = out.Buffer
		out.ints = out.Ints
	}
}

func (out *Output) loadGrad(v gorgonia.Value) (err error) {
	out.Grad, err = out.upstream.buffer(v)
	return err
}
