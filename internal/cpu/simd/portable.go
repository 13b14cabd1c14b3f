package simd

import (
	"math"
	"runtime"

	"github.com/logitless/logitless/internal/kernel"
)

const (
	portableLanes   = 4
	portableVectors = 4
	spinChains      = 8
)

var portable = Variant{
	Name:      "portable",
	Float32:   withTiles(portableLanes, portableTiles[float32]()),
	Float64:   withTiles(portableLanes, portableTiles[float64]()),
	Spin:      func(rounds int) { runtime.KeepAlive(spin(rounds, 0.5)) },
	SpinFLOPs: 2 * spinChains,
	Read:      func(data []float32, stride, count int) { runtime.KeepAlive(read(data, stride, count)) },
}

// withTiles returns the given tiles along with the Go form of every other routine.
func withTiles[F kernel.Float](lanes int, tiles [][]Tile[F]) *Routines[F] {
	return &Routines[F]{
		Lanes: lanes, Tiles: tiles, BF16: BF16Tiles[F]{Tiles: tiles},
		Widen: byVectors(lanes, Widen[F]), Zip: byVectors(lanes, Zip[F]), Round: byVectors(lanes, Round[F]),
		Affine: affine[F], Softcap: softcap[F], ExpSum: expSum[F], Sum: onlySum[F], LogitGrad: logitGrad[F],
		SoftmaxGrad: softmaxGrad[F], Diverge: diverge[F],
		Add: add[F], AddScaled: addScaled[F], Scale: scale[F], Multiply: multiply[F], NormGrad: normGrad[F],
		SwiGLU: swiGLU[F], SwiGLUGrad: swiGLUGrad[F], Rotate: rotate[F], AdamW: adamW[F],
		GELU: gelu[F], GELUTanh: geluTanh[F], SiLU: siLU[F], ReLU: reLU[F],
		GELUGrad: geluGrad[F], GELUTanhGrad: geluTanhGrad[F], SiLUGrad: siLUGrad[F], ReLUGrad: reLUGrad[F],
		Dots: dots[F], Transpose4: transpose4[F], AddWeighted: addWeighted[F],
		Scores: scores[F], AddOuter: addOuter[F],
	}
}

func portableTiles[F kernel.Float]() (tiles [][]Tile[F]) {
	for n := range portableVectors {
		width := (n + 1) * portableLanes
		tiles = append(tiles, []Tile[F]{portableTile[F](2, width), portableTile[F](1, width)})
	}
	return tiles
}

// portableTile has one row or two. A lone row is computed twice over.
func portableTile[F kernel.Float](rows, width int) Tile[F] {
	return Tile[F]{rows, func(
		c, addend []F, ldc int, a []F, rowStride, stepStride int, b []F, ldb, steps int, _ uintptr, _ int,
	) {
		for j := 0; j < width; j += portableLanes {
			sums := block2x4(a, (rows-1)*rowStride, stepStride, b[j:], ldb, steps)
			for i, row := range sums[:rows] {
				if len(addend) > 0 {
					add(row[:], row[:], addend[i*ldc+j:])
				}
				*(*[4]F)(c[i*ldc+j:]) = row
			}
		}
	}}
}

// block2x4 is as large as the compiler can keep in registers on amd64.
func block2x4[F kernel.Float](a []F, rowStride, stepStride int, b []F, ldb, steps int) [2][4]F {
	var c00, c01, c02, c03, c10, c11, c12, c13 F
	for i, j := 0, 0; steps > 0; i, j, steps = i+stepStride, j+ldb, steps-1 {
		a0, a1, row := a[i], a[i+rowStride], b[j:j+4:j+4]
		c00, c10 = c00+a0*row[0], c10+a1*row[0]
		c01, c11 = c01+a0*row[1], c11+a1*row[1]
		c02, c12 = c02+a0*row[2], c12+a1*row[2]
		c03, c13 = c03+a0*row[3], c13+a1*row[3]
	}
	return [2][4]F{{c00, c01, c02, c03}, {c10, c11, c12, c13}}
}

//go:noinline
func spin(rounds int, x float32) float32 {
	var a, b, c, d, e, f, g, h float32 = 1, 2, 3, 4, 5, 6, 7, 8
	for range rounds {
		a, b, c, d, e, f, g, h = a*x+x, b*x+x, c*x+x, d*x+x, e*x+x, f*x+x, g*x+x, h*x+x
	}
	return a + b + c + d + e + f + g + h
}

//go:noinline
func read(data []float32, stride, count int) (sum float32) {
	for i := 0; i < 16*count; i += 16 {
		sum += data[i] + data[stride+i] + data[2*stride+i] + data[3*stride+i]
	}
	return sum
}

func add[F kernel.Float](dst, a, b []F) {
	for i := range dst {
		dst[i] = a[i] + b[i]
	}
}

func addScaled[F kernel.Float](dst, a []F, scale F) {
	for i := range dst {
		dst[i] += a[i] * scale
	}
}

func scale[F kernel.Float](dst []F, scale F) {
	for i := range dst {
		dst[i] *= scale
	}
}

func multiply[F kernel.Float](dst, a, b []F, scale F) {
	for i := range dst {
		dst[i] = a[i] * scale * b[i]
	}
}

func normGrad[F kernel.Float](dx, dWeight, dy, x []F, scale, shrink F) {
	for i := range dx {
		dx[i] -= x[i] * shrink
		dWeight[i] += x[i] * scale * dy[i]
	}
}

// rotate turns the points (a, b) in count > 0 runs that lie stride apart.
// Exchanging a and b turns them back.
func rotate[F kernel.Float](cos, sin, a, b []F, stride, count int) {
	for run := range count {
		a, b := a[run*stride:], b[run*stride:]
		for i := range cos {
			a[i], b[i] = a[i]*cos[i]-b[i]*sin[i], b[i]*cos[i]+a[i]*sin[i]
		}
	}
}

func adamW[F kernel.Float](param, m, v, grad []F, gradScale, beta1, gain1, beta2, gain2, keep, rate, eps F) {
	for i := range param {
		g := grad[i] * gradScale
		m[i] = beta1*m[i] + gain1*g
		v[i] = beta2*v[i] + gain2*g*g
		param[i] = param[i]*keep - rate*m[i]/(F(math.Sqrt(float64(v[i])))+eps)
	}
}

// dots sets out[i] to the dot product of x and rows[i·stride:].
func dots[F kernel.Float](out, x, rows []F, stride int) {
	for i := range out {
		var sum float64
		for k, y := range rows[i*stride:][:len(x)] {
			sum += float64(x[k]) * float64(y)
		}
		out[i] = F(sum)
	}
}

// transpose4 turns 4 rows of 4·blocks > 0 elements into columns.
func transpose4[F kernel.Float](dst []F, dstStride int, src []F, srcStride, blocks int) {
	for j := range 4 * blocks {
		column := dst[j*dstStride:][:4]
		column[0], column[1], column[2], column[3] = src[j], src[srcStride+j], src[2*srcStride+j], src[3*srcStride+j]
	}
}

// scores sets vector i of out to Σ query[d]·(the vector at keys_i[d·stride]), for four vectors.
func scores[F kernel.Float](out, query, keys0, keys1, keys2, keys3 []F, stride int) {
	clear(out)
	for i, keys := range [...][]F{keys0, keys1, keys2, keys3} {
		addWeighted(out[i*len(out)/4:][:len(out)/4], query, keys, stride)
	}
}

// addWeighted adds weights[j]·rows[j·stride:] to sum, for each j in order. There is at least one.
func addWeighted[F kernel.Float](sum, weights, rows []F, stride int) {
	i := 0
	for ; i+4 <= len(sum); i += 4 {
		a, b, c, d := sum[i], sum[i+1], sum[i+2], sum[i+3]
		for j, w := range weights {
			row := rows[j*stride+i:][:4]
			a, b, c, d = a+w*row[0], b+w*row[1], c+w*row[2], d+w*row[3]
		}
		sum[i], sum[i+1], sum[i+2], sum[i+3] = a, b, c, d
	}
	for ; i < len(sum); i++ {
		for j, w := range weights {
			sum[i] += w * rows[j*stride+i]
		}
	}
}

// addOuter sets the row-major m to keep·m + scale·left·rightᵀ. left is not empty.
func addOuter[F kernel.Float](m, left, right []F, keep, scale F) {
	for i, x := range left {
		x *= scale
		row := m[i*len(right):][:len(right)]
		for j, y := range right {
			row[j] = keep*row[j] + x*y
		}
	}
}
