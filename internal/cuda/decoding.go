//go:build gpu

package cuda

import (
	"github.com/logitless/logitless/internal/cuda/driver"
	"github.com/logitless/logitless/internal/kernel"
)

var _ kernel.Decoding = (*Backend)(nil)

// Record implements kernel.Decoding, with a CUDA graph. From Hopper on, its kernels overlap.
func (b *Backend) Record(f func(kernel.Backend) error) (replay func() error, err error) {
	recording, err := b.dev.Record(b, b.dev.Major >= 9, func(r *driver.Recording) error {
		return f(&Backend{dev: b.dev, operandType: b.operandType, hopper: b.hopper, recording: r})
	})
	if err != nil {
		return nil, err
	}
	return recording.Replay, nil
}

// Draw implements kernel.Decoding.
func (b *Backend) Draw(job *kernel.SelectJob, drawn kernel.Buffer) (wait func() error, err error) {
	err = b.onHead(&job.Batch, kernel.SelectPass, func(h *head) {
		s, ok := newSelector(h, job)
		if !ok {
			return
		}
		mailbox, selections, results := driver.TakeMailbox[selection](h.c, len(job.Live))
		for first := 0; first < len(job.Live); first += h.capacity {
			to := selectResults{
				Selections: results.Add(bytesOf[selection](first)),
				Drawn:      float32s(h.c, drawn).Add(4 * first),
			}
			s.queue(first, min(h.capacity, len(job.Live)-first), to)
		}
		h.c.Post(mailbox)
		wait = func() error {
			return b.dev.Do(func(c *driver.Call) {
				if c.Collect(mailbox) {
					s.report(queued{selections: selections})
				}
			})
		}
	})
	return wait, err
}

// GatherDrawn implements kernel.Decoding.
func (b *Backend) GatherDrawn(dst, src, drawn kernel.Buffer, elements []int32, width int) error {
	return b.gather(dst, src, drawn, elements, width)
}
