//go:build gpu

package cuda

import (
	"math"
	"strconv"

	"github.com/logitless/logitless/internal/cuda/driver"
	"github.com/logitless/logitless/internal/cuda/kernels"
	"github.com/logitless/logitless/internal/kernel"
)

// These repeat attention.cuh and the kernels that include it.
const (
	attentionThreads = 128
	attentionTile    = 64
	maxTiledHeadDim  = 128
	decodeQueries    = 8
)

type attention struct {
	Q, K, V, Out, Cache        matrix
	LSE, Angles                driver.Ptr
	Tiles, Segments, PageTable driver.Ptr
	Rows, Heads, KVHeads, Dim  int
}

type decodeParams struct {
	Pages     driver.TensorMap
	Attention attention
	Workers   int
	_         [7]int // the struct is aligned to 64 bytes
}

type attentionGrad struct {
	attention
	DQ, DK, DV, DOut       matrix
	Delta, Tasks, Partials driver.Ptr
}

func (b *Backend) attention(c *driver.Call, in kernel.AttentionInput, out kernel.Matrix) attention {
	t := b.operandType
	if in.Window != 0 || in.Scale != 0 {
		c.Failf("attention has no window or scale on a GPU yet")
	}
	return attention{
		Q: operand(c, in.Q, t), K: operand(c, in.K, t), V: operand(c, in.V, t), Out: operand(c, out, t),
		Angles: float32s(c, in.Angles), Rows: out.Rows, Heads: in.Heads, KVHeads: in.KVHeads, Dim: in.HeadDim,
	}
}

// tiled reports whether the type, the head size and the addresses allow tensor cores.
// Both paths save the same values, so the two passes of one job may differ in this.
func (p *attention) tiled() bool {
	return p.Q.IsBF16 != 0 && p.Dim%16 == 0 && p.Dim <= maxTiledHeadDim && aligned(p.Q, p.K, p.V, p.Out, p.Cache) && whole(p.Dim, p.Angles)
}

func (p *attention) kernel(file, name string) kernels.Kernel {
	return kernels.Module{File: file, Defines: "HEAD_DIM=" + strconv.Itoa(p.Dim)}.Kernel(name)
}

func (p *attention) tileRowBytes() int { return 2 * (p.Dim + 8) }

// tiledShared is the size of Shared in attention_tiled_grad.cu. The forward pass needs a little less.
func (p *attention) tiledShared() int { return 4 * attentionTile * (p.tileRowBytes() + 4) }

// decodeShared is the size of Decoding in attention_pages.cuh, and of its Workers.
func (p *attention) decodeShared(workers int) int {
	return roundUp((16+2)*p.tileRowBytes(), 128) + workers*((2*attentionTile+2*decodeQueries)*p.tileRowBytes()+128)
}

// Attention implements kernel.Layers. It leaves the queries and keys rotated.
func (b *Backend) Attention(job kernel.AttentionJob) error {
	return b.do(func(c *driver.Call) {
		p, plan := b.attention(c, job.AttentionInput, job.Out), &b.layers.attention
		plan.cutSegments(job.Segments)
		tables := driver.UploadTables(c, driver.Bytes(plan.tiles), driver.Bytes(job.Segments))
		p.LSE, p.Tiles, p.Segments = float32s(c, job.Saved), tables[0], tables[1]
		b.attend(c, p, len(plan.tiles), attentionTile)
	})
}

// CachedAttention implements kernel.Layers. It can be recorded if every span has one row.
func (b *Backend) CachedAttention(job kernel.CachedAttentionJob) error {
	return b.do(func(c *driver.Call) {
		p, plan := b.attention(c, job.AttentionInput, job.Out), &b.layers.attention
		p.Cache = operand(c, job.Cache, b.operandType)
		if len(job.Spans) < p.Rows {
			plan.cutSpans(job.Spans)
			tables := driver.UploadTables(c, driver.Bytes(plan.tiles), driver.Bytes(job.PageTable))
			p.Tiles, p.PageTable = tables[0], tables[1]
			b.attend(c, p, len(plan.tiles), attentionTile)
			return
		}
		if p.Tiles, p.PageTable = driver.Table(c, job.Spans), driver.Table(c, job.PageTable); p.tiled() {
			b.decode(c, p, job.Cache.Rows)
		} else {
			b.attend(c, p, p.Rows, 1)
		}
	})
}

// attend runs the forward pass on tiles of at most that many rows.
func (b *Backend) attend(c *driver.Call, p attention, tiles, rows int) {
	name, heads := "attend", p.Heads+p.KVHeads
	if p.Cache.Start != 0 {
		name, heads = "attendPaged", heads+p.KVHeads
	}
	if p.Angles != 0 || p.Cache.Start != 0 {
		grid := awaiting(cells(rows*heads, ceilDiv(p.Dim, 2), b.pairsPerThread()))
		grid.X, grid.Y = tiles, grid.X
		prepare := "prepare"
		if p.tiled() {
			prepare = "prepareWhole"
		}
		driver.LaunchStruct(c, typed("rotary.cu", b.operandType).Kernel(prepare), grid, p)
	}
	grid := driver.Grid{X: tiles * p.Heads, Threads: attentionThreads, Awaits: true}
	if p.tiled() {
		grid.Shared = p.tiledShared()
		driver.LaunchStruct(c, p.kernel("attention_tiled.cu", name), grid, p)
		return
	}
	grid.Y = rows
	driver.LaunchStruct(c, typed("attention_general.cu", b.operandType).Kernel("attend"), grid, p)
}

// decode gives each block as many working warps as leave room for all the blocks at once.
func (b *Backend) decode(c *driver.Call, p attention, pages int) {
	grid := driver.Grid{X: p.Rows * p.KVHeads, Y: ceilDiv(p.Heads/p.KVHeads, decodeQueries), Awaits: true}
	workers, room := 8, b.dev.SharedPerBlock/ceilDiv(grid.X*grid.Y, b.dev.Multiprocessors)
	for workers > 1 && p.decodeShared(workers) > room-1024 {
		workers--
	}
	grid.Threads, grid.Shared = max(attentionThreads, 32*workers), p.decodeShared(workers)
	name, params := "decode", decodeParams{Attention: p, Workers: workers}
	if b.hopper {
		cache := driver.Matrix{Ptr: p.Cache.Start, Type: b.operandType, Stride: p.Dim, BatchStride: p.Cache.Stride}
		name, params.Pages = "decodeOnHopper", c.PaddedTensorMap(cache, pages, 2*p.KVHeads*kernel.PageSize, kernel.PageSize, p.Dim+8)
	}
	driver.LaunchStruct(c, p.kernel("attention_tiled.cu", name), grid, params)
}

// AttentionGrad implements kernel.Layers.
func (b *Backend) AttentionGrad(job kernel.AttentionGradJob) error {
	return b.do(func(c *driver.Call) {
		t, plan := b.operandType, &b.layers.attention
		p := attentionGrad{
			attention: b.attention(c, job.AttentionInput, job.Out),
			DQ:        operand(c, job.DQ, t), DK: operand(c, job.DK, t), DV: operand(c, job.DV, t), DOut: operand(c, job.DOut, t),
		}
		plan.cutSegments(job.Segments)
		tiled := p.tiled() && aligned(p.DQ, p.DK, p.DV, p.DOut)
		longest, partialBytes := math.MaxInt32, 0
		if tiled {
			longest, partialBytes = plan.fairSteps(p.Heads), mostKeyPartials*2*attentionTile*p.Dim*4
		}
		plan.listKeyTasks(p.Heads/p.KVHeads, longest)
		tables := driver.UploadTables(c, driver.Bytes(plan.tiles), driver.Bytes(job.Segments), driver.Bytes(plan.tasks), driver.Bytes(plan.sums))
		scratch := c.Scratch(job.Saved.Size(), partialBytes)
		p.LSE, p.Tiles, p.Segments, p.Tasks, p.Delta, p.Partials = float32s(c, job.Saved), tables[0], tables[1], tables[2], scratch[0], scratch[1]

		launch := func(name string, blocks int) {
			k, grid := typed("attention_general.cu", t).Kernel(name), driver.Grid{X: blocks, Y: attentionTile, Threads: attentionThreads}
			if tiled {
				k, grid.Y, grid.Shared = p.kernel("attention_tiled_grad.cu", name), 1, p.tiledShared()
			}
			driver.LaunchStruct(c, k, grid, p)
		}
		launch("queryGrad", len(plan.tiles)*p.Heads)
		launch("keyValueGrad", len(plan.tasks)*p.KVHeads)
		p.Tasks = tables[3]
		launch("addPartials", len(plan.sums)*p.KVHeads)
	})
}
