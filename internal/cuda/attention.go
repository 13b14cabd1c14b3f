//go:build gpu

package cuda

import (
	"strconv"

	"github.com/logitless/logitless/internal/cuda/attentionplan"
	"github.com/logitless/logitless/internal/cuda/driver"
	"github.com/logitless/logitless/internal/cuda/kernels"
	"github.com/logitless/logitless/internal/kernel"
)

// These repeat attention.cuh and the kernels that include it.
const (
	attentionThreads = 128
	attentionTile    = attentionplan.TileRows
	widestNarrowHead = 128
)

// attention is Attention in attention.cuh.
type attention struct {
	Q, K, V, Out, Cache        matrix
	LSE, Angles                driver.Ptr
	Tiles, Segments, PageTable driver.Ptr
	Rows, Heads, KVHeads, Dim  int
	Window                     int
	Factor                     float64
}

// attentionGrad is AttentionGrad in attention.cuh.
type attentionGrad struct {
	attention
	DQ, DK, DV, DOut       matrix
	Delta, Tasks, Partials driver.Ptr
}

func (b *Backend) attention(c *driver.Call, in *kernel.AttentionInput, out kernel.Matrix) attention {
	t := b.operandType
	return attention{
		Q: operand(c, in.Q, t), K: operand(c, in.K, t), V: operand(c, in.V, t), Out: operand(c, out, t),
		Angles: float32s(c, in.Angles), Rows: out.Rows, Heads: in.Heads, KVHeads: in.KVHeads, Dim: in.HeadDim,
		Window: int(attentionplan.ShapeOf(in).Window), Factor: in.ScoreScale(),
	}
}

// tiled reports whether the type, the head size and the addresses allow tensor cores.
// All kernels save the same values, so the two passes of one job may differ in this.
func (p *attention) tiled() bool {
	sizeFits := p.Dim%16 == 0 && p.Dim <= widestNarrowHead || p.Dim == kernel.MaxHeadDim
	return p.Q.IsBF16 != 0 && sizeFits && aligned(p.Q, p.K, p.V, p.Out, p.Cache) && whole(p.Dim, p.Angles)
}

func (p *attention) module(file string) kernels.Module {
	return kernels.Module{File: file, Defines: "HEAD_DIM=" + strconv.Itoa(p.Dim)}
}

// tiledGrid is for a portable kernel that has so many tiles in shared memory, or three with a wide head.
func (p *attention) tiledGrid(blocks, tiles int) driver.Grid {
	if p.Dim > widestNarrowHead {
		tiles = 3
	}
	return driver.Grid{X: blocks, Threads: attentionThreads, Shared: tiles * attentionTile * 2 * (p.Dim + 8)}
}

// slices is SLICES in attention_grad.cuh.
func (p *attention) slices() int { return ceilDiv(p.Dim, widestNarrowHead) }

// Attention implements kernel.Layers. It leaves the queries and keys rotated.
func (b *Backend) Attention(job kernel.AttentionJob) error {
	return b.do(func(c *driver.Call) {
		p := b.attention(c, &job.AttentionInput, job.Out)
		p.LSE = float32s(c, job.Saved)
		b.layers.attention.CutSegments(attentionplan.ShapeOf(&job.AttentionInput), job.Segments)
		b.attendTiles(c, p, driver.Bytes(job.Segments), 0)
	})
}

// CachedAttention implements kernel.Layers. It can be recorded if every span has one row.
func (b *Backend) CachedAttention(job kernel.CachedAttentionJob) error {
	return b.do(func(c *driver.Call) {
		p := b.attention(c, &job.AttentionInput, job.Out)
		p.Cache = operand(c, job.Cache, b.operandType)
		if len(job.Spans) < p.Rows {
			b.layers.attention.CutSpans(attentionplan.ShapeOf(&job.AttentionInput), job.Spans)
			b.attendTiles(c, p, driver.Bytes(job.PageTable), job.Cache.Rows)
			return
		}
		p.Tiles = driver.Table(c, job.Spans)
		p.PageTable = driver.Table(c, job.PageTable)
		if p.tiled() {
			b.decode(c, p, &job)
			return
		}
		b.prepare(c, p, p.Rows, 1)
		b.attendInGeneral(c, p, p.Rows, 1)
	})
}

// attendTiles runs the forward pass on the tiles that have been cut. Their sources are the
// segments or, with a cache of so many pages, its table.
func (b *Backend) attendTiles(c *driver.Call, p attention, sources []byte, pages int) {
	tiles := &b.layers.attention
	var tasks []attentionplan.QueryTask
	if b.attendsOnHopper(&p) {
		tasks = tiles.QueryTasks(consumers)
	}
	tables := driver.UploadTables(c, driver.Bytes(tiles.Spans), sources, driver.Bytes(tasks))
	p.Tiles = tables[0]
	name := "attend"
	if pages > 0 {
		p.PageTable = tables[1]
		name = "attendPaged"
	} else {
		p.Segments = tables[1]
	}

	b.prepare(c, p, len(tiles.Spans), attentionTile)
	switch {
	case tasks != nil:
		job := b.hopperAttention(c, attentionGrad{attention: p}, pages, tables[2])
		launchTasks(b, c, p.module("attention_hopper.cu").Kernel("attend"), job, tasks)
	case p.tiled():
		driver.LaunchStruct(c, p.module("attention_tiled.cu").Kernel(name), p.tiledGrid(len(tiles.Spans)*p.Heads, 2), p)
	default:
		b.attendInGeneral(c, p, len(tiles.Spans), attentionTile)
	}
}

// prepare rotates the queries and keys of tiles of at most so many rows, and fills the cache.
func (b *Backend) prepare(c *driver.Call, p attention, tiles, rows int) {
	heads := p.Heads + p.KVHeads
	if p.Cache.Start != 0 {
		heads += p.KVHeads
	} else if p.Angles == 0 {
		return
	}
	grid := awaiting(cells(rows*heads, ceilDiv(p.Dim, 2), b.pairsPerThread()))
	grid.X, grid.Y = tiles, grid.X
	name := "prepare"
	if p.tiled() {
		name = "prepareWhole"
	}
	driver.LaunchStruct(c, typed("rotary.cu", b.operandType).Kernel(name), grid, p)
}

func (b *Backend) attendInGeneral(c *driver.Call, p attention, tiles, rows int) {
	grid := driver.Grid{X: tiles * p.Heads, Y: rows, Threads: attentionThreads, Awaits: true}
	driver.LaunchStruct(c, typed("attention_general.cu", b.operandType).Kernel("attend"), grid, p)
}
