//go:build gpu

package cuda

import (
	"unsafe"

	"github.com/logitless/logitless/internal/cuda/driver"
)

// These are the twins of the structs and constants of the head's kernels, which explain them.
// A test in package kernels finds each twin by its comment, and compares their fields.

// These repeat head.cuh.
const (
	segmentThreads = 256
	segment        = 4096
	tileColumns    = 256
)

// rowInfo is Row in head.cuh.
type rowInfo struct {
	Live, Target int32
	Gain, Guess  float32
}

type partials struct {
	Ref, Sum, Dot, Target driver.Ptr
	Stride, Tiles         int
	Total                 driver.Arg
}

// from returns the Partials of the rows from r on.
func (p partials) from(r int) partials {
	p.Ref, p.Sum, p.Dot, p.Target = p.Ref.Add(4*r), p.Sum.Add(4*r), p.Dot.Add(4*r), p.Target.Add(4*r)
	return p
}

type logits struct {
	Products   driver.Ptr
	Stride     int
	ByLive     driver.Arg
	First, End int
	Bias       driver.Ptr
	Squash     float64
	Rows       driver.Ptr
}

type kept struct {
	U             driver.Ptr
	Stride, Vocab int
}

// summarizeParams is Summarize in score.cu.
type summarizeParams struct {
	Logits   logits
	Partials partials
	Draws    draws
	Count    int
	Keep     driver.Arg
}

// summary is Summary in head.cuh.
type summary struct {
	Moments struct{ Ref, Sum, Dot float32 }
	Target  float32
}

// mergeParams is Merge in score.cu.
type mergeParams struct {
	Partials                 partials
	Count                    int
	Rows, Summaries, Guesses driver.Ptr
}

// These repeat hopper_tiles.cuh.
const (
	tileRows      = 128
	hopperThreads = 384
	hopperShared  = 4*(tileRows+tileColumns)*64*2 + 8*4096 + 256 + 1024 // stages, results, barriers, alignment
)

type sweep struct {
	Down, Across, Band int
	BandOfColumns      driver.Arg
	Policy             uint64
}

// fusedParams is Fused in hopper_head.cu.
type fusedParams struct {
	X, W, Kept           driver.TensorMap
	Sweep                sweep
	Partials             partials
	Rows, Bias           driver.Ptr
	Squash               float64
	Count, Vocab, Hidden int
	Draws                draws
	KeptPolicy           uint64
	_                    [2]int // the struct is aligned to 64 bytes
}

// accumulateParams is Accumulate in hopper_dw.cu.
type accumulateParams struct {
	A, B, C                      driver.TensorMap
	Sweep                        sweep
	Rows, Columns, Stride, Depth int
	Addend                       driver.Ptr
	_                            [6]int // likewise
}

// rowGrad is RowGrad in train.cu.
type rowGrad struct {
	Source                         int32
	Ref, TargetU                   float32
	RefLogProb                     float32
	Target, Prob, LogProb, Uniform float32
	Factor, AtTarget               float32
	TargetID, _                    int32
}

// differentiateParams is Differentiate in train.cu.
type differentiateParams struct {
	Logits       logits
	Grads, Block driver.Ptr
	Stride       int
}

// These repeat draw.cuh and cut.cuh.
const (
	idBits        = 23
	pickBytes     = 16
	searchThreads = 1024
)

// choice is Choice in draw.cuh.
type choice struct {
	NoiseKey uint64
	TopP     float64
	Pivot    float32
	Greedy   int32
}

type draws struct {
	Choices, Picks driver.Ptr
	FirstID        int
}

// selection is Selection in select.cu.
type selection struct {
	Full            summary
	KeptSum, DrawnU float32
	Drawn, Rank     int32
	LeastKept       uint64
	TargetKept      driver.Arg
}

type selectResults struct{ Selections, Lists, Drawn driver.Ptr }

// selectParams is Select in select.cu.
type selectParams struct {
	Kept     kept
	Rows     driver.Ptr
	Partials partials
	Draws    draws
	selectResults
	K, TopK      int
	Rank, Pivots driver.Arg
}

// termsBytes is the size of Terms in distill.cu.
const termsBytes = 8

type distillSide struct {
	Kept            kept
	Rows, Summaries driver.Ptr
}

// distillParams is Distill in distill.cu.
type distillParams struct {
	Student, Teacher    distillSide
	Mix, Weight, Squash float64
	Sums                driver.Ptr
	Segments, Count     int
	Divergences, Block  driver.Ptr
	Stride              int
	Exact               driver.Arg
}

type weight struct {
	Data                      driver.Ptr
	TokenStride, HiddenStride int
}

// projectParams is Project in project.cu.
type projectParams struct {
	X           driver.Ptr
	W           weight
	Bias        driver.Ptr
	Squash      float64
	Hidden      int
	Rows        driver.Ptr
	Gain        float64
	Count       int
	IDs         driver.Ptr
	IDStride, K int
	Z           driver.Ptr

	First, Columns   int
	Listed, Products driver.Ptr
	Stride           int

	DX, DW, DBias driver.Ptr
	Starts, Uses  driver.Ptr
}

// bytesOf returns the size of n values of type T.
func bytesOf[T any](n int) int { return n * int(unsafe.Sizeof(*new(T))) }
