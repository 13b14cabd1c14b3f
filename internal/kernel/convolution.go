package kernel

// MaxTaps is the most positions that a convolution sees.
const MaxTaps = 4

// ConvolutionJob convolves each column by itself. With 2 to MaxTaps taps, and zeros before position 0,
//
//	Y[t][c] = Σ Weight[c][j]·X[t − (taps−1) + j][c]
//
// A state is the last taps−1 rows of X.
type ConvolutionJob struct {
	Sequences
	Y, X   Matrix // in either precision; they do not overlap
	Weight Buffer // [columns, taps] in full precision
}

// Taps returns the number of positions that a row sees.
func (job *ConvolutionJob) Taps() int { return job.Weight.Len / job.X.Cols }

// ConvolutionGradJob is the backward pass of a ConvolutionJob on Segments. It has no Y.
type ConvolutionGradJob struct {
	ConvolutionJob
	DX, DY  Matrix // in either precision
	DWeight Buffer // absent, or in full precision and added to
}
