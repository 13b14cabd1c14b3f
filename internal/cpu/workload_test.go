package cpu_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/internal/cpu"
	"github.com/logitless/logitless/internal/kernel"
)

// operands makes seeded random buffers, and remembers them.
type operands struct {
	alloc func(t kernel.DType, n int) kernel.Buffer
	rng   *rand.Rand
	all   []kernel.Buffer
}

func newOperands(alloc func(kernel.DType, int) kernel.Buffer) *operands {
	return &operands{alloc: alloc, rng: rand.New(rand.NewPCG(1, 2))}
}

func randomize[F kernel.Float](rng *rand.Rand, s []F, limit float64) {
	for i := range s {
		s[i] = F((2*rng.Float64() - 1) * limit)
	}
}

func (o *operands) random(t kernel.DType, n int, limit float64) kernel.Buffer {
	b := o.alloc(t, n)
	if t == kernel.Float64 {
		randomize(o.rng, kernel.View[float64](b), limit)
	} else {
		randomize(o.rng, kernel.View[float32](b), limit)
	}
	o.all = append(o.all, b)
	return b
}

func (o *operands) floats(n int) kernel.Buffer { return o.random(kernel.Float32, n, 1) }

func headShape(wide kernel.DType, h, v int) kernel.HeadShape {
	return kernel.HeadShape{Wide: wide, H: h, V: v, Vocab: v, Scale: 1}
}

func (o *operands) batch(shape kernel.HeadShape, n int) kernel.Batch {
	b := kernel.Batch{HeadShape: shape, X: o.random(shape.Wide, n*shape.H, 1)}
	if !shape.Identity {
		b.W = o.random(shape.Wide, shape.V*shape.H, 0.2)
	}
	for i := range n {
		b.Live, b.InvTemp = append(b.Live, int32(i)), append(b.InvTemp, 1)
		b.Targets = append(b.Targets, o.rng.Int32N(int32(shape.Vocab)))
	}
	return b
}

func scoreJob(batch kernel.Batch) *kernel.ScoreJob {
	return &kernel.ScoreJob{Batch: batch, Moments: make([]kernel.Moments, len(batch.Live))}
}

func sampleJob(batch kernel.Batch) *kernel.SelectJob {
	job := &kernel.SelectJob{Batch: batch, Selections: make([]kernel.Selection, len(batch.Live))}
	for i := range batch.Live {
		job.Draws = append(job.Draws, kernel.Draw{Key: kernel.KeyOf(int64(i))})
	}
	return job
}

// trainJob takes the gradient of the log-probabilities of the rows that pass the test.
func (o *operands) trainJob(t testing.TB, b kernel.Backend, batch kernel.Batch, hasGrad func(row int) bool) *kernel.TrainJob {
	job := &kernel.TrainJob{Batch: batch, Differentiate: func(first int, moments []kernel.Moments, grads []kernel.LogitGrad) error {
		for r, m := range moments {
			if grads[r] = (kernel.LogitGrad{LogSumExp: m.LogSumExp()}); hasGrad(first + r) {
				grads[r].Target, grads[r].Prob = 1, -1
			}
		}
		return nil
	}}
	job.Grads.DX = o.random(batch.Wide, batch.X.Len, 1)
	if batch.W.Present() {
		job.Grads.DW = o.random(batch.Wide, batch.W.Len, 1)
	}
	if batch.Bias.Present() {
		job.Grads.DBias = o.random(batch.Wide, batch.V, 1)
	}
	rows, err := b.BlockRows(batch.HeadShape, kernel.TrainPass, batch.Workspace)
	require.NoError(t, err)
	for first := 0; first < len(batch.Live); first += rows {
		job.Ends = append(job.Ends, min(first+rows, len(batch.Live)))
	}
	return job
}

func everyRow(int) bool { return true }

// runHeads calls every method of Heads, and returns the results that are not in buffers.
func (o *operands) runHeads(t *testing.T, b *cpu.Backend, shape kernel.HeadShape, n int) string {
	batch := o.batch(shape, n)
	batch.Bias = o.random(shape.Wide, shape.V, 1)
	score, sample, top := scoreJob(batch), sampleJob(batch), sampleJob(batch)
	train := o.trainJob(t, b, batch, func(row int) bool { return row%50 != 20 })
	require.NoError(t, b.Score(score))
	require.NoError(t, b.Train(train))
	if !shape.Identity {
		top.TopK = 3
		require.NoError(t, b.Select(sample))
		require.NoError(t, b.Select(top))
		require.NoError(t, b.Project(&kernel.ProjectJob{Batch: batch, K: shape.Vocab, Z: o.random(shape.Wide, n*shape.Vocab, 1)}))
		listed := &kernel.ProjectJob{Batch: batch, IDs: append([]int32{int32(shape.Vocab - 1)}, batch.Targets...), K: n + 1}
		listed.Z = o.random(shape.Wide, n*listed.K, 1)
		require.NoError(t, b.Project(listed))
		require.NoError(t, b.ProjectGrad(listed, train.Grads))
	}
	return fmt.Sprint(score.Moments, sample.Selections, top.Selections)
}

func (o *operands) matMulJob(m, n, k int, transA, transB bool) kernel.MatMulJob {
	return kernel.MatMulJob{M: m, N: n, K: k, A: o.floats(m * k), B: o.floats(k * n), C: o.floats(m * n), TransA: transA, TransB: transB}
}

func (o *operands) attentionJob(shape kernel.AttentionShape, sequences, positions int) kernel.AttentionJob {
	rows := sequences * positions
	return kernel.AttentionJob{
		AttentionShape: shape, B: sequences, T: positions,
		QKV: o.floats(rows * shape.QKVWidth()), Out: o.floats(rows * shape.OutWidth()), Saved: o.floats(rows * shape.Heads),
	}
}

// cachedJob has each row at the last of its own slots.
func (o *operands) cachedJob(shape kernel.AttentionShape, rows, slots int) kernel.CachedAttentionJob {
	job := kernel.CachedAttentionJob{
		AttentionShape: shape,
		QKV:            o.floats(rows * shape.QKVWidth()), Out: o.floats(rows * shape.OutWidth()), Cache: o.floats(rows * slots * shape.CacheWidth()),
	}
	for i := range rows {
		job.Rows = append(job.Rows, kernel.CacheRow{Start: int32(i * slots), Slot: int32((i+1)*slots - 1)})
	}
	return job
}

func (o *operands) normGradJob(rows, width int) kernel.RMSNormGradJob {
	n := rows * width
	return kernel.RMSNormGradJob{
		DX: o.floats(n), DY: o.floats(n), X: o.floats(n), Addend: o.floats(n), DWeight: o.floats(width), Weight: o.floats(width), Eps: 1e-5,
	}
}

func (o *operands) adamWJob(n int) kernel.AdamWJob {
	return kernel.AdamWJob{
		Param: o.floats(n), M: o.floats(n), V: o.random(kernel.Float32, n, 0), Grad: o.floats(n),
		Rate: 1e-3, Beta1: 0.9, Beta2: 0.99, Eps: 1e-8, GradScale: 1, Step: 1,
	}
}

// runLayers calls every method of Layers, and returns the result that is not in a buffer.
func (o *operands) runLayers(t *testing.T, b *cpu.Backend, rows, width int) string {
	n := rows * width
	for mode := range 8 {
		job := o.matMulJob(max(1, rows/(1+mode/4*20)), 2*width+1, width, mode&1 != 0, mode&2 != 0)
		job.Addend = o.floats(job.C.Len)
		require.NoError(t, b.MatMul(job))
	}
	ids := make([]int32, rows)
	for i := range ids {
		ids[i] = int32(rows - 1 - i/3)
	}
	require.NoError(t, b.GatherRows(o.floats(n), o.floats(n), ids, width))
	require.NoError(t, b.ScatterRows(o.floats(n), o.floats(n), ids, width))
	require.NoError(t, b.RMSNorm(o.floats(n), o.floats(n), o.floats(width), 1e-5))
	require.NoError(t, b.RMSNormGrad(o.normGradJob(rows, width)))
	require.NoError(t, b.SwiGLU(o.floats(n), o.floats(2*n), width))
	require.NoError(t, b.SwiGLUGrad(o.floats(2*n), o.floats(n), o.floats(2*n), width))
	require.NoError(t, b.AdamW(o.adamWJob(n)))
	require.NoError(t, b.Add(o.floats(n), o.floats(n), o.floats(n)))
	require.NoError(t, b.Scale(o.floats(n), 3))

	shape := kernel.AttentionShape{Heads: 4, KVHeads: 2, HeadDim: 2 * (1 + width%24), Theta: 1e4}
	attention := o.attentionJob(shape, 3, min(rows, 70))
	require.NoError(t, b.Attention(attention))
	require.NoError(t, b.AttentionGrad(attention, o.floats(attention.QKV.Len), o.floats(attention.Out.Len)))
	require.NoError(t, b.CachedAttention(o.cachedJob(shape, min(rows, 40), 19)))

	sum, err := b.SumSquares(o.floats(n))
	require.NoError(t, err)
	return fmt.Sprint(sum)
}

// headShapes returns one head of each kind.
func headShapes(h, v int) []kernel.HeadShape {
	transposed, identity := headShape(kernel.Float32, h, v), headShape(kernel.Float32, v, v)
	transposed.Transposed, transposed.Softcap, identity.Identity = true, 5, true
	return []kernel.HeadShape{headShape(kernel.Float32, h, v), headShape(kernel.Float64, h, v), transposed, identity}
}
