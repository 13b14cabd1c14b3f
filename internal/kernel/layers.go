package kernel

// Layers is the part of a Backend that a model's layers and its optimiser need.
// Full precision means Float32 here, except in GatherRows and ScatterRows, which also
// serve float64 graphs. Whatever the types of its operands, a kernel computes in
// float32 or better and rounds once. Every job has at least one row.
//
// The forward kernels give a row the same bits whatever other rows are in the
// job, wherever it stands among them, and whether or not they work in place. They
// are MatMul without TransA, Map, Norm, Rotary, RowOp, the two attentions, Convolution
// and DeltaRule. That is what makes the sampler and the trainer agree. The promise holds between
// jobs that are alike in which of their matrices have every row start on 16 bytes.
type Layers interface {
	MatMul(job MatMulJob) error

	// GatherRows sets row i of dst to row rows[i] of src, or to zeros for −1.
	// Each buffer is in either precision.
	GatherRows(dst, src Buffer, rows []int32, width int) error

	// ScatterRows adds row i of src to row rows[i] of dst, and skips −1. Both
	// are in full precision. Rows may repeat.
	ScatterRows(dst, src Buffer, rows []int32, width int) error

	// SumRows adds every row of x, which is in either precision, to the full-precision vector sum.
	SumRows(sum Buffer, x Matrix) error

	Map(job MapJob) error
	MapGrad(job MapGradJob) error

	Norm(job NormJob) error
	NormGrad(job NormGradJob) error

	RowOp(job RowOpJob) error
	RowOpGrad(job RowOpGradJob) error

	Rotary(job RotaryJob) error
	Attention(job AttentionJob) error
	AttentionGrad(job AttentionGradJob) error
	CachedAttention(job CachedAttentionJob) error

	Convolution(job ConvolutionJob) error
	ConvolutionGrad(job ConvolutionGradJob) error
	DeltaRule(job DeltaRuleJob) error
	DeltaRuleGrad(job DeltaRuleGradJob) error

	Updates
}

// Func is a function of one element x, or of two, x and z.
type Func uint8

// The functions. Those from GELU on have a MapGrad.
const (
	Scale       Func = iota // Factor·x
	Add                     // x + z
	Multiply                // x·z
	GELU                    // x·Φ(x), with Φ the normal distribution function
	GELUTanh                // x/2·(1 + tanh(√(2/π)·(x + 0.044715·x³)))
	SiLU                    // x/(1 + exp(−x))
	ReLU                    // max(x, 0), whose derivative at 0 is 0
	SwiGLU                  // SiLU(x)·z
	SquaredReLU             // max(x, 0)²
	Sigmoid                 // 1/(1 + exp(−x))
)

// MapJob applies a function to each element. Each matrix is in either precision. Y may
// be X or Z. The X of Scale may have a Stride of 0, which repeats one row.
type MapJob struct {
	Func    Func
	Factor  float64
	Y, X, Z Matrix // Z is absent for a function of one element
}

// MapGradJob is the backward pass of a MapJob. Each matrix is in either precision.
type MapGradJob struct {
	Func     Func
	DX, DZ   Matrix // outputs, which overlap no input
	DY, X, Z Matrix
}

// NormJob normalises each run of Weight.Len elements: a whole row, or each head of one.
//
//	Y = (X − μ)/√(mean((X − μ)²) + Eps)·Weight + Bias
//
// μ is the mean of the run under Center (LayerNorm), and otherwise 0 (RMSNorm).
type NormJob struct {
	Y, X         Matrix // in either precision
	Weight, Bias Buffer // in full precision; Bias may be absent
	Center       bool
	Eps          float64
}

// NormGradJob is the backward pass of a NormJob, but for its Bias. Each matrix is
// in either precision.
type NormGradJob struct {
	DX      Matrix
	Addend  Matrix // absent, or of DX's type and added to it; it may be DX
	Rounded Matrix // absent, or bfloat16, and receives DX too
	DWeight Buffer // absent, or in full precision and added to
	DY, X   Matrix
	Weight  Buffer
	Center  bool
	Eps     float64
}
