package cpu

import (
	"runtime"
	"sync/atomic"
	"time"
)

// PeakFLOPS returns the float32 operations a second that GOMAXPROCS threads
// reach when they do nothing but multiply-adds for about d.
func (b *Backend) PeakFLOPS(d time.Duration) float64 {
	const rounds = 1 << 14 // some tens of microseconds between chances of preemption
	var calls atomic.Int64
	threads := runtime.GOMAXPROCS(0)
	start := time.Now()
	spread(threads, threads, func(int) {
		for done := false; !done; done = time.Since(start) >= d {
			b.variant.Spin(rounds)
			calls.Add(1)
		}
	})
	return float64(calls.Load()) * rounds * float64(b.variant.SpinFLOPs) / time.Since(start).Seconds()
}

// Bandwidth returns the bytes a second at which GOMAXPROCS threads read data once,
// when they do nothing else. Less than a mebibyte at its end is left out.
func (b *Backend) Bandwidth(data []float32) float64 {
	const piece, streams, line = 1 << 18, 4, cacheLine / 4
	pieces := len(data) / piece
	start := time.Now()
	spread(pieces, runtime.GOMAXPROCS(0), func(i int) {
		b.variant.Read(row(data, i, piece), piece/streams, piece/streams/line)
	})
	return float64(pieces) * 4 * piece / time.Since(start).Seconds()
}
