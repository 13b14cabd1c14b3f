package simd

import (
	"math"

	"github.com/logitless/logitless/internal/kernel"
)

func exp[F kernel.Float](x F) F { return F(math.Exp(float64(x))) }

// lowest stands in for −Inf where it would be multiplied by zero.
const lowest = -math.MaxFloat32

// affine sets z = (z + bias)·scale, with one bias for each vector, and peak to the largest result.
func affine[F kernel.Float](z []F, stride, count int, bias []F, biasStride int, scale, peak []F) {
	for lane, s := range scale {
		largest := F(math.Inf(-1))
		for i := range count {
			y := (z[i*stride+lane] + bias[i*biasStride]) * s
			z[i*stride+lane] = y
			if y > largest {
				largest = y
			}
		}
		peak[lane] = largest
	}
}

// softcap sets z = tanh(z)·scale, except that −Inf stays, and peak to the largest result.
func softcap[F kernel.Float](z []F, stride, count int, scale, peak []F) {
	for lane, s := range scale {
		largest := F(math.Inf(-1))
		for i := range count {
			if y := float64(z[i*stride+lane]); !math.IsInf(y, -1) {
				z[i*stride+lane] = F(math.Tanh(y)) * s
				largest = max(largest, z[i*stride+lane])
			}
		}
		peak[lane] = largest
	}
}

// expSum sets dst = exp(z − ref), sum = Σ dst and dot = Σ dst·(z − ref). dst may be z.
func expSum[F kernel.Float](dst []F, dstStride int, z []F, stride, count int, ref, sum, dot []F) {
	for lane, r := range ref {
		sum[lane], dot[lane] = 0, 0
		for i := range count {
			x := max(z[i*stride+lane]-r, lowest)
			e := exp(x)
			dst[i*dstStride+lane] = e
			sum[lane] += e
			dot[lane] += e * x
		}
	}
}

// onlySum gives the same sum as expSum.
func onlySum[F kernel.Float](z []F, stride, count int, ref, sum []F) {
	for lane, r := range ref {
		sum[lane] = 0
		for i := range count {
			sum[lane] += exp(z[i*stride+lane] - r)
		}
	}
}

// logitGrad sets dst = exp(z − ref)·(constant + linear·(z − ref))·(1 − (z·invCap)²),
// which is 0 where z is −Inf. dst may be z.
func logitGrad[F kernel.Float](dst []F, dstStride int, z []F, stride, count int, ref, constant, linear, invCap []F) {
	const underflow = -1000
	for lane, r := range ref {
		for i := range count {
			x := max(z[i*stride+lane]-r, underflow)
			t := max(z[i*stride+lane], lowest) * invCap[lane]
			dst[i*dstStride+lane] = exp(x) * (constant[lane] + linear[lane]*x) * max(1-t*t, 0)
		}
	}
}

// softmaxGrad sets d = (d − Σ d·p)·p·scale.
func softmaxGrad[F kernel.Float](d, p []F, stride, count int, scale []F) {
	for lane, s := range scale {
		var mean F
		for at := lane; at < count*stride; at += stride {
			mean += d[at] * p[at]
		}
		for at := lane; at < count*stride; at += stride {
			d[at] = (d[at] - mean) * p[at] * s
		}
	}
}

// diverge sums e = exp(a − ref) and e·gap, where gap = a − b + shift, and sets dst to e·(constant + linear·gap).
func diverge[F kernel.Float](dst, a, b []F, stride, count int, ref, shift, constant, linear, sum, dot []F) {
	for lane := range ref {
		sum[lane], dot[lane] = 0, 0
		for at := lane; at < count*stride; at += stride {
			e := exp(a[at] - ref[lane])
			gap := a[at] - b[at] + shift[lane]
			sum[lane] += e
			dot[lane] += e * gap
			dst[at] = e * (constant[lane] + linear[lane]*gap)
		}
	}
}
