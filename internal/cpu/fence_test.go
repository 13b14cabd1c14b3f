//go:build unix

package cpu_test

import (
	"bytes"
	"fmt"
	"os"
	"runtime/debug"
	"slices"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/logitless/logitless/internal/cpu"
	"github.com/logitless/logitless/internal/cpu/simd"
	"github.com/logitless/logitless/internal/kernel"
)

// fenced returns n elements between two protected pages, touching the one after
// or the one before. The rest is guard values, which the test's end checks.
func fenced[F kernel.Element](t *testing.T, n int, atEnd bool) []F {
	const guard = 0xa5
	page, size := os.Getpagesize(), n*kernel.TypeOf[F]().Size()
	whole, err := unix.Mmap(-1, 0, (size/page+4)*page, unix.PROT_NONE, unix.MAP_ANON|unix.MAP_PRIVATE)
	require.NoError(t, err)
	open := whole[page : len(whole)-page]
	require.NoError(t, unix.Mprotect(open, unix.PROT_READ|unix.PROT_WRITE))
	data, guards := open[:size], open[size:]
	if atEnd {
		guards, data = open[:len(open)-size], open[len(open)-size:]
	}
	want := bytes.Repeat([]byte{guard}, len(guards))
	copy(guards, want)
	t.Cleanup(func() {
		assert.True(t, bytes.Equal(want, guards), "a guard value beside %d elements was overwritten", n)
		assert.NoError(t, unix.Munmap(whole))
	})
	return unsafe.Slice((*F)(unsafe.Pointer(&data[0])), n)
}

// onBothFences runs a test with buffers that end at a protected page, and with ones that start at one.
func onBothFences(t *testing.T, name string, test func(t *testing.T, atEnd bool)) {
	for _, atEnd := range []bool{true, false} {
		t.Run(fmt.Sprintf("%s/atEnd=%t", name, atEnd), func(t *testing.T) {
			defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
			test(t, atEnd)
		})
	}
}

func TestOperandsStayWithinFences(t *testing.T) {
	forEachVariant(t, func(t *testing.T, b *cpu.Backend) {
		for _, size := range [][3]int{{1, 1, 1}, {7, 15, 29}, {16, 16, 96}, {33, 63, 101}, {35, 64, 101}, {65, 23, 207}} {
			n, h, v := size[0], size[1], size[2]
			onBothFences(t, fmt.Sprintf("N=%d,H=%d,V=%d", n, h, v), func(t *testing.T, atEnd bool) {
				o := operandsFor(b, func(stored kernel.DType, n int) kernel.Buffer {
					switch stored {
					case kernel.Float64:
						return kernel.Host(fenced[float64](t, n, atEnd))
					case kernel.BFloat16:
						return kernel.Host(fenced[kernel.BF16](t, n, atEnd))
					default:
						return kernel.Host(fenced[float32](t, n, atEnd))
					}
				})
				o.runLayers(t, b, n, h)
				for _, shape := range headShapes(h, v) {
					o.runHeads(t, b, shape, n)
				}
			})
		}
	})
}

// The back end also hands its own scratch to the routines, so they are fenced one by one too.
func TestRoutinesStayWithinFences(t *testing.T) {
	variants := simd.Variants()
	for _, v := range variants {
		onBothFences(t, v.Name, func(t *testing.T, atEnd bool) {
			checkTiles(t, v.Float32, atEnd)
			checkTiles(t, v.Float64, atEnd)
			checkThinTiles(t, v.Float32, atEnd)
			for _, n := range []int{1, 3, 16, 17, 85} {
				got := runRoutines(t, v.Float32, v.Float32.Lanes, n, atEnd)
				want := runRoutines(t, variants[len(variants)-1].Float32, v.Float32.Lanes, n, atEnd)
				for i := range want {
					require.InDeltaSlice(t, want[i], got[i], 2e-5, "slice %d at n = %d", i, n)
				}
			}
		})
	}
}

func checkTiles[F kernel.Float](t *testing.T, r *simd.Routines[F], atEnd bool) {
	const steps = 5
	rng := newOperands(nil).rng
	matrix := func(rows, cols, stride int) []F {
		s := fenced[F](t, (rows-1)*stride+cols, atEnd)
		randomize(rng, s, 1)
		return s
	}
	for i, tiles := range r.Tiles {
		width := (i + 1) * r.Lanes
		stride := width + 1
		for _, tile := range tiles {
			a, b := matrix(tile.Rows, steps, steps), matrix(steps, width, stride)
			c, addend := matrix(tile.Rows, width, stride), matrix(tile.Rows, width, stride)
			want := slices.Clone(c)
			for at := range want {
				if row, j := at/stride, at%stride; j < width {
					want[at] = addend[at]
					for k := range steps {
						want[at] += a[row*steps+k] * b[k*stride+j]
					}
				}
			}
			tile.Multiply(c, addend, stride, a, steps, 1, b, stride, steps, 0, 64)
			require.InDeltaSlice(t, want, c, 1e-6, "tile %d×%d", tile.Rows, width)
		}
	}
}

func checkThinTiles(t *testing.T, r *simd.Routines[float32], atEnd bool) {
	const k, stride = 12, 13
	rng := newOperands(nil).rng
	for i, tile := range r.ThinTiles {
		a := fenced[float32](t, i*stride+k, atEnd)
		b := fenced[float32](t, r.Lanes*k, atEnd)
		c := fenced[float32](t, (i+1)*r.Lanes, atEnd)
		for _, s := range [][]float32{a, b, c} {
			randomize(rng, s, 1)
		}
		want := slices.Clone(c)
		for at := range want {
			for step := range k {
				want[at] += a[at/r.Lanes*stride+step] * b[at%r.Lanes*k+step]
			}
		}
		tile(c, c, r.Lanes, a, stride, b, k, k/4, 0)
		require.InDeltaSlice(t, want, c, 1e-6, "thin tile of %d rows", i+1)
	}
}

// runRoutines calls all but the tiles on n elements or vectors, and returns their operands.
func runRoutines(t *testing.T, r *simd.Routines[float32], lanes, n int, atEnd bool) (all [][]float32) {
	rng, stride := newOperands(nil).rng, lanes+3
	of := func(n int) []float32 {
		s := fenced[float32](t, n, atEnd)
		for i := range s {
			s[i] = rng.Float32() / 2
		}
		all = append(all, s)
		return s
	}
	column := func() []float32 { return of((n-1)*stride + lanes) }
	r.Affine(column(), stride, n, of(n), 1, of(lanes), of(lanes))
	r.Softcap(column(), stride, n, of(lanes), of(lanes))
	r.ExpSum(column(), stride, column(), stride, n, of(lanes), of(lanes), of(lanes))
	r.LogitGrad(column(), stride, column(), stride, n, of(lanes), of(lanes), of(lanes), of(lanes))
	r.SoftmaxGrad(column(), column(), stride, n, of(lanes))
	r.Diverge(column(), column(), column(), stride, n, of(lanes), of(lanes), of(lanes), of(lanes), of(lanes), of(lanes))
	r.Sum(column(), stride, n, of(lanes), of(lanes))
	r.Add(of(n), of(n), of(n))
	r.AddScaled(of(n), of(n), 2)
	r.Scale(of(n), 2)
	r.Multiply(of(n), of(n), of(n), 2)
	r.NormGrad(of(n), of(n), of(n), of(n), 2, 3)
	r.SwiGLU(of(n), of(n), of(n))
	r.SwiGLUGrad(of(n), of(n), of(n), of(n), of(n))
	r.Rotate(of(n), of(n), of(2*n+1), of(2*n+1), n+1, 2)
	r.AdamW(of(n), of(n), of(n), of(n), 2, 0.9, 0.1, 0.8, 0.2, 0.99, 0.01, 1e-3)
	for _, forward := range []func(y, x []float32){r.GELU, r.GELUTanh, r.SiLU, r.ReLU} {
		forward(of(n), of(n))
	}
	for _, backward := range []func(dx, dy, x []float32){r.GELUGrad, r.GELUTanhGrad, r.SiLUGrad, r.ReLUGrad} {
		backward(of(n), of(n), of(n))
	}
	r.Scores(of(4*lanes), of(n), column(), column(), column(), column(), stride)
	r.AddWeighted(of(n), of(3), of(3*n+2), n+1)
	r.Dots(of(3), of(n), of(3*n+2), n+1)
	r.Transpose4(of(20*n-1), 5, of(16*n+3), 4*n+1, n)
	return all
}
