package kernel

// MaxRowOpInputs is the most inputs that a RowOp has.
const MaxRowOpInputs = 4

// RowOp is a user's function from one row of each input to one row of output.
// A back end on the host calls the Go functions, from any number of goroutines,
// and turns their panics into errors. A GPU compiles CUDA, which defines
//
//	__device__ void forward(Row y, const Row* x)
//	__device__ void backward(const Row* dx, Row dy, const Row* x)
//
// A Row has an int width, and an operator[] that gives a float&. All threads of a
// block call them for the same row.
type RowOp struct {
	Name     string
	Forward  func(y []float32, x [][]float32)
	Backward func(dx [][]float32, dy []float32, x [][]float32)
	CUDA     string
}

// RowOpJob is the forward pass of a RowOp. All matrices are in full precision, and Y overlaps no input.
type RowOpJob struct {
	Op *RowOp
	Y  Matrix
	X  []Matrix
}

// RowOpGradJob is its backward pass. The back end zeroes DX before it calls the op.
type RowOpGradJob struct {
	Op    *RowOp
	DY    Matrix
	DX, X []Matrix
}
