package cpu

import (
	"sync"
	"sync/atomic"
	"unsafe"
	"weak"

	"github.com/logitless/logitless/internal/cpu/simd"
	"github.com/logitless/logitless/internal/hostmem"
	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/internal/ranking"
)

const cacheLine = 64

// buffer is scratch that grows to the largest size asked of it.
type buffer[E any] []E

// take returns n elements with any content. Floats start on a cache line.
func (b *buffer[E]) take(n int) []E {
	if n > len(*b) {
		var e E
		size := int(unsafe.Sizeof(e))
		s := make([]E, n+cacheLine/size)
		hostmem.PreferHugePages(unsafe.Slice((*byte)(unsafe.Pointer(&s[0])), len(s)*size))
		*b = s[int(-address(s)%cacheLine)/size:]
	}
	return (*b)[:n:n]
}

func (b *buffer[E]) zeros(n int) []E {
	s := b.take(n)
	clear(s)
	return s
}

func address[E any](s []E) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(s))) }

// worker is the scratch of one task: a few tiles' worth, outside the workspace.
type worker[F kernel.Float] struct {
	*engine[F]
	call     uint64
	prepared int

	packed, edge              buffer[F] // of multiply
	block, spare, extra, sums buffer[F]
	keys, values, ones        buffer[F]
	turned                    buffer[F]    // of left
	staged                    [5]buffer[F] // widened operands of a layer
	rounded                   buffer[kernel.BF16]
	opRows                    [2][kernel.MaxRowOpInputs][]F
	peak, ref, sum, dot       [simd.MaxPanel]F
	uniform, discard          [simd.MaxPanel]F
	noBias                    [1]F
	ranker                    ranking.Ranker[F]
}

// arena is the scratch that the tasks of one call share: the workspace.
type arena[F kernel.Float] struct {
	packed, scales, logits, partial, factors buffer[F]
	keyGrads, valueGrads                     buffer[F]
	splitMoments, moments                    buffer[kernel.Moments]
	grads                                    buffer[kernel.LogitGrad]
	leaders                                  buffer[leader]
	floors                                   buffer[atomic.Uint64]
	offsets                                  buffer[int]
	active                                   buffer[int32]
	sources                                  buffer[source]
	sums                                     buffer[float64]

	// The TrainJob.Replay whose logits and moments the last call left here, and this one leaves.
	lastReplay, replay uint64
}

// pools keep scratch between calls, until the collector finds it idle.
type pools[F kernel.Float] struct {
	workers sync.Pool

	// A sync.Pool hides an item from other threads, which would each allocate a
	// workspace of their own. So idle finds arenas, and alive only holds them.
	mu    sync.Mutex
	idle  []weak.Pointer[arena[F]]
	alive sync.Pool
}

var (
	singlePools pools[float32]
	doublePools pools[float64]
)

func (e *engine[F]) borrowWorker() *worker[F] {
	w, ok := e.workers.Get().(*worker[F])
	if !ok {
		w = new(worker[F])
	}
	w.engine = e
	return w
}

func (p *pools[F]) borrow() *arena[F] {
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.idle) > 0 {
		last := len(p.idle) - 1
		a := p.idle[last].Value()
		p.idle = p.idle[:last]
		if a != nil {
			p.alive.Get()
			a.lastReplay = a.replay
			a.replay = 0
			return a
		}
	}
	return new(arena[F])
}

func (p *pools[F]) giveBack(a *arena[F]) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = append(p.idle, weak.Make(a))
	p.alive.Put(a)
}
