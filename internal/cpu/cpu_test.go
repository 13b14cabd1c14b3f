package cpu_test

import (
	"errors"
	"fmt"
	"hash/crc32"
	"math"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/internal/cpu"
	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/internal/test/conformance"
	"github.com/logitless/logitless/internal/test/oracle"
)

func setThreads(t *testing.T, n int) {
	before := runtime.GOMAXPROCS(n)
	t.Cleanup(func() { runtime.GOMAXPROCS(before) })
}

func TestVariants(t *testing.T) {
	names := cpu.Variants(kernel.Float32)
	assert.Equal(t, names[0], cpu.New().Stats().Kernel)
	assert.Equal(t, "portable", names[len(names)-1])
	forEachVariant(t, func(t *testing.T, b *cpu.Backend) {
		assert.Positive(t, b.PeakFLOPS(time.Millisecond))
		assert.Positive(t, b.Bandwidth(make([]float32, 1<<18)))
	})

	assert.Equal(t, cpu.Variants(kernel.BFloat16)[0], cpu.NewBFloat16().Stats().Kernel)
	assert.Subset(t, cpu.Variants(kernel.BFloat16), names)

	_, err := cpu.NewVariant("mmx", kernel.Float32)
	assert.ErrorContains(t, err, `"mmx"`)
	assert.ErrorContains(t, err, "portable")
}

func TestBitsIgnoreThreads(t *testing.T) {
	forEachVariant(t, func(t *testing.T, b *cpu.Backend) {
		run := func(threads int) (checksums []uint32) {
			setThreads(t, threads)
			o := operandsFor(b, kernel.NewHost)
			results := o.runLayers(t, b, 1100, 130)
			for _, shape := range headShapes(130, 600) {
				results += o.runHeads(t, b, shape, 150)
			}
			results += o.runHeads(t, b, headShape(kernel.Float32, 70, 13000), 5)
			long := o.attentionJob(attentionShape{3, 1, 64}, 420, 2, 9)
			require.NoError(t, errors.Join(b.Attention(long.AttentionJob), b.AttentionGrad(long)))
			for _, buffer := range o.all {
				checksums = append(checksums, crc32.ChecksumIEEE(buffer.Bytes()))
			}
			return append(checksums, crc32.ChecksumIEEE([]byte(results)))
		}
		want := run(1)
		assert.Equal(t, want, run(2))
		assert.Equal(t, want, run(7))
	})
}

// The conformance suite's sizes stop short of these paths: thin tiles and other
// products in several k-blocks, a block in several groups, and a
// shared list in several pieces.
func TestLargeSizesMatchTheOracle(t *testing.T) {
	run := func(t *testing.T, b kernel.Backend, n, h, v int) (results [][]float64) {
		o := operandsFor(b, kernel.NewHost)
		batch := o.batch(headShape(kernel.Float32, h, v), n)
		score, train := scoreJob(batch), o.trainJob(t, b, batch, func(row int) bool { return row%100 != 1 })
		product := o.matMulJob(n, v, h, false, true)
		list := &kernel.ProjectJob{Batch: batch, K: 70, IDs: o.batch(batch.HeadShape, 70).Targets, Z: o.floats(n * 70)}
		grads := kernel.HeadGrads{DX: o.floats(n * h), DW: o.floats(v * h), DBias: o.floats(v)}
		require.NoError(t,
			errors.Join(b.Score(score), b.Train(train), b.MatMul(product), b.ProjectGrad(list, grads), b.Project(list)))
		var logProbs []float64
		for _, m := range score.Moments {
			logProbs = append(logProbs, m.LogProb(m.Target))
		}
		results = append(results, logProbs)
		for _, buffer := range []kernel.Buffer{
			train.Grads.DX, train.Grads.DW, product.C.Buffer, list.Z, grads.DX, grads.DW, grads.DBias,
		} {
			results = append(results, oracle.Values(buffer))
		}
		return results
	}
	for _, size := range [][3]int{{8, 1032, 521}, {3, 1031, 521}, {1, 64, 8213}, {1100, 9, 800}, {1, 1216, 100}} {
		t.Run(fmt.Sprintf("N=%d,H=%d,V=%d", size[0], size[1], size[2]), func(t *testing.T) {
			wants := map[kernel.DType][][]float64{
				kernel.Float32:  run(t, oracle.New(), size[0], size[1], size[2]),
				kernel.BFloat16: run(t, oracle.NewBFloat16(), size[0], size[1], size[2]),
			}
			forEachVariant(t, func(t *testing.T, b *cpu.Backend) {
				want := wants[operandTypeOf(b)]
				for i, got := range run(t, b, size[0], size[1], size[2]) {
					tolerance := 1e-4 * slices.Max(want[i])
					if i == 0 {
						tolerance = 2e-5
					} else if i <= 2 && operandTypeOf(b) == kernel.BFloat16 { // the gradient of the logits is rounded
						tolerance = 1e-2 * slices.Max(want[i])
					}
					for j, x := range got {
						if !(math.Abs(x-want[i][j]) <= tolerance) {
							t.Fatalf("result %d: element %d is %v, want %v", i, j, x, want[i][j])
						}
					}
				}
			})
		})
	}
}

func TestRowOffsetsBeyond32Bits(t *testing.T) {
	b := cpu.New()
	if testing.Short() || b.Stats().Kernel == "portable" {
		t.Skip("takes 2³¹ exponentials")
	}
	conformance.HugeBatch(t, b)
}

func heapInUse() int {
	var stats runtime.MemStats
	for range 3 { // a sync.Pool holds on for two collections
		runtime.GC()
	}
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func bytesAllocated(do func()) int {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	do()
	runtime.ReadMemStats(&after)
	return int(after.TotalAlloc - before.TotalAlloc)
}

func TestScratch(t *testing.T) {
	const workspace, perThread = 4 << 20, 512 << 10
	setThreads(t, 2)
	b, o := cpu.New(), newOperands(kernel.NewHost)
	batch := o.batch(headShape(kernel.Float32, 16, 8000), 300)
	batch.Workspace = workspace
	job := o.trainJob(t, b, batch, everyRow)
	step := func() { require.NoError(t, b.Train(job)) }

	idle := heapInUse()
	first := bytesAllocated(step)
	assert.Greater(t, first, workspace/2, "the test must see the workspace being allocated")
	if !raceDetector { // under which a sync.Pool drops items at random
		assert.Less(t, first, workspace+2*perThread)
		assert.Less(t, slices.Min([]int{bytesAllocated(step), bytesAllocated(step), bytesAllocated(step)}),
			8<<10, "a steady step")
	}
	assert.Less(t, heapInUse()-idle, perThread, "idle scratch is collected")
	runtime.KeepAlive(job)
}

// A call may describe its tasks on the heap, but must find all its scratch in place.
func TestSteadyLayersAllocateNoBuffer(t *testing.T) {
	if raceDetector {
		t.Skip("a sync.Pool drops items at random")
	}
	setThreads(t, 1)
	b, o, shape := cpu.New(), newOperands(kernel.NewHost), attentionShape{4, 2, 64}
	thin := o.matMulJob(2, 130, 512, false, true)
	lanes := o.matMulJob(40, 130, 512, false, true)
	slabs := o.matMulJob(200, 130, 512, true, false)
	attention := o.attentionJob(shape, 40, 3, 50)
	decoding := o.cachedJob(shape, 4, 1, 600)
	prefill := o.cachedJob(shape, 1, 40, 100)
	norm, normGrad := o.normJobs(64, 1024, true)
	for name, call := range map[string]func() error{
		"thin MatMul":     func() error { return b.MatMul(thin) },
		"MatMul by lanes": func() error { return b.MatMul(lanes) },
		"MatMul by slabs": func() error { return b.MatMul(slabs) },
		"Attention":       func() error { return b.Attention(attention.AttentionJob) },
		"AttentionGrad":   func() error { return b.AttentionGrad(attention) },
		"decoding":        func() error { return b.CachedAttention(decoding) },
		"prefill":         func() error { return b.CachedAttention(prefill) },
		"Norm":            func() error { return b.Norm(norm) },
		"NormGrad":        func() error { return b.NormGrad(normGrad) },
	} {
		step := func() { require.NoError(t, call()) }
		assert.Less(t, min(bytesAllocated(step), bytesAllocated(step), bytesAllocated(step)), 2<<10, name)
	}
}

func TestDefaultWorkspace(t *testing.T) {
	b := cpu.New()
	batch := newOperands(kernel.NewHost).batch(headShape(kernel.Float32, 2, 151936), 8)
	require.NoError(t, b.Score(scoreJob(batch)))
	perRow := b.Stats().Workspace / len(batch.Live)
	rows, err := b.BlockRows(batch.HeadShape, kernel.ScorePass, 0)
	require.NoError(t, err)
	assert.LessOrEqual(t, rows*perRow, 16<<20)

	rows, err = b.BlockRows(batch.HeadShape, kernel.TrainPass, 0)
	require.NoError(t, err)
	assert.LessOrEqual(t, rows*batch.Vocab*4, 256<<20)
}

func TestRefusals(t *testing.T) {
	b := cpu.New()
	_, err := b.Alloc(kernel.Float32, 0)
	assert.ErrorContains(t, err, "0 elements")
	_, err = b.BlockRows(headShape(kernel.BFloat16, 4, 4), kernel.ScorePass, 0)
	assert.ErrorContains(t, err, "bfloat16")
	assert.ErrorContains(t, b.Copy(kernel.NewHost(kernel.Float32, 2), kernel.NewHost(kernel.Float32, 3)),
		"3 elements to 2")
	assert.ErrorContains(t, b.Copy(kernel.NewHost(kernel.Float32, 2), kernel.NewHost(kernel.Float64, 2)),
		"float64 to float32")

	o := newOperands(kernel.NewHost)
	job := o.trainJob(t, b, o.batch(headShape(kernel.Float32, 4, 29), 100), everyRow)
	job.Workspace = 1 << 10
	err = b.Train(job)
	assert.ErrorIs(t, err, kernel.ErrWorkspace)
	assert.ErrorContains(t, err, "100 rows")
}

func TestSquaresBeyondFloat32(t *testing.T) {
	forEachVariant(t, func(t *testing.T, b *cpu.Backend) {
		sum, err := b.SumSquares(kernel.Host([]float32{0x1p100, -0x1p100}))
		require.NoError(t, err)
		assert.Equal(t, 0x1p201, sum)
	})
}

func TestPanicOnAWorkerIsAnError(t *testing.T) {
	setThreads(t, 4)
	b, o := cpu.New(), newOperands(kernel.NewHost)
	job := o.matMulJob(256, 256, 256, false, false)
	short := job
	short.A.Buffer = job.A.Slice(0, job.A.Len-1)
	err := b.MatMul(short)
	_, isRuntimeError := errors.AsType[runtime.Error](err)
	assert.True(t, isRuntimeError, "got %v", err)
	assert.ErrorContains(t, err, "MatMul")
	assert.NoError(t, b.MatMul(job))
}

func TestHelpersExit(t *testing.T) {
	setThreads(t, 7)
	b, job := cpu.New(), newOperands(kernel.NewHost).matMulJob(256, 256, 256, false, false)
	before := runtime.NumGoroutine()
	require.NoError(t, b.MatMul(job))
	for start := time.Now(); runtime.NumGoroutine() > before && time.Since(start) < time.Minute; {
		time.Sleep(time.Millisecond)
	}
	assert.LessOrEqual(t, runtime.NumGoroutine(), before)
}
