//go:build gpu

package cuda

import (
	"github.com/logitless/logitless/internal/cuda/attentionplan"
	"github.com/logitless/logitless/internal/cuda/driver"
	"github.com/logitless/logitless/internal/kernel"
)

const (
	mostDecodeStages = 8 // MOST_STAGES in attention_pages.cuh
	mostPartialBytes = 64 << 20
	reservedPerBlock = 1024 // bytes of shared memory that CUDA takes
)

// decodeParams is Decode in attention_pages.cuh.
type decodeParams struct {
	Attention                             attention
	Tasks, FirstParts, Partials, Counters driver.Ptr
	Stages                                int
}

// decodeKey is all that a plan depends on. The layers of a recording that agree in it share one.
type decodeKey struct {
	attentionplan.Shape
	dim, rows, pages int
	spans            *kernel.Span
	table            *int32
}

// decodeKeys returns those of a round, which are the trainer's: see HOPPER_KEYS in attention_softmax.cuh.
func (b *Backend) decodeKeys(p *attention) int {
	if b.attendsOnHopper(p) && p.Dim <= widestNarrowHead {
		return 2 * attentionTile
	}
	return attentionTile
}

// decodeShared returns the bytes of a stage, and bounds those of Decoding in attention_decode.cu.
func (b *Backend) decodeShared(p *attention) (stage, rest int) {
	const queries, tables = 16, 2048
	keys := b.decodeKeys(p)
	columns := roundUp(p.Dim, 64)
	return keys * 2 * columns, 2*queries*max(p.Dim+8, keys) + 4*queries*columns + 4*p.Dim + tables
}

// decodeGrid returns a grid whose blocks all run at once. A block streams best with a multiprocessor
// to itself, and many stages. But it idles between tasks, so it gets a neighbour when they are many.
func (b *Backend) decodeGrid(p *attention) (grid driver.Grid, stages int) {
	blocks := 3 - p.slices()
	stage, rest := b.decodeShared(p)
	all := b.dev.SharedPerBlock + reservedPerBlock
	blocks = min(blocks, ceilDiv(p.Rows*p.KVHeads, b.dev.Multiprocessors), all/(2*stage+rest+reservedPerBlock))
	stages = min(mostDecodeStages, (all/blocks-reservedPerBlock-rest)/stage)
	grid = driver.Grid{X: blocks * b.dev.Multiprocessors, Threads: 2 * attentionThreads, Shared: stages*stage + rest}
	return awaiting(grid), stages
}

// decode attends for spans of one row. In a recording, the tasks are planned again for each replay.
func (b *Backend) decode(c *driver.Call, p attention, job *kernel.CachedAttentionJob) {
	grid, stages := b.decodeGrid(&p)
	spans, table := job.Spans, job.PageTable
	partBytes := p.Heads * bytesOf[float32](p.Dim+4) // a Partial for each head
	plan := &attentionplan.Decoding{
		Shape: attentionplan.ShapeOf(&job.AttentionInput), Multiprocessors: b.dev.Multiprocessors, Blocks: grid.X,
		MostParts: min(attentionplan.PartsFor(p.Rows, len(table)), mostPartialBytes/partBytes),
	}

	// Every block must come to an empty task.
	ending := bytesOf[attentionplan.DecodeTask](ceilDiv(grid.X, p.KVHeads) + 1)
	taskBytes := bytesOf[attentionplan.DecodeTask](plan.MostTasks(p.Rows)) + ending
	key := decodeKey{plan.Shape, p.Dim, p.Rows, len(table), &spans[0], &table[0]}
	tasks := driver.FilledTable(c, key, taskBytes+bytesOf[int32](p.Rows), func(to []byte) {
		plan.Plan(spans, table)
		used := copy(to, driver.Bytes(plan.Tasks))
		clear(to[used : used+ending])
		copy(to[taskBytes:], driver.Bytes(plan.FirstParts))
	})

	params := decodeParams{
		Attention: p, Tasks: tasks, FirstParts: tasks.Add(taskBytes), Stages: stages,
		Partials: c.LastingScratch(b, plan.MostParts*partBytes), Counters: c.Counters(b, p.Rows*p.Heads),
	}
	name := "decode"
	if b.decodeKeys(&p) > attentionTile {
		name = "decodeOnHopper"
	}
	driver.LaunchStruct(c, p.module("attention_decode.cu").Kernel(name), grid, params)
}
