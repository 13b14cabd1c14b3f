//go:build gpu

package cuda

import (
	"github.com/logitless/logitless/internal/cuda/attentionplan"
	"github.com/logitless/logitless/internal/cuda/driver"
	"github.com/logitless/logitless/internal/cuda/kernels"
	"github.com/logitless/logitless/internal/kernel"
)

// These repeat attention_roles.cuh.
const (
	hopperAttentionShared = 227 << 10
	consumers             = 2
)

// hopperAttention is HopperAttention in attention_roles.cuh.
type hopperAttention struct {
	Q, K, V, DOut       driver.TensorMap
	P                   attentionGrad
	QueryTasks, Counter driver.Ptr
	Tasks, Together     int
	_                   [3]int // the struct is aligned to 64 bytes
}

func (b *Backend) attendsOnHopper(p *attention) bool { return b.hopper && p.tiled() && p.Dim%64 == 0 }

// cacheMap maps a cache of so many pages as loadPiece in attention_boxes.cuh reads it.
func (p *attention) cacheMap(c *driver.Call, pages int) driver.TensorMap {
	return c.NestedTensorMap(p.Cache.forDriver(false), p.Dim,
		driver.Axis{Size: 2 * p.KVHeads * kernel.PageSize, Stride: p.Dim, Box: kernel.PageSize},
		driver.Axis{Size: pages, Stride: p.Cache.Stride, Box: 1})
}

func (b *Backend) hopperAttention(c *driver.Call, p attentionGrad, pages int, queryTasks driver.Ptr) hopperAttention {
	mapped := func(m matrix, heads int) driver.TensorMap {
		rows := driver.Matrix{Ptr: m.Start, Type: kernel.BFloat16, Stride: m.Stride}
		return c.TensorMap(rows, p.Rows, heads*p.Dim, kernel.PageSize)
	}
	job := hopperAttention{Q: mapped(p.Q, p.Heads), P: p, QueryTasks: queryTasks, Counter: c.Counters(b, 1)}
	if pages > 0 {
		job.K = p.cacheMap(c, pages)
		job.V = job.K
	} else {
		job.K = mapped(p.K, p.KVHeads)
		job.V = mapped(p.V, p.KVHeads)
	}
	if p.DOut.Start != 0 {
		job.DOut = mapped(p.DOut, p.Heads)
	}
	return job
}

// launchTasks gives each multiprocessor a block, with a warpgroup of loaders beside its consumers.
func launchTasks[T attentionplan.Task](b *Backend, c *driver.Call, k kernels.Kernel, job hopperAttention, tasks []T) {
	job.Tasks = len(tasks)
	job.Together = attentionplan.Together(tasks, job.P.KVHeads, b.dev.Multiprocessors)
	blocks := min(len(tasks)*job.P.KVHeads, b.dev.Multiprocessors)
	grid := driver.Grid{X: blocks, Threads: (consumers + 1) * attentionThreads, Shared: hopperAttentionShared}
	driver.LaunchStruct(c, k, grid, job)
}
