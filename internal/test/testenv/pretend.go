package testenv

//go:generate go run ./forward pretend_methods.go

import (
	"errors"
	"fmt"
	"reflect"
	"sync/atomic"
	"unsafe"

	"github.com/logitless/logitless/internal/cpu"
	"github.com/logitless/logitless/internal/kernel"
)

// Pretend returns a new device that computes on the CPU but is as strict as a
// GPU. Go code cannot address its memory, and its kernels refuse host memory, so
// a missing download or upload fails. New memory is full of NaN.
func Pretend() Env { return PretendOn(cpu.New()) }

// PretendOn is Pretend with the kernels of another back end on the host.
func PretendOn(host kernel.Backend) Env { return envOf("pretend", &pretend{host: host}) }

type pretend struct {
	host        kernel.Backend
	allocations atomic.Int64
}

// If this does not compile, the contract has changed: run go generate ./internal/test/testenv.
var _ kernel.Backend = (*pretend)(nil)

// allocation keeps the memory behind the Allocation that callers see.
type allocation struct {
	kernel.Allocation
	memory kernel.Buffer
}

func (*pretend) String() string { return "pretend" }
func (*pretend) Remote() bool   { return true }

func (p *pretend) Stats() kernel.Stats {
	stats := p.host.Stats()
	stats.Allocations = int(p.allocations.Load())
	return stats
}

func (p *pretend) Alloc(t kernel.DType, n int) (kernel.Buffer, error) {
	memory, err := p.host.Alloc(t, n)
	if err != nil {
		return kernel.Buffer{}, err
	}
	p.allocations.Add(1)
	bytes := memory.Bytes()
	for i := range bytes {
		bytes[i] = 0xff // NaN in every type
	}
	a := &allocation{kernel.Allocation{Owner: p, Addr: 1, Bytes: len(bytes)}, memory}
	return kernel.Buffer{Type: t, Len: n, Device: &a.Allocation}, nil
}

func (p *pretend) Free(b kernel.Buffer) {
	if b.Device != nil && b.Device.Owner == kernel.Memory(p) {
		b.Device.Addr = 0
	}
}

// Copy is the one method that takes host memory.
func (p *pretend) Copy(dst, src kernel.Buffer) (err error) {
	for _, b := range []*kernel.Buffer{&dst, &src} {
		if b.Device == nil {
			continue
		}
		if *b, err = p.memoryOf(*b); err != nil {
			return fmt.Errorf("pretend: Copy: %w", err)
		}
	}
	return p.host.Copy(dst, src)
}

// CachedAttention takes one span at a time, since the host's threads would race on those that repeat.
func (p *pretend) CachedAttention(job kernel.CachedAttentionJob) error {
	return p.call("CachedAttention", func() error {
		for _, span := range job.Spans {
			one := job
			for _, m := range []*kernel.Matrix{&one.Q, &one.K, &one.V, &one.Out} {
				m.Buffer = m.Slice(int(span.First)*m.Stride, m.Len)
				m.Rows = int(span.Len)
			}
			span.First = 0
			one.Spans = []kernel.Span{span}
			if err := p.host.CachedAttention(one); err != nil {
				return err
			}
		}
		return nil
	}, &job)
}

// memoryOf returns the host memory behind one of p's buffers.
func (p *pretend) memoryOf(b kernel.Buffer) (kernel.Buffer, error) {
	switch {
	case !b.Present():
		return b, nil
	case b.Device == nil:
		return b, errors.New("the buffer is in host memory: upload it")
	case b.Device.Owner != kernel.Memory(p):
		return b, errors.New("the buffer belongs to another device")
	case b.Device.Addr == 0:
		return b, errors.New("the buffer has been freed")
	case b.Offset+b.Size() > b.Device.Bytes:
		return b, fmt.Errorf("the buffer ends at byte %d of %d", b.Offset+b.Size(), b.Device.Bytes)
	}
	// The Allocation is p's, so it is the first field of an allocation.
	start := unsafe.Pointer(&(*allocation)(unsafe.Pointer(b.Device)).memory.Bytes()[b.Offset])
	switch b.Type {
	case kernel.Float64:
		return kernel.Host(unsafe.Slice((*float64)(start), b.Len)), nil
	case kernel.BFloat16:
		return kernel.Host(unsafe.Slice((*kernel.BF16)(start), b.Len)), nil
	default:
		return kernel.Host(unsafe.Slice((*float32)(start), b.Len)), nil
	}
}

// call runs a kernel of the host. Meanwhile every Buffer in the arguments, which
// are given by their addresses, is replaced by the memory behind it.
func (p *pretend) call(method string, run func() error, arguments ...any) error {
	saved := map[*kernel.Buffer]kernel.Buffer{}
	defer func() {
		for at, b := range saved {
			*at = b
		}
	}()
	for _, argument := range arguments {
		if err := p.reveal(reflect.ValueOf(argument), saved); err != nil {
			return fmt.Errorf("pretend: %s: %w", method, err)
		}
	}
	return run()
}

// reveal replaces the buffers that can be reached from v, and notes what they were.
func (p *pretend) reveal(v reflect.Value, saved map[*kernel.Buffer]kernel.Buffer) (err error) {
	switch {
	case v.Type() == reflect.TypeFor[kernel.Buffer]():
		at := (*kernel.Buffer)(v.Addr().UnsafePointer())
		if _, done := saved[at]; !done {
			saved[at] = *at
			*at, err = p.memoryOf(*at)
		}
	case v.Kind() == reflect.Pointer && !v.IsNil():
		err = p.reveal(v.Elem(), saved)
	case v.Kind() == reflect.Struct:
		for i := range v.NumField() {
			if err := p.reveal(v.Field(i), saved); err != nil {
				return fmt.Errorf("%s: %w", v.Type().Field(i).Name, err)
			}
		}
	case v.Kind() == reflect.Slice || v.Kind() == reflect.Array:
		if isNumber := v.Type().Elem().Kind() < reflect.Array; !isNumber {
			for i := 0; i < v.Len() && err == nil; i++ {
				err = p.reveal(v.Index(i), saved)
			}
		}
	}
	return err
}
