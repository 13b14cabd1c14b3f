package kernel

// MatMulJob is C[M,N] = A[M,K]·B[K,N] + Addend + Bias.
type MatMulJob struct {
	A, B           Matrix // in operand precision, as they are stored
	TransA, TransB bool   // A is stored as [K,M]; B is stored as [N,K]
	C              Matrix // in either precision
	Addend         Matrix // absent, or of C's type; it may be C
	Bias           Buffer // absent, or [N] in full precision

	// LowRank, unless it is the zero value, adds a term to C. It needs an A that is not transposed.
	LowRank LowRank

	// Gated is absent, or [M,N/2] in operand precision. It receives the SwiGLU of the left and
	// right halves of C, as a Map after the product would give it.
	Gated Matrix

	// OnlyGated says that C is needed only for Gated, so that it may be left with any content.
	OnlyGated bool

	// AnyOrder lets a row's bits depend on the other rows, where that is faster.
	// The backward pass sets it.
	AnyOrder bool
}

// LowRank is the term Low·Upᵀ, where Low is A·Downᵀ. All three are in operand precision. C may
// be rounded before the term is added.
type LowRank struct {
	Down Matrix // [R,K]
	Up   Matrix // [N,R]
	Low  Matrix // [M,R], an output
}

// Size returns M, N and K.
func (j *MatMulJob) Size() (m, n, k int) {
	k = j.A.Cols
	if j.TransA {
		k = j.A.Rows
	}
	return j.C.Rows, j.C.Cols, k
}

// Fused reports whether the job is more than one product.
func (j *MatMulJob) Fused() bool { return j.LowRank.Low.Present() || j.Gated.Present() }

// InSteps does a fused job as several plainer ones.
func (j *MatMulJob) InSteps(l Layers) error {
	plain := *j
	term := j.LowRank
	plain.LowRank, plain.Gated = LowRank{}, Matrix{}
	if err := l.MatMul(plain); err != nil {
		return err
	}
	if !term.Low.Present() {
		return l.Map(j.Gating())
	}
	if err := l.MatMul(j.LowProduct()); err != nil {
		return err
	}
	return l.MatMul(MatMulJob{C: j.C, Addend: j.C, A: term.Low, B: term.Up, TransB: true, Gated: j.Gated})
}

// LowProduct returns the job that fills LowRank.Low.
func (j *MatMulJob) LowProduct() MatMulJob {
	return MatMulJob{C: j.LowRank.Low, A: j.A, B: j.LowRank.Down, TransB: true}
}

// Gating returns the job that fills Gated.
func (j *MatMulJob) Gating() MapJob {
	half := j.Gated.Cols
	return MapJob{Func: SwiGLU, Y: j.Gated, X: j.C.Columns(0, half), Z: j.C.Columns(half, 2*half)}
}
