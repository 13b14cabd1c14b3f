//go:build gpu

package cuda

import (
	"fmt"
	"math"
	"math/rand/v2"

	"github.com/logitless/logitless/internal/cuda/driver"
	"github.com/logitless/logitless/internal/kernel"
)

// BareProducts returns the floor that a head's time is measured against: cuBLAS
// alone, on random resident operands, with v padded to 128 and operand-precision results.
// count is 1 for the logits, 3 to add both gradients, or 4 to compute the logits
// twice. run waits for the products. Their memory goes when run is collected.
func (b *Backend) BareProducts(n, h, v, count int) (run func() error, err error) {
	if count != 1 && count != 3 && count != 4 || min(n, h, v) < 1 {
		return nil, fmt.Errorf("%s: bare products need positive sizes and a count of 1, 3 or 4, "+
			"not N %d, H %d, V %d and %d", b, n, h, v, count)
	}
	v = roundUp(v, 128)
	var x, w, z, dx, dw kernel.Buffer
	fill := func(buf *kernel.Buffer, elements int, deviation float64) {
		if err == nil {
			*buf, err = b.random(b.operandType, elements, deviation)
		}
	}
	fill(&x, n*h, 1)
	fill(&w, v*h, 1/math.Sqrt(float64(h)))
	fill(&z, n*v, 1)
	if count > 1 {
		fill(&dx, n*h, 1)
		fill(&dw, v*h, 1)
	}
	if err != nil {
		return nil, err
	}
	return func() error {
		return b.dev.Do(func(c *driver.Call) {
			view := func(buf kernel.Buffer, width int) driver.Matrix {
				return driver.Matrix{Ptr: c.Ptr(buf), Type: buf.Type, Stride: width}
			}
			logits := driver.Gemm{M: n, N: v, K: h, A: view(x, h), B: view(w, h).T(), C: view(z, v)}
			for _, product := range []driver.Gemm{
				logits,
				{M: n, N: h, K: v, A: view(z, v), B: view(w, h), C: view(dx, h)},
				{M: v, N: h, K: n, A: view(z, v).T(), B: view(x, h), C: view(dw, h)},
				logits,
			}[:count] {
				c.Gemm(product)
			}
			c.Sync()
		})
	}, nil
}

// random returns normal values. They repeat, with a prime period, so that the
// host need not draw them all.
func (b *Backend) random(t kernel.DType, n int, deviation float64) (kernel.Buffer, error) {
	const period = 1_000_003
	rng := rand.New(rand.NewPCG(uint64(n), math.Float64bits(deviation)))
	values := make([]float32, min(n, period))
	for i := range values {
		values[i] = float32(deviation * rng.NormFloat64())
	}
	buf, err := b.Alloc(t, n)
	if err != nil {
		return buf, err
	}
	err = b.Copy(buf.Slice(0, len(values)), kernel.Host(values))
	for done := len(values); done < n && err == nil; done *= 2 {
		more := min(done, n-done)
		err = b.Copy(buf.Slice(done, done+more), buf.Slice(0, more))
	}
	return buf, err
}
