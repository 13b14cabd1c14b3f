//go:build gpu

package cuda

import (
	"fmt"
	"math"
	"runtime"
	"testing"

	"github.com/logitless/logitless/internal/cuda/driver"
	"github.com/logitless/logitless/internal/kernel"
)

// productCase is a job whose edges lie inside every tile.
type productCase struct {
	m, n, k, rank int
	transB, gated bool
}

var productCases = []productCase{
	{m: 150, n: 328, k: 2200, transB: true},
	{m: 150, n: 328, k: 2200},
	{m: 13, n: 336, k: 1080, rank: 24, transB: true, gated: true},
	{m: 1100, n: 4112, k: 72, rank: 136, transB: true, gated: true}, // a block of Hopper's takes several tiles

	// Here Hopper's narrow tiles take several boxes in a stage, and the last stage lacks some.
	{m: 150, n: 328, k: 35 * boxDepth, transB: true},
	{m: 20, n: 328, k: 35 * boxDepth},
	{m: 13, n: 336, k: 17 * boxDepth, rank: 136, transB: true, gated: true},
	{m: 13, n: 336, k: boxDepth, transB: true},
}

func (pc productCase) job(r *layerRig) kernel.MatMulJob {
	t := r.operandType
	weight := func(rows, cols, terms int) kernel.Matrix {
		next := func() float64 { return r.rng.NormFloat64() / math.Sqrt(float64(terms)) }
		return kernel.Dense(r.filled(t, rows*cols, next), cols)
	}
	job := kernel.MatMulJob{
		A: r.matrix(t, pc.m, pc.k), B: weight(pc.k, pc.n, pc.k), TransB: pc.transB,
		Bias: r.random(kernel.Float32, pc.n),
	}
	if pc.transB {
		job.B = kernel.Dense(job.B.Buffer, pc.k)
	}
	result := kernel.Float32
	if pc.gated {
		result = t
		job.Gated = r.matrix(t, pc.m, pc.n/2)
	}
	job.C = r.matrix(result, pc.m, pc.n)
	job.Addend = r.matrix(result, pc.m, pc.n)
	if pc.rank > 0 {
		job.LowRank = kernel.LowRank{
			Down: weight(pc.rank, pc.k, pc.k), Up: weight(pc.n, pc.rank, pc.rank), Low: r.matrix(t, pc.m, pc.rank),
		}
	}
	return job
}

// everyTile returns a way to launch p for each tile that b could choose for some number of rows.
func everyTile(b *Backend, p product) map[string]func(c *driver.Call) {
	launches := map[string]func(c *driver.Call){}
	if !b.hopper {
		for _, tile := range mmaTiles {
			launches[fmt.Sprintf("%+v", tile)] = func(c *driver.Call) { b.multiplyWithMMA(c, p, tile) }
		}
		return launches
	}
	for _, rows := range []int{8, 40, 64, 72, 128} {
		for _, columns := range hopperColumns {
			tile := hopperTile{rows, columns}
			launches[fmt.Sprintf("%+v", tile)] = func(c *driver.Call) { b.multiplyOnHopper(c, p, tile) }
		}
	}
	return launches
}

// Every tile of a path must give the same bits, since the number of rows chooses among them.
func TestProductTiles(t *testing.T) {
	for name, cfg := range map[string]Config{"portable": portableConfig, "fastest": fastestConfig} {
		b := open(t, cfg)
		for _, pc := range productCases {
			t.Run(fmt.Sprintf("%s/%+v", name, pc), func(t *testing.T) { testProductTiles(t, b, pc) })
		}
	}
}

func testProductTiles(t *testing.T, b *Backend, pc productCase) {
	matchesOracle(t, b, func(r *layerRig) []kernel.Buffer {
		job := pc.job(r)
		r.must(r.MatMul(job))
		return []kernel.Buffer{job.C.Buffer}
	})

	r := newLayerRig(t, b, b.operandType, 0)
	job := pc.job(r)
	r.must(b.MatMul(job))
	outputs := []kernel.Matrix{job.C}
	if pc.gated {
		r.must(b.Map(job.Gating()))
		outputs = append(outputs, job.Gated)
	}
	var wants [][]float32
	for _, m := range outputs {
		wants = append(wants, r.read(m.Buffer))
	}
	var p product
	r.must(b.do(func(c *driver.Call) { p = b.product(c, job) }))
	for tile, launch := range everyTile(b, p) {
		for _, m := range outputs {
			r.must(b.Zero(m.Buffer))
		}
		r.must(b.do(launch))
		for i, m := range outputs {
			assertWithin(t, fmt.Sprintf("%s: output %d of %d columns", tile, i, m.Cols), wants[i], r.read(m.Buffer), 0)
		}
	}
	if pc.gated {
		job.OnlyGated = true
		r.must(b.Zero(job.Gated.Buffer))
		r.must(b.MatMul(job))
		assertWithin(t, "Gated alone", wants[1], r.read(job.Gated.Buffer), 0)
	}
	runtime.KeepAlive(job) // p holds only its addresses
}
