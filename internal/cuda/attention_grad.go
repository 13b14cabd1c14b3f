//go:build gpu

package cuda

import (
	"github.com/logitless/logitless/internal/cuda/attentionplan"
	"github.com/logitless/logitless/internal/cuda/driver"
	"github.com/logitless/logitless/internal/kernel"
)

// AttentionGrad implements kernel.Layers.
func (b *Backend) AttentionGrad(job kernel.AttentionGradJob) error {
	return b.do(func(c *driver.Call) {
		t := b.operandType
		p := attentionGrad{
			attention: b.attention(c, &job.AttentionInput, job.Out),
			DQ:        operand(c, job.DQ, t), DK: operand(c, job.DK, t), DV: operand(c, job.DV, t),
			DOut: operand(c, job.DOut, t),
		}
		p.LSE = float32s(c, job.Saved)
		b.layers.attention.CutSegments(attentionplan.ShapeOf(&job.AttentionInput), job.Segments)
		if p.tiled() && aligned(p.DQ, p.DK, p.DV, p.DOut) {
			b.tiledGrad(c, p, job.Segments)
		} else {
			b.generalGrad(c, p, job.Segments)
		}
	})
}

func (b *Backend) generalGrad(c *driver.Call, p attentionGrad, segments []kernel.Segment) {
	tiles := &b.layers.attention
	tasks, _ := tiles.KeyTasks(1, false)
	tables := driver.UploadTables(c, driver.Bytes(tiles.Spans), driver.Bytes(segments), driver.Bytes(tasks))
	p.Tiles, p.Segments, p.Tasks = tables[0], tables[1], tables[2]
	p.Delta = c.Scratch(bytesOf[float32](p.Rows * p.Heads))[0]

	module := typed("attention_general.cu", b.operandType)
	grid := driver.Grid{X: len(tiles.Spans) * p.Heads, Y: attentionTile, Threads: attentionThreads}
	driver.LaunchStruct(c, module.Kernel("queryGrad"), grid, p)
	grid.X = len(tasks) * p.KVHeads
	driver.LaunchStruct(c, module.Kernel("keyValueGrad"), grid, p)
}

func (b *Backend) tiledGrad(c *driver.Call, p attentionGrad, segments []kernel.Segment) {
	tiles := &b.layers.attention
	module := p.module("attention_tiled_grad.cu")
	keyTiles := 1
	var queryTasks []attentionplan.QueryTask
	if b.attendsOnHopper(&p.attention) {
		module = p.module("attention_hopper_grad.cu")
		keyTiles = consumers / p.slices()
		queryTasks = tiles.QueryTasks(consumers)
	}
	keyTasks, sums := tiles.KeyTasks(int32(keyTiles), true)
	tables := driver.UploadTables(c, driver.Bytes(tiles.Spans), driver.Bytes(segments), driver.Bytes(keyTasks),
		driver.Bytes(sums), driver.Bytes(queryTasks))
	p.Tiles, p.Segments, p.Tasks = tables[0], tables[1], tables[2]
	partials := attentionplan.MostPartials * 2 * attentionTile * p.Dim
	scratch := c.Scratch(bytesOf[float32](p.Rows*p.Heads), bytesOf[float32](partials))
	p.Delta, p.Partials = scratch[0], scratch[1]

	const lanesPerHead = 8
	driver.LaunchStruct(c, module.Kernel("dotOutputs"), cells(p.Rows*p.Heads, lanesPerHead, 1), p)
	if queryTasks != nil {
		job := b.hopperAttention(c, p, 0, tables[4])
		launchTasks(b, c, module.Kernel("queryGrad"), job, queryTasks)
		launchTasks(b, c, module.Kernel("keyValueGrad"), job, keyTasks)
	} else {
		driver.LaunchStruct(c, module.Kernel("queryGrad"), p.tiledGrid(len(tiles.Spans)*p.Heads, 4), p)
		grid := p.tiledGrid(len(keyTasks)*p.KVHeads, 4)
		grid.Y = p.slices()
		driver.LaunchStruct(c, module.Kernel("keyValueGrad"), grid, p)
	}
	p.Tasks = tables[3]
	grid := driver.Grid{X: len(sums) * p.KVHeads, Y: p.slices(), Threads: attentionThreads}
	driver.LaunchStruct(c, module.Kernel("addPartials"), grid, p)
}
