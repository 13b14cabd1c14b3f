package cpu_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/internal/cpu"
	"github.com/logitless/logitless/internal/kernel"
)

// operands makes seeded random buffers, and remembers them.
type operands struct {
	alloc       func(t kernel.DType, n int) kernel.Buffer
	rng         *rand.Rand
	all         []kernel.Buffer
	operandType kernel.DType
}

func newOperands(alloc func(kernel.DType, int) kernel.Buffer) *operands {
	return &operands{alloc: alloc, rng: rand.New(rand.NewPCG(1, 2)), operandType: kernel.Float32}
}

func operandsFor(b kernel.Backend, alloc func(kernel.DType, int) kernel.Buffer) *operands {
	o := newOperands(alloc)
	o.operandType = operandTypeOf(b)
	return o
}

func randomize[F kernel.Float](rng *rand.Rand, s []F, limit float64) {
	for i := range s {
		s[i] = F((2*rng.Float64() - 1) * limit)
	}
}

func (o *operands) random(t kernel.DType, n int, limit float64) kernel.Buffer {
	b := o.alloc(t, n)
	switch t {
	case kernel.Float64:
		randomize(o.rng, kernel.View[float64](b), limit)
	case kernel.BFloat16:
		values := kernel.View[kernel.BF16](b)
		for i := range values {
			values[i] = kernel.ToBF16(float32((2*o.rng.Float64() - 1) * limit))
		}
	default:
		randomize(o.rng, kernel.View[float32](b), limit)
	}
	o.all = append(o.all, b)
	return b
}

func (o *operands) floats(n int) kernel.Buffer { return o.random(kernel.Float32, n, 1) }

func headShape(fullType kernel.DType, h, v int) kernel.HeadShape {
	return kernel.HeadShape{FullType: fullType, H: h, V: v, Vocab: v, Scale: 1}
}

func (o *operands) batch(shape kernel.HeadShape, n int) kernel.Batch {
	operandType := o.operandType
	if shape.Identity || shape.FullType == kernel.Float64 {
		operandType = shape.FullType
	}
	b := kernel.Batch{HeadShape: shape, X: o.random(operandType, n*shape.H, 1)}
	if !shape.Identity {
		b.W = o.random(operandType, shape.V*shape.H, 0.2)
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
func (o *operands) trainJob(t testing.TB, b kernel.Backend, batch kernel.Batch,
	hasGrad func(row int) bool) *kernel.TrainJob {
	job := &kernel.TrainJob{Batch: batch,
		Differentiate: func(first int, moments []kernel.Moments, grads []kernel.LogitGrad) error {
			for r, m := range moments {
				if grads[r] = (kernel.LogitGrad{LogSumExp: m.LogSumExp()}); hasGrad(first + r) {
					grads[r].Target, grads[r].Prob = 1, -1
				}
			}
			return nil
		}}
	job.Grads.DX = o.random(batch.FullType, batch.X.Len, 1)
	if batch.W.Present() {
		job.Grads.DW = o.random(batch.FullType, batch.W.Len, 1)
	}
	if batch.Bias.Present() {
		job.Grads.DBias = o.random(batch.FullType, batch.V, 1)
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
	batch.Bias = o.random(shape.FullType, shape.V, 1)
	score, sample, top := scoreJob(batch), sampleJob(batch), sampleJob(batch)
	train := o.trainJob(t, b, batch, func(row int) bool { return row%50 != 20 })
	require.NoError(t, b.Score(score))
	require.NoError(t, b.Train(train))
	if !shape.Identity {
		top.TopK = 3
		require.NoError(t, b.Select(sample))
		require.NoError(t, b.Select(top))
		require.NoError(t, b.Project(&kernel.ProjectJob{
			Batch: batch, K: shape.Vocab, Z: o.random(shape.FullType, n*shape.Vocab, 1),
		}))
		listed := &kernel.ProjectJob{Batch: batch, IDs: append([]int32{int32(shape.Vocab - 1)}, batch.Targets...), K: n + 1}
		listed.Z = o.random(shape.FullType, n*listed.K, 1)
		require.NoError(t, b.Project(listed))
		require.NoError(t, b.ProjectGrad(listed, train.Grads))
	}
	return fmt.Sprint(score.Moments, sample.Selections, top.Selections)
}

// matrix is in operand precision.
func (o *operands) matrix(rows, cols int) kernel.Matrix {
	return kernel.Dense(o.random(o.operandType, rows*cols, 1), cols)
}

func (o *operands) matMulJob(m, n, k int, transA, transB bool) kernel.MatMulJob {
	job := kernel.MatMulJob{
		A: o.matrix(m, k), B: o.matrix(k, n), C: kernel.Dense(o.floats(m*n), n), TransA: transA, TransB: transB,
	}
	if transA {
		job.A = kernel.Dense(job.A.Buffer, m)
	}
	if transB {
		job.B = kernel.Dense(job.B.Buffer, k)
	}
	return job
}

type attentionShape struct{ heads, kvHeads, headDim int }

// qkv returns columns of one matrix, as a model has them.
func (o *operands) qkv(s attentionShape, rows int) (q, k, v kernel.Matrix) {
	all := o.matrix(rows, (s.heads+2*s.kvHeads)*s.headDim)
	keys, values := s.heads*s.headDim, (s.heads+s.kvHeads)*s.headDim
	return all.Columns(0, keys), all.Columns(keys, values), all.Columns(values, all.Cols)
}

func (o *operands) attentionInput(s attentionShape, rows, positions int) kernel.AttentionInput {
	in := kernel.AttentionInput{
		Heads: s.heads, KVHeads: s.kvHeads, HeadDim: s.headDim, Angles: o.alloc(kernel.Float32, positions*s.headDim),
	}
	copy(kernel.View[float32](in.Angles), kernel.Angles(slices.Repeat([]float64{0.1}, s.headDim/2), positions))
	in.Q, in.K, in.V = o.qkv(s, rows)
	return in
}

// attentionJob has sequences of equal length, which follow one prefix unless it is empty.
func (o *operands) attentionJob(s attentionShape, prefix, sequences, length int) (job kernel.AttentionGradJob) {
	rows := prefix + sequences*length
	job.AttentionInput = o.attentionInput(s, rows, prefix+length)
	job.Out, job.DOut, job.Saved = o.matrix(rows, job.Q.Cols), o.matrix(rows, job.Q.Cols), o.floats(rows*s.heads)
	job.DQ, job.DK, job.DV = o.qkv(s, rows)
	if prefix > 0 {
		job.Segments = []kernel.Segment{{Len: int32(prefix)}}
	}
	for first := prefix; first < rows; first += length {
		job.Segments = append(job.Segments, kernel.Segment{First: int32(first), Len: int32(length), PrefixLen: int32(prefix)})
	}
	return job
}

// cachedJob has the last rows of sequences with so many positions.
func (o *operands) cachedJob(s attentionShape, sequences, rows, positions int) kernel.CachedAttentionJob {
	pages := (positions + kernel.PageSize - 1) / kernel.PageSize
	job := kernel.CachedAttentionJob{
		AttentionInput: o.attentionInput(s, sequences*rows, positions),
		Out:            o.matrix(sequences*rows, s.heads*s.headDim),
		Cache:          o.matrix(sequences*pages, kernel.PageSize*2*s.kvHeads*s.headDim),
	}
	for i := range sequences {
		job.Spans = append(job.Spans, kernel.Span{
			First: int32(i * rows), Len: int32(rows), Position: int32(positions - rows), Pages: int32(i * pages),
		})
	}
	for page := range job.Cache.Rows {
		job.PageTable = append(job.PageTable, int32(page))
	}
	return job
}

func (o *operands) normJobs(rows, width int, center bool) (kernel.NormJob, kernel.NormGradJob) {
	job := kernel.NormJob{
		Y: o.matrix(rows, width), X: o.matrix(rows, width), Weight: o.floats(width), Center: center, Eps: 1e-5,
	}
	if center {
		job.Bias = o.floats(width)
	}
	return job, kernel.NormGradJob{
		DX: o.matrix(rows, width), Addend: o.matrix(rows, width), DWeight: o.floats(width), DY: o.matrix(rows, width),
		X: job.X, Weight: job.Weight, Center: center, Eps: job.Eps,
	}
}

func (o *operands) mapJobs(f kernel.Func, rows, width int) (kernel.MapJob, kernel.MapGradJob) {
	job := kernel.MapJob{Func: f, Factor: 2, Y: o.matrix(rows, width), X: o.matrix(rows, width)}
	grad := kernel.MapGradJob{Func: f, DX: o.matrix(rows, width), DY: job.Y, X: job.X}
	if f == kernel.Add || f == kernel.Multiply || f == kernel.SwiGLU {
		job.Z = o.matrix(rows, width)
		grad.DZ, grad.Z = o.matrix(rows, width), job.Z
	}
	return job, grad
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
	for mode := range 12 {
		job := o.matMulJob(max(1, rows/[]int{1, 21, 300}[mode/4]), 2*width+1, width, mode&1 != 0, mode&2 != 0)
		job.C, job.Addend, job.Bias = o.matrix(job.C.Rows, job.C.Cols), o.matrix(job.C.Rows, job.C.Cols), o.floats(job.C.Cols)
		require.NoError(t, b.MatMul(job))
	}
	ids := make([]int32, rows)
	for i := range ids {
		ids[i] = int32(rows - 1 - i/3)
	}
	require.NoError(t, b.GatherRows(o.floats(n), o.floats(n), ids, width))
	require.NoError(t, b.ScatterRows(o.floats(n), o.floats(n), ids, width))
	require.NoError(t, b.SumRows(o.floats(width), o.matrix(rows, width)))
	for _, center := range []bool{false, true} {
		forward, backward := o.normJobs(rows, width, center)
		require.NoError(t, errors.Join(b.Norm(forward), b.NormGrad(backward)))
	}
	for f := range kernel.SwiGLU + 1 {
		forward, backward := o.mapJobs(f, min(rows, 400), width)
		if require.NoError(t, b.Map(forward)); f >= kernel.GELU {
			require.NoError(t, b.MapGrad(backward))
		}
	}
	require.NoError(t, b.AdamW(o.adamWJob(n)))
	require.NoError(t, b.Add(o.floats(n), o.floats(n), o.floats(n)))
	require.NoError(t, b.Scale(o.floats(n), 3))

	shape := attentionShape{4, 2, 2 * (1 + width%24)}
	for _, prefix := range []int{0, min(rows, 50)} {
		job := o.attentionJob(shape, prefix, 3, min(rows, 70))
		require.NoError(t, errors.Join(b.Attention(job.AttentionJob), b.AttentionGrad(job)))
	}
	require.NoError(t, b.CachedAttention(o.cachedJob(shape, min(rows, 40), 1, 19)))
	require.NoError(t, b.CachedAttention(o.cachedJob(shape, 2, min(rows, 70), 80)))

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
