package testenv

import (
	"sync/atomic"

	"github.com/logitless/logitless/internal/cpu"
	"github.com/logitless/logitless/internal/kernel"
)

// Pretend returns a new device that computes on the CPU but calls its memory
// remote, so that everything above the kernels treats it as a GPU.
func Pretend() Env { return envOf("pretend", &pretend{Backend: cpu.New()}) }

type pretend struct {
	kernel.Backend
	allocations atomic.Int64
}

func (*pretend) String() string { return "pretend" }
func (*pretend) Remote() bool   { return true }

func (p *pretend) Alloc(t kernel.DType, n int) (kernel.Buffer, error) {
	p.allocations.Add(1)
	b, err := p.Backend.Alloc(t, n)
	b.Device = &kernel.Allocation{Owner: p, Addr: 1, Bytes: b.Size()}
	return b, err
}

func (p *pretend) Stats() kernel.Stats {
	stats := p.Backend.Stats()
	stats.Allocations = int(p.allocations.Load())
	return stats
}
