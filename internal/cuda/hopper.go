//go:build gpu

package cuda

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/logitless/logitless/internal/cuda/driver"
	"github.com/logitless/logitless/internal/cuda/kernels"
	"github.com/logitless/logitless/internal/kernel"
)

// bandBytes is how much of one operand stays in the L2 cache while the other streams past it.
const bandBytes = 16 << 20

// tiling deals the tiles of a product out to the multiprocessors.
func (h *head) tiling(rows, across, depth int, bandOfColumns bool) (sweep, driver.Grid) {
	// The blocks of a pair share their loads, which is worth an idle tile only among many.
	down := ceilDiv(rows, tileRows)
	cluster := 1
	if down%2 == 0 || down > 16 {
		cluster = 2
	}
	s := sweep{Down: ceilDiv(down, cluster), Across: across, BandOfColumns: driver.Bool(bandOfColumns)}
	staying, span := s.Down, cluster*tileRows
	if bandOfColumns {
		staying, span = across, tileColumns
	}
	s.Band = ceilDiv(staying, ceilDiv(staying*span*depth*2, bandBytes))
	clusters := min(h.backend.dev.Multiprocessors/cluster, s.Down*across)
	return s, driver.Grid{X: clusters * cluster, Threads: hopperThreads, Shared: hopperShared, Cluster: cluster}
}

// work names the variant of hopper_head.cu.
func (f forward) work() string {
	var parts []string
	if f.keep != keepNothing {
		names := [...]string{keepExponentials: "EXPONENTIALS", keepOffsets: "OFFSETS", keepLogits: "LOGITS"}
		parts = append(parts, names[f.keep])
	}
	switch {
	case f.draws.Picks != 0:
		parts = append(parts, "DRAW")
	case f.total:
		parts = append(parts, "TOTAL")
	case f.entropy || f.keep == keepOffsets: // offsets have no variant without it
		parts = append(parts, "ENTROPY")
	}
	return cmp.Or(strings.Join(parts, "|"), "0")
}

// fuseOnHopper is multiply for the fused route on Hopper.
func (f forward) fuseOnHopper(r, count int) {
	c := f.c
	w := f.byToken(f.w, f.operandType, 0)
	p := fusedParams{
		X: c.TensorMap(f.hiddenFrom(r), count, f.H, min(count, tileRows)), Partials: f.partials().from(r),
		Rows: f.rowsFrom(r), Bias: f.bias, Squash: f.squash, Count: count, Vocab: f.Vocab, Hidden: f.H,
		Draws: f.draws, KeptPolicy: evictFirst,
	}
	if f.Transposed {
		p.W = c.TensorMap(w, f.H, f.Vocab, 64)
	} else {
		p.W = c.TensorMap(w, f.Vocab, f.H, 128)
	}
	if f.keep != keepNothing {
		p.Kept = c.TensorMap(f.keptFrom(r), count, f.stride(), 8)
	}
	var grid driver.Grid
	p.Sweep, grid = f.tiling(count, f.tiles(), f.H, false)
	if count <= tileRows {
		// W is read once, and would push out of L2 the few logits that the next kernel reads.
		p.Sweep.Policy = evictFirst
		p.KeptPolicy = evictNormal
	}
	defines := fmt.Sprintf("WORK=%s CAPPED=%t TRANSPOSED=%t", f.work(), f.squash != 0, f.Transposed)
	driver.LaunchStruct(c, kernels.Module{File: "hopper_head.cu", Defines: defines}.Kernel("fused"), grid, p)
}

// dwWidth returns the narrowest tile that covers a row of dW in no more tiles than the widest.
func (r route) dwWidth() int {
	if r.Transposed {
		return tileColumns
	}
	return max(192, roundUp(ceilDiv(r.H, ceilDiv(r.H, tileColumns)), 32))
}

// slottedWidth returns the length of a row of hidden states once each tile's share has a slot.
func (r route) slottedWidth() int { return roundUp(r.H, tileColumns) }

// accumulateDW adds the listed rows' part to dW.
func (t *trainer) accumulateDW(dz driver.Matrix, listed int) {
	c := t.c
	width := t.dwWidth()
	x := t.gatherScaled(listed, width, tileColumns)
	dw := t.byToken(t.dw, kernel.Float32, 0)
	p := accumulateParams{
		A: c.TensorMap(dz, listed, t.Vocab, 64), B: c.TensorMap(x, listed, x.Stride, 64),
		Rows: t.Vocab, Columns: t.H, Stride: dw.Stride, Depth: listed,
	}
	if t.Transposed {
		p.A, p.B, p.Rows, p.Columns = p.B, p.A, p.Columns, p.Rows
	}
	p.C = c.TensorMap(dw, p.Rows, p.Columns, 16)
	if t.dwWritten {
		p.Addend = t.dw
	}
	var grid driver.Grid
	p.Sweep, grid = t.tiling(p.Rows, ceilDiv(p.Columns, width), listed, !t.Transposed)
	module := kernels.Module{File: "hopper_dw.cu", Defines: fmt.Sprint("WIDTH=", width)}
	driver.LaunchStruct(c, module.Kernel("accumulate"), grid, p)
}
