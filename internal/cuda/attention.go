//go:build gpu

package cuda

import (
	"math"
	"math/bits"
	"strconv"

	"github.com/logitless/logitless/internal/cuda/driver"
	"github.com/logitless/logitless/internal/cuda/kernels"
	"github.com/logitless/logitless/internal/kernel"
)

// These repeat attention_general.cu and attention_tiles.cuh.
const (
	attentionThreads = 128
	attentionTile    = 64
	maxTiledHeadDim  = 128
)

// tiledSharedBytes is the size of Shared in attention_tiled.cu.
func tiledSharedBytes(headDim int) int { return 4 * attentionTile * ((headDim+8)*2 + 4) }

// attentionPath is a module with the kernels attentionForward, attentionQueryGrad
// and attentionKeyValueGrad. Both modules take the same arguments and save the
// same values, so the two passes of one job may take different paths.
type attentionPath struct {
	module kernels.Module
	tile   int // positions for each block
	shared int
}

// attentionPath chooses tensor cores wherever the type, the head size and the addresses allow.
func (b *Backend) attentionPath(headDim int, operands ...driver.Ptr) attentionPath {
	tiled := b.narrow == kernel.BFloat16 && headDim%16 == 0 && headDim <= maxTiledHeadDim
	for _, p := range operands {
		tiled = tiled && p%16 == 0
	}
	if !tiled {
		return attentionPath{module: typed("attention_general.cu", b.narrow), tile: 1}
	}
	module := kernels.Module{File: "attention_tiled.cu", Defines: "HEAD_DIM=" + strconv.Itoa(headDim)}
	return attentionPath{module, attentionTile, tiledSharedBytes(headDim)}
}

// launch runs a kernel over that many heads of every sequence.
func (p attentionPath) launch(c *driver.Call, name string, job kernel.AttentionJob, heads int, operands ...driver.Arg) {
	grid := driver.Grid{X: job.B * heads * ceilDiv(job.T, p.tile), Threads: attentionThreads, Shared: p.shared}
	c.Launch(p.module.Kernel(name), grid, withShape(job.AttentionShape, append(operands, driver.Int(job.T))...)...)
}

// withShape adds the arguments that every attention kernel ends with.
func withShape(s kernel.AttentionShape, args ...driver.Arg) []driver.Arg {
	return append(args, driver.Int(s.Heads), driver.Int(s.KVHeads), driver.Int(s.HeadDim))
}

// Attention implements kernel.Layers. It leaves the queries and keys rotated.
func (b *Backend) Attention(job kernel.AttentionJob) error {
	return b.dev.Do(func(c *driver.Call) {
		t, n := b.narrow, job.B*job.T
		qkv, out, lse := pointer(c, job.QKV, t), pointer(c, job.Out, t), wide(c, job.Saved)
		angles := b.angles(c, job.AttentionShape, job.T)
		c.Launch(typed("rotary.cu", t).Kernel("rotate"), cells(n*(job.Heads+job.KVHeads), job.HeadDim/2, perAccess(t)),
			withShape(job.AttentionShape, qkv, angles, driver.Int(n), driver.Int(job.T))...)
		b.attentionPath(job.HeadDim, qkv, out).launch(c, "attentionForward", job, job.Heads, out, lse, qkv)
	})
}

// AttentionGrad implements kernel.Layers.
func (b *Backend) AttentionGrad(job kernel.AttentionJob, dQKV, dOut kernel.Buffer) error {
	return b.dev.Do(func(c *driver.Call) {
		t := b.narrow
		qkv, out, lse := pointer(c, job.QKV, t), pointer(c, job.Out, t), wide(c, job.Saved)
		gradQKV, gradOut := pointer(c, dQKV, t), pointer(c, dOut, t)
		angles := b.angles(c, job.AttentionShape, job.T)
		delta := c.Scratch(job.Saved.Size())[0]
		path := b.attentionPath(job.HeadDim, qkv, out, gradQKV, gradOut)
		path.launch(c, "attentionQueryGrad", job, job.Heads, gradQKV, delta, gradOut, out, qkv, lse, angles)
		path.launch(c, "attentionKeyValueGrad", job, job.KVHeads, gradQKV, delta, gradOut, qkv, lse, angles)
	})
}

// CachedAttention implements kernel.Layers.
func (b *Backend) CachedAttention(job kernel.CachedAttentionJob) error {
	positions := 0
	for _, row := range job.Rows {
		positions = max(positions, int(row.PrefixLen+row.Slot-row.Start)+1)
	}
	return b.dev.Do(func(c *driver.Call) {
		t, n := b.narrow, len(job.Rows)
		qkv, out, cache := pointer(c, job.QKV, t), pointer(c, job.Out, t), pointer(c, job.Cache, t)
		angles := b.angles(c, job.AttentionShape, positions)
		rows := driver.Upload(c, job.Rows)
		c.Launch(typed("rotary.cu", t).Kernel("rotateAndCache"), cells(n*(job.Heads+2*job.KVHeads), job.HeadDim/2, perAccess(t)),
			withShape(job.AttentionShape, qkv, cache, rows, angles, driver.Int(n))...)
		c.Launch(typed("attention_general.cu", t).Kernel("attentionCached"), driver.Grid{X: n * job.Heads, Threads: attentionThreads},
			withShape(job.AttentionShape, out, qkv, cache, rows)...)
	})
}

// rotation is all that the rotary angles depend on.
type rotation struct {
	headDim int
	theta   float64
}

// angles returns the table that attention.cuh describes, for at least that many
// positions. It may recycle the call's uploads, so it comes before them.
func (b *Backend) angles(c *driver.Call, shape kernel.AttentionShape, positions int) driver.Ptr {
	const leastPositions = 512
	key := rotation{shape.HeadDim, shape.Theta}
	old := b.layers.angles[key]
	if old.Len >= positions*key.headDim {
		return c.Ptr(old)
	}
	// A power of two, so that generation seldom outgrows it.
	values := kernel.Host(key.table(max(leastPositions, 1<<bits.Len(uint(positions-1)))))
	table := kernel.Buffer{Type: kernel.Float32, Len: values.Len, Device: c.Alloc(b, values.Size())}
	const chunk = driver.StagingChunk / 4
	for lo := 0; lo < table.Len && c.OK(); lo += chunk {
		hi := min(lo+chunk, table.Len)
		b.copyStaged(c, table.Slice(lo, hi), values.Slice(lo, hi))
		c.Recycle()
	}
	if !c.OK() {
		return 0
	}
	if old.Present() {
		c.Free(old.Device)
	}
	if b.layers.angles == nil {
		b.layers.angles = map[rotation]kernel.Buffer{}
	}
	b.layers.angles[key] = table
	return c.Ptr(table)
}

// table works in float64: a float32 angle of a few hundred radians is off by 1e-5 already.
func (r rotation) table(positions int) []float32 {
	half := r.headDim / 2
	table := make([]float32, positions*r.headDim)
	for i := range half {
		frequency := math.Pow(r.theta, -float64(i)/float64(half))
		for t := range positions {
			sin, cos := math.Sincos(float64(t) * frequency)
			table[t*r.headDim+i], table[t*r.headDim+half+i] = float32(cos), float32(sin)
		}
	}
	return table
}
