// Package cpu implements kernel.Backend on the host's processor.
//
// Every product goes through one kind of tile, which broadcasts elements of its
// left operand from wherever they lie and reads its right operand as vectors.
// For a head the left operand is W, which is therefore never copied, and the
// right one is a packed panel of rows of X. Each row then has a vector lane to
// itself, so its softmax needs no step across lanes.
//
// A tile adds its products one by one, in order, and so do the routines that stand
// in for it when there are few rows (see multiplyThin and attendRow). A row's results
// therefore do not depend on its batch. The one exception is a long shared list of
// candidates (see tiled).
//
// In bfloat16, products take their operands as bf16.go lays them out. Every other
// kernel widens what it reads and rounds what it writes (see operand).
//
// Sums are split in ways that depend on the shapes alone. The number of threads
// only decides who computes which part, so it never changes a bit of a result.
package cpu

import (
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/logitless/logitless/internal/cpu/simd"
	"github.com/logitless/logitless/internal/kernel"
)

// Backend computes in host memory, on up to GOMAXPROCS threads.
type Backend struct {
	variant     simd.Variant
	operandType kernel.DType // of Float32
	single      engine[float32]
	double      engine[float64]
	workspace   atomic.Int64 // of the last call of Heads
}

var _ kernel.Backend = (*Backend)(nil)

// engine does the work of a Backend in one element type.
type engine[F kernel.Float] struct {
	*simd.Routines[F]
	*pools[F]
	panel int // columns of the widest tile
}

// typed is the part of an engine that serves both element types.
type typed interface {
	score(job *kernel.ScoreJob, rows int)
	train(job *kernel.TrainJob, room int) error
	distill(job *kernel.DistillJob, rows int)
	sample(job *kernel.SelectJob, rows int)
	rank(job *kernel.SelectJob, rows int)
	project(job *kernel.ProjectJob, rows int)
	projectGrad(job *kernel.ProjectJob, grads kernel.HeadGrads)
	scale(b kernel.Buffer, factor float64)
	add(dst, a, b kernel.Buffer)
	gatherRows(dst, src kernel.Buffer, rows []int32, width int)
	scatterRows(dst, src kernel.Buffer, rows []int32, width int)
}

// New returns a Backend that computes in full precision, with the best variant for this processor.
func New() *Backend { return newBackend(simd.Variants()[0], kernel.Float32) }

// NewBFloat16 is New for a Backend whose operand type is bfloat16.
func NewBFloat16() *Backend { return newBackend(simd.BF16Variants()[0], kernel.BFloat16) }

func variantsFor(operandType kernel.DType) []simd.Variant {
	if operandType == kernel.BFloat16 {
		return simd.BF16Variants()
	}
	return simd.Variants()
}

// Variants names those that this processor can run with an operand type, best first, from
// "avx512", "avx2", "neon" and "portable", and for bfloat16 also "amx" and "avx512bf16".
func Variants(operandType kernel.DType) (names []string) {
	for _, v := range variantsFor(operandType) {
		names = append(names, v.Name)
	}
	return names
}

// NewVariant returns a Backend with one of Variants.
func NewVariant(name string, operandType kernel.DType) (*Backend, error) {
	for _, v := range variantsFor(operandType) {
		if v.Name == name {
			return newBackend(v, operandType), nil
		}
	}
	return nil, fmt.Errorf("cpu: no variant %q for %v on this processor, which runs %s",
		name, operandType, strings.Join(Variants(operandType), ", "))
}

func newBackend(v simd.Variant, operandType kernel.DType) *Backend {
	return &Backend{
		variant: v, operandType: operandType, single: newEngine(v.Float32, &singlePools),
		double: newEngine(v.Float64, &doublePools),
	}
}

func newEngine[F kernel.Float](r *simd.Routines[F], p *pools[F]) engine[F] {
	return engine[F]{Routines: r, pools: p, panel: r.Lanes * len(r.Tiles)}
}

func (b *Backend) engine(fullType kernel.DType) typed {
	if fullType == kernel.Float64 {
		return &b.double
	}
	return &b.single
}

// guarded runs the body of a method, and returns its panic as an error.
func guarded(method string, body func()) (err error) {
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case error:
			err = fmt.Errorf("cpu: %s: %w", method, cause)
		default:
			err = fmt.Errorf("cpu: %s: %v", method, cause)
		}
	}()
	body()
	return nil
}

func ceilDiv(n, d int) int { return (n + d - 1) / d }
func roundUp(n, d int) int { return ceilDiv(n, d) * d }

func fill[E any](s []E, value E) {
	for i := range s {
		s[i] = value
	}
}

// row returns row i of a dense matrix.
func row[E any](s []E, i, width int) []E { return s[i*width : (i+1)*width] }

// tail returns s from element i on, and leaves an absent operand absent.
func tail[E any](s []E, i int) []E {
	if len(s) == 0 {
		return nil
	}
	return s[i:]
}
