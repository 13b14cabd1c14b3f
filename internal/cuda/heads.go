//go:build gpu

package cuda

import (
	"cmp"
	"iter"
	"slices"

	"github.com/logitless/logitless/internal/cuda/driver"
	"github.com/logitless/logitless/internal/kernel"
)

// headState is host memory that the calls of Heads reuse, under the device's lock.
type headState struct {
	moments []kernel.Moments
	grads   []kernel.LogitGrad
	ids     []int32
	groups  tokenGroups
	replay  replay
}

// resize gives *s the length n, with any content.
func resize[T any](s *[]T, n int) []T {
	*s = slices.Grow((*s)[:0], n)[:n]
	return *s
}

// head is a Batch during one call. Kernels work on u, a logit divided by its
// row's gain: see head.cuh.
type head struct {
	route
	batch      *kernel.Batch
	backend    *Backend
	c          *driver.Call
	x, w, bias driver.Ptr
	squash     float64
	unit       float64 // the gain at temperature 1

	capacity int          // rows in a block
	slab     int          // columns in a row of productsPiece
	scratch  []driver.Ptr // by piece
}

// onHead runs f on a batch whose operands have been checked.
func (b *Backend) onHead(batch *kernel.Batch, pass kernel.Pass, f func(h *head)) error {
	if _, err := b.OperandType(batch.FullType); err != nil {
		return err
	}
	return b.dev.Do(func(c *driver.Call) {
		if h := b.newHead(c, batch, b.route(batch.HeadShape, pass)); c.OK() {
			f(h)
		}
	})
}

func (b *Backend) newHead(c *driver.Call, batch *kernel.Batch, r route) *head {
	h := &head{route: r, batch: batch, backend: b, c: c, unit: cmp.Or(batch.Softcap, batch.Scale)}
	h.x = pointer(c, batch.X, h.operandType)
	h.w = pointer(c, batch.W, h.operandType)
	h.bias = float32s(c, batch.Bias)
	if batch.Softcap != 0 {
		h.squash = batch.Scale / batch.Softcap
	}
	return h
}

// settleRoute leaves the fused route if its kernel cannot read W.
func (h *head) settleRoute() { h.fused = h.fused && h.w%driver.TensorAlignment == 0 }

// reserve settles the route, and takes scratch for it. The scratch follows the
// rows of X and not the live ones, so that a new mask never allocates.
func (h *head) reserve() bool {
	budget, err := h.budget(h.batch.Workspace)
	if err != nil {
		h.c.Failf("%w", err)
		return false
	}
	h.settleRoute()
	h.capacity = min(h.rows(budget), h.batch.X.Len/h.H)
	sizes := h.sizes(h.capacity)
	h.slab = h.stride()
	if h.slabbed() {
		spare := budget - driver.ScratchSize(sizes...)
		h.slab = min(h.slab, slabStep*(1+spare/(4*h.capacity*slabStep)))
		sizes[productsPiece] = 4 * h.capacity * h.slab
	}
	h.c.Record(h.name(), driver.ScratchSize(sizes...))
	h.scratch = h.c.Scratch(sizes...)
	return h.c.OK()
}

// gain returns z/u for live row i.
func (h *head) gain(i int) float64 { return h.unit * h.batch.InvTemp[i] }

// boundGain keeps float32 from turning 0·gain or −Inf·gain into NaN.
func boundGain(gain float64) float64 {
	const least, most = 1e-30, 1e30
	if gain < least || gain > most {
		return min(max(gain, least), most)
	}
	return gain
}

// describeRows fills rows for the live rows from first on.
func (h *head) describeRows(rows []rowInfo, first int) {
	unit := h.unit
	live := h.batch.Live[first:][:len(rows)]
	invTemp := h.batch.InvTemp[first:][:len(rows)]
	for r := range rows {
		rows[r] = rowInfo{Live: live[r], Target: -1, Gain: float32(boundGain(unit * invTemp[r]))}
	}
	if h.batch.Targets != nil {
		for r, target := range h.batch.Targets[first:][:len(rows)] {
			rows[r].Target = target
		}
	}
}

// fetchRows describes a block in rowsPiece, and brings that many bytes of
// mapped settings to settingsPiece in the same launch.
func (h *head) fetchRows(first, count int, settings driver.Ptr, bytes int) {
	rows, mapped := driver.Mapped[rowInfo](h.c, count)
	h.describeRows(rows, first)
	h.fetch(mapped, bytesOf[rowInfo](count), settings, bytes)
}

func (h *head) fetch(rows driver.Ptr, rowBytes int, settings driver.Ptr, settingBytes int) {
	h.launch("score.cu", "fetch", h.backend.dev.Spread((rowBytes+settingBytes)/8),
		h.scratch[rowsPiece], rows, driver.Int(rowBytes/8), h.scratch[settingsPiece], settings,
		driver.Int(settingBytes/8))
}

func (h *head) launch(file, name string, grid driver.Grid, args ...driver.Arg) {
	h.c.Launch(typed(file, h.operandType).Kernel(name), grid, args...)
}

// warpEach returns a grid with a warp for each of n items.
func warpEach(n int) driver.Grid { return driver.Grid{X: ceilDiv(n, 4), Threads: 4 * 32} }

// segments returns a grid with a block for each segment of each row.
func (h *head) segments(rows int) driver.Grid {
	return driver.Grid{X: ceilDiv(h.Vocab, segment), Y: rows, Threads: segmentThreads}
}

// hiddenInPlace returns the address of some live rows if X holds them as a
// product needs them, and otherwise 0.
func (h *head) hiddenInPlace(first, count int) driver.Ptr {
	live := h.batch.Live[first:][:count]
	if !consecutive(live) || h.fused && h.x%driver.TensorAlignment != 0 {
		return 0
	}
	return h.x.Add(int(live[0]) * h.H * h.operandType.Size())
}

func consecutive(rows []int32) bool {
	for r, row := range rows {
		if row != rows[0]+int32(r) {
			return false
		}
	}
	return true
}

// gatherHidden copies the described rows of X to dst, and returns it.
func (h *head) gatherHidden(dst, rows driver.Ptr, count int) driver.Ptr {
	h.launch("score.cu", "gather_hidden", warpEach(count), dst, h.x, rows, driver.Int(count), driver.Int(h.H))
	return dst
}

// hiddenOf returns the hidden states of the block that rowsPiece describes.
func (h *head) hiddenOf(first, count int) driver.Ptr {
	if h.Identity {
		return 0
	}
	if x := h.hiddenInPlace(first, count); x != 0 {
		return x
	}
	return h.gatherHidden(h.scratch[hiddenPiece], h.scratch[rowsPiece], count)
}

func (h *head) weight() weight {
	if h.Transposed {
		return weight{h.w, 1, h.V}
	}
	return weight{h.w, h.H, 1}
}

// byToken views memory that is laid out like W as [tokens,H], from one token on.
func (h *head) byToken(ptr driver.Ptr, t kernel.DType, token int) driver.Matrix {
	w := h.weight()
	return driver.Matrix{
		Ptr: ptr.Add(token * w.TokenStride * t.Size()), Type: t, Stride: w.TokenStride * w.HiddenStride,
		Trans: h.Transposed,
	}
}

// byRow views operand-precision memory as [rows,H].
func (h *head) byRow(ptr driver.Ptr) driver.Matrix {
	return driver.Matrix{Ptr: ptr, Type: h.operandType, Stride: h.H}
}

func floatMatrix(ptr driver.Ptr, stride int) driver.Matrix {
	return driver.Matrix{Ptr: ptr, Type: kernel.Float32, Stride: stride}
}

// logits says where a block's products lie, for one slab of tokens.
func (h *head) logits(token int) logits {
	l := logits{
		Products: h.scratch[productsPiece], Stride: h.slab, First: token, End: min(token+h.slab, h.Vocab),
		Bias: h.bias, Squash: h.squash, Rows: h.scratch[rowsPiece],
	}
	if h.Identity {
		l.Products = h.x
		l.Stride = h.H
		l.ByLive = 1
	}
	return l
}

// kept says where a route with keepsLogits leaves them.
func (h *head) kept() kept { return kept{h.scratch[productsPiece], h.stride(), h.Vocab} }

// evenRuns cuts the tokens lo to hi into a multiple of 8 and the few left over.
// cuBLAS is several times slower on any other size, even with even strides.
func evenRuns(lo, hi int) iter.Seq2[int, int] {
	const worthCutting = 256
	return func(yield func(lo, hi int) bool) {
		cut := hi
		if hi-lo > worthCutting {
			cut -= (hi - lo) % 8
		}
		if yield(lo, cut) && cut < hi {
			yield(cut, hi)
		}
	}
}
