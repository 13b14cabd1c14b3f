package cpu

import (
	"fmt"
	"math"

	"github.com/logitless/logitless/internal/hostmem"
	"github.com/logitless/logitless/internal/kernel"
)

// String implements kernel.Memory.
func (b *Backend) String() string { return "cpu" }

// Remote implements kernel.Memory.
func (b *Backend) Remote() bool { return false }

// OperandType implements kernel.Memory. A float64 graph keeps its full width.
func (b *Backend) OperandType(fullType kernel.DType) (kernel.DType, error) {
	switch fullType {
	case kernel.Float32:
		return b.operandType, nil
	case kernel.Float64:
		return fullType, nil
	default:
		return 0, fmt.Errorf("cpu: cannot compute in %v, only in float32 and float64", fullType)
	}
}

// Alloc implements kernel.Memory.
func (b *Backend) Alloc(t kernel.DType, n int) (buffer kernel.Buffer, err error) {
	if n <= 0 {
		return buffer, fmt.Errorf("cpu: cannot allocate %d elements", n)
	}
	if err := hostmem.Check(int64(min(n, math.MaxInt/8)) * int64(t.Size())); err != nil {
		return buffer, err
	}
	err = guarded("Alloc", func() { buffer = kernel.NewHost(t, n) })
	if err == nil {
		hostmem.PreferHugePages(buffer.Bytes())
	}
	return buffer, err
}

// Free implements kernel.Memory. The collector does the work.
func (b *Backend) Free(kernel.Buffer) {}

// Copy implements kernel.Memory.
func (b *Backend) Copy(dst, src kernel.Buffer) error {
	if dst.Len != src.Len {
		return fmt.Errorf("cpu: cannot copy %d elements to %d", src.Len, dst.Len)
	}
	if dst.Type != src.Type && (dst.Type == kernel.Float64 || src.Type == kernel.Float64) {
		return fmt.Errorf("cpu: cannot copy %v to %v", src.Type, dst.Type)
	}
	return guarded("Copy", func() {
		b.single.elementwise(dst.Len, func(lo, hi int) { b.single.convert(dst.Slice(lo, hi), src.Slice(lo, hi)) })
	})
}

func (e *engine[F]) convert(dst, src kernel.Buffer) {
	switch dst.Type {
	case src.Type:
		copy(dst.Bytes(), src.Bytes())
	case kernel.BFloat16:
		e.round(rowMajor(kernel.View[kernel.BF16](dst), 0), rowMajor(kernel.View[F](src), 0), 1, dst.Len)
	default:
		e.widen(rowMajor(kernel.View[F](dst), 0), rowMajor(kernel.View[kernel.BF16](src), 0), 1, dst.Len)
	}
}

// Zero implements kernel.Memory.
func (b *Backend) Zero(dst kernel.Buffer) error {
	return guarded("Zero", func() { b.single.zero(dst) })
}

func (e *engine[F]) zero(dst kernel.Buffer) {
	e.elementwise(dst.Len, func(lo, hi int) { clear(dst.Slice(lo, hi).Bytes()) })
}

// Scale implements kernel.Memory.
func (b *Backend) Scale(dst kernel.Buffer, factor float64) error {
	return guarded("Scale", func() { b.engine(dst.Type).scale(dst, factor) })
}

func (e *engine[F]) scale(b kernel.Buffer, factor float64) {
	dst := kernel.View[F](b)
	e.elementwise(len(dst), func(lo, hi int) { e.Scale(dst[lo:hi], F(factor)) })
}

// Add implements kernel.Memory.
func (b *Backend) Add(dst, x, y kernel.Buffer) error {
	return guarded("Add", func() { b.engine(dst.Type).add(dst, x, y) })
}

func (e *engine[F]) add(dst, a, b kernel.Buffer) {
	sum := kernel.View[F](dst)
	x := kernel.View[F](a)
	y := kernel.View[F](b)
	e.elementwise(len(sum), func(lo, hi int) { e.Add(sum[lo:hi], x[lo:hi], y[lo:hi]) })
}

// Sync implements kernel.Memory. No call leaves work running.
func (b *Backend) Sync() error { return nil }

// Stats implements kernel.Memory.
func (b *Backend) Stats() kernel.Stats {
	return kernel.Stats{Kernel: b.variant.Name, Workspace: int(b.workspace.Load())}
}

// Close does nothing: the Backend holds nothing that the collector cannot take.
func (b *Backend) Close() error { return nil }
