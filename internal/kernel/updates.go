package kernel

// Updates is the part of Layers that an optimiser needs.
type Updates interface {
	// SumSquares returns Σ x² of a full-precision buffer.
	SumSquares(x Buffer) (float64, error)

	AdamW(job AdamWJob) error
	Combine(job CombineJob) error
	Products(job ProductsJob) error
}

// AdamWJob is one update, with g = GradScale·Grad:
//
//	M = Beta1·M + (1−Beta1)·g        V = Beta2·V + (1−Beta2)·g²
//	Param = Param·(1 − Rate·Decay) − Rate·(M/(1−Beta1^Step)) / (√(V/(1−Beta2^Step)) + Eps)
type AdamWJob struct {
	Param, M, V, Grad Buffer // in full precision
	Operand           Buffer // absent, or receives the new Param, rounded

	Rate, Beta1, Beta2, Eps, Decay float64
	GradScale                      float64
	Step                           int // from 1
}

// Combination is a function of the elements x and z, and of the numbers A and B.
type Combination uint8

// The combinations.
const (
	WeightedSum Combination = iota // A·x + B·z
	Times                          // x·z
	Over                           // x/(z + B)
	Root                           // √x
	Sign                           // −1, 0 or 1; NaN stays NaN
)

// CombineJob applies a Combination to each element. Each matrix is in either precision.
// Y may be X or Z. Z is absent for Root and Sign, and may be for WeightedSum.
type CombineJob struct {
	Func    Combination
	A, B    float64
	Y, X, Z Matrix
}

// ProductsJob is Count products C[M,N] = A[M,K]·B[K,N]. Each buffer holds Count dense
// matrices, end to end. C overlaps neither operand.
type ProductsJob struct {
	A, B           Buffer // in operand precision
	TransA, TransB bool   // an A is stored as [K,M]; a B is stored as [N,K]
	C              Buffer // in either precision
	Count, M, N, K int
}

// Widths returns how long a stored row of A and one of B are.
func (j *ProductsJob) Widths() (a, b int) {
	a, b = j.K, j.N
	if j.TransA {
		a = j.M
	}
	if j.TransB {
		b = j.K
	}
	return a, b
}

// OneByOne does the job with MatMul.
func (j *ProductsJob) OneByOne(l Layers) error {
	aCols, bCols := j.Widths()
	for i := range j.Count {
		nth := func(b Buffer, cols int) Matrix { return Dense(b.Slice(b.Len/j.Count*i, b.Len/j.Count*(i+1)), cols) }
		job := MatMulJob{
			C: nth(j.C, j.N), A: nth(j.A, aCols), B: nth(j.B, bCols),
			TransA: j.TransA, TransB: j.TransB, AnyOrder: true,
		}
		if err := l.MatMul(job); err != nil {
			return err
		}
	}
	return nil
}
