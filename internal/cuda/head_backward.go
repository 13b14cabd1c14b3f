//go:build gpu

package cuda

import (
	"github.com/logitless/logitless/internal/cuda/driver"
	"github.com/logitless/logitless/internal/kernel"
)

// blockMatrix is what the forward pass has kept, and later the gradient of the logits.
func (t *trainer) blockMatrix() driver.Matrix {
	return driver.Matrix{Ptr: t.scratch[blockPiece], Type: t.operandType, Stride: t.stride()}
}

// multiplyAhead queues the product for DX before the gradients are known. Exponentials
// allow that, since they lack only a factor and the target's entry.
func (t *trainer) multiplyAhead(count int) {
	dz := t.blockMatrix()
	t.launch("train.cu", "clear_targets", t.backend.dev.Spread(count), dz.Ptr, driver.Int(dz.Stride),
		t.scratch[rowsPiece], driver.Int(count))
	t.multiplyByWeight(dz, count)
}

// differentiate returns the gradient of the listed rows' products, up to each one's factor.
func (t *trainer) differentiate(listed, count int) driver.Matrix {
	rows := t.scratch[rowsPiece]
	grads := t.scratch[settingsPiece]
	dz := t.blockMatrix()
	switch {
	case t.Identity:
		dz.Ptr, dz.Stride = t.dx, t.H
	case t.operandType == kernel.Float32:
		dz.Ptr = t.scratch[productsPiece]
	}
	switch {
	case !t.fused:
		l := t.logits(0)
		driver.LaunchStruct(t.c, typed("train.cu", t.operandType).Kernel("differentiate"), t.segments(listed),
			differentiateParams{l, grads, dz.Ptr, dz.Stride})
	case t.keep == keepOffsets:
		grid := driver.Grid{X: ceilDiv(dz.Stride, 8*256), Y: listed, Threads: 256}
		t.launch("train.cu", "differentiate_offsets", grid, dz.Ptr, driver.Int(dz.Stride), grads, rows,
			t.partials().Ref, driver.Int(t.capacity), driver.Float(t.squash))
	default:
		grid := driver.Grid{X: listed, Threads: 512}
		if listed == count { // no row moves
			grid.Threads = 64
		}
		t.launch("train.cu", "factor_exponentials", grid, dz.Ptr, driver.Int(dz.Stride), grads, rows)
	}
	return dz
}

// backward takes dz to the gradients of the operands.
func (t *trainer) backward(dz driver.Matrix, listed int) {
	if t.dBias != 0 {
		t.addColumns(dz, listed)
	}
	if !t.Identity {
		t.multiplyBackward(dz, listed)
	}
}

func (t *trainer) addColumns(dz driver.Matrix, listed int) {
	t.c.Launch(typed("train.cu", dz.Type).Kernel("add_columns"), driver.Grid{X: ceilDiv(t.Vocab, 64), Threads: 512},
		t.dBias, dz.Ptr, driver.Int(dz.Stride), driver.Bool(t.Identity), driver.Int(t.Vocab), t.scratch[settingsPiece],
		t.scratch[rowsPiece], driver.Int(listed))
}

func (t *trainer) multiplyBackward(dz driver.Matrix, listed int) {
	t.multiplyDX(dz, listed)
	switch {
	case t.dw == 0:
	case t.onHopper() && t.dw%driver.TensorAlignment == 0:
		t.accumulateDW(dz, listed)
	default:
		t.multiplyDW(dz, listed)
	}
	t.dwWritten = true
}

func (t *trainer) multiplyDX(dz driver.Matrix, listed int) {
	args := []driver.Arg{
		t.dx, t.scratch[dxPiece], t.scratch[settingsPiece], t.scratch[rowsPiece], driver.Int(listed), driver.Int(t.H),
	}
	if t.ahead {
		w := t.weight()
		args = append(args, w.Data, driver.Int(w.TokenStride), driver.Int(w.HiddenStride))
		t.launch("train.cu", "scatter_with_targets", warpEach(listed), args...)
	} else if t.dx != 0 {
		t.multiplyByWeight(dz, listed)
		t.launch("train.cu", "scatter_scaled", warpEach(listed), args...)
	}
}

func (t *trainer) multiplyByWeight(dz driver.Matrix, rows int) {
	dx := floatMatrix(t.scratch[dxPiece], t.H)
	for lo, hi := range evenRuns(0, t.Vocab) {
		t.c.Gemm(driver.Gemm{
			M: rows, N: t.H, K: hi - lo, A: fromColumn(dz, lo), B: t.byToken(t.w, t.operandType, lo), C: dx,
			Beta: addIf(lo > 0),
		})
	}
}

func (t *trainer) multiplyDW(dz driver.Matrix, listed int) {
	x := t.gatherScaled(listed, t.H, t.H)
	for lo, hi := range evenRuns(0, t.Vocab) {
		t.c.Gemm(driver.Gemm{
			M: hi - lo, N: t.H, K: listed, A: fromColumn(dz, lo).T(), B: x, C: t.byToken(t.dw, kernel.Float32, lo),
			Beta: addIf(t.dwWritten),
		})
	}
}

// gatherScaled returns the listed rows' hidden states times their factors, with
// each run of width elements in a slot of its own.
func (t *trainer) gatherScaled(listed, width, slot int) driver.Matrix {
	runs := ceilDiv(t.H, width)
	x := driver.Matrix{Ptr: t.scratch[hiddenPiece], Type: t.operandType, Stride: runs * slot}
	t.launch("train.cu", "gather_scaled", warpEach(listed*runs), x.Ptr, t.x, t.scratch[settingsPiece],
		t.scratch[rowsPiece], driver.Int(listed), driver.Int(t.H), driver.Int(width), driver.Int(slot))
	return x
}

func fromColumn(m driver.Matrix, column int) driver.Matrix {
	m.Ptr = m.Ptr.Add(column * m.Type.Size())
	return m
}

// addIf returns the Beta of a product that adds to its result, or overwrites it.
func addIf(add bool) float32 { return float32(driver.Bool(add)) }
