package kernel

// Layers is the part of a Backend that a Llama decoder and its optimiser need.
// Wide means Float32 here, except in GatherRows and ScatterRows, which also
// serve float64 graphs. Row counts follow from the lengths of the buffers.
type Layers interface {
	MatMul(job MatMulJob) error

	// GatherRows sets row i of dst to row rows[i] of src, or to zeros for −1.
	// Each buffer is wide or narrow.
	GatherRows(dst, src Buffer, rows []int32, width int) error

	// ScatterRows adds row i of src to row rows[i] of dst, and skips −1. Both
	// are wide. Rows may repeat.
	ScatterRows(dst, src Buffer, rows []int32, width int) error

	// RMSNorm sets y = x·weight/√(mean(x²) + eps) in each row. y is narrow;
	// x and weight are wide.
	RMSNorm(y, x, weight Buffer, eps float64) error
	RMSNormGrad(job RMSNormGradJob) error

	// SwiGLU sets y = silu(gate)·up. A row of gateUp is width gates and then
	// width ups. All buffers are narrow.
	SwiGLU(y, gateUp Buffer, width int) error
	SwiGLUGrad(dGateUp, dy, gateUp Buffer, width int) error

	// Attention is causal attention with rotary positions 0 to T−1 over each
	// sequence. It may leave job.QKV changed in a way that AttentionGrad expects.
	Attention(job AttentionJob) error

	// AttentionGrad takes the job that Attention ran, and sets dQKV, the
	// gradient of QKV as it was before that call. dQKV and dOut are narrow.
	AttentionGrad(job AttentionJob, dQKV, dOut Buffer) error

	// CachedAttention stores each row's key and value in the cache, and then
	// attends. It may leave job.QKV changed.
	CachedAttention(job CachedAttentionJob) error

	// SumSquares returns Σ x² of a wide buffer.
	SumSquares(x Buffer) (float64, error)
	AdamW(job AdamWJob) error
}

// MatMulJob is C[M,N] = A[M,K]·B[K,N] + Addend.
type MatMulJob struct {
	M, N, K        int
	A, B           Buffer // narrow
	TransA, TransB bool   // A is stored as [K,M]; B is stored as [N,K]
	C              Buffer // wide or narrow
	Addend         Buffer // absent, or of C's type; it may be C
}

// RMSNormGradJob is the backward pass of RMSNorm. All buffers are wide.
type RMSNormGradJob struct {
	DX, DWeight   Buffer // outputs
	DY, X, Weight Buffer
	Addend        Buffer // absent, or added to DX: the gradient of a residual connection
	Eps           float64
}

// AttentionShape describes grouped-query attention. A row of QKV holds Heads
// queries, KVHeads keys and KVHeads values, each of HeadDim elements. Query h
// uses key and value h/(Heads/KVHeads), and scores are divided by √HeadDim.
// At position t, elements i and i + HeadDim/2 of a query or key turn by the
// angle t·Theta^(−2i/HeadDim), as in Hugging Face's Llama.
type AttentionShape struct {
	Heads, KVHeads int
	HeadDim        int // even, and at most MaxHeadDim
	Theta          float64
}

// MaxHeadDim is the largest AttentionShape.HeadDim.
const MaxHeadDim = 256

// QKVWidth returns the elements in a row of QKV.
func (s AttentionShape) QKVWidth() int { return (s.Heads + 2*s.KVHeads) * s.HeadDim }

// OutWidth returns the elements in a row of the result.
func (s AttentionShape) OutWidth() int { return s.Heads * s.HeadDim }

// CacheWidth returns the elements in a slot of the key-value cache.
func (s AttentionShape) CacheWidth() int { return 2 * s.KVHeads * s.HeadDim }

// AttentionJob is attention over B sequences of T positions.
type AttentionJob struct {
	AttentionShape
	B, T  int
	QKV   Buffer // narrow [B·T, QKVWidth]
	Out   Buffer // narrow [B·T, OutWidth]
	Saved Buffer // wide [B·T·Heads]: whatever the back end keeps for AttentionGrad
}

// CacheRow places one row in the cache. The row attends to the slots of a
// prefix, which many sequences may share, and to its own from Start through
// Slot. Its position is PrefixLen + Slot − Start.
type CacheRow struct {
	Prefix, PrefixLen int32
	Start, Slot       int32
}

// CachedAttentionJob is attention for generation. Its rows have distinct slots,
// and may attend to each other's.
type CachedAttentionJob struct {
	AttentionShape
	Rows  []CacheRow
	QKV   Buffer // narrow [len(Rows), QKVWidth]
	Out   Buffer // narrow [len(Rows), OutWidth]
	Cache Buffer // narrow [slots, CacheWidth]
}

// AdamWJob is one update, with g = GradScale·Grad:
//
//	M = Beta1·M + (1−Beta1)·g        V = Beta2·V + (1−Beta2)·g²
//	Param = Param·(1 − Rate·Decay) − Rate·(M/(1−Beta1^Step)) / (√(V/(1−Beta2^Step)) + Eps)
type AdamWJob struct {
	Param, M, V, Grad Buffer // wide
	Narrow            Buffer // absent, or receives the new Param, rounded

	Rate, Beta1, Beta2, Eps, Decay float64
	GradScale                      float64
	Step                           int // from 1
}
