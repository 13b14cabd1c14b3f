//go:build gpu

package driver

/*
#cgo LDFLAGS: -lcublasLt
#include <stdint.h>
#include <cuda.h>
#include <cublas_v2.h>
#include <cublasLt.h>

#define TRY(call) do { cublasStatus_t status = (call); if (status != CUBLAS_STATUS_SUCCESS) return status; } while (0)

// A shape is that of a column-major product of bfloat16 matrices.
typedef struct { int m, n, k, transA, transB, strideA, strideB, strideC, float32C; } shape;

typedef struct {
	cublasLtMatmulDescOpaque_t product;
	cublasLtMatrixLayoutOpaque_t a, b, c;
} description;

static cublasStatus_t describe(description *d, shape s) {
	const cublasOperation_t opA = s.transA ? CUBLAS_OP_T : CUBLAS_OP_N, opB = s.transB ? CUBLAS_OP_T : CUBLAS_OP_N;
	TRY(cublasLtMatmulDescInit(&d->product, CUBLAS_COMPUTE_32F, CUDA_R_32F));
	TRY(cublasLtMatmulDescSetAttribute(&d->product, CUBLASLT_MATMUL_DESC_TRANSA, &opA, sizeof opA));
	TRY(cublasLtMatmulDescSetAttribute(&d->product, CUBLASLT_MATMUL_DESC_TRANSB, &opB, sizeof opB));
	TRY(cublasLtMatrixLayoutInit(&d->a, CUDA_R_16BF, s.transA ? s.k : s.m, s.transA ? s.m : s.k, s.strideA));
	TRY(cublasLtMatrixLayoutInit(&d->b, CUDA_R_16BF, s.transB ? s.n : s.k, s.transB ? s.k : s.n, s.strideB));
	return cublasLtMatrixLayoutInit(&d->c, s.float32C ? CUDA_R_32F : CUDA_R_16BF, s.m, s.n, s.strideC);
}

// choose finds an algorithm for operands on 16 bytes, whose partial sums stay float32.
// A cuBLAS handle is also a cuBLASLt handle.
static cublasStatus_t choose(cublasHandle_t h, shape s, uint64_t workspace, cublasLtMatmulAlgo_t *algorithm) {
	const uint32_t alignment = 16, reduction = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
	description d;
	cublasLtMatmulPreferenceOpaque_t wish;
	cublasLtMatmulHeuristicResult_t best;
	int found = 0;
	TRY(describe(&d, s));
	TRY(cublasLtMatmulPreferenceInit(&wish));
	TRY(cublasLtMatmulPreferenceSetAttribute(&wish, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
		&workspace, sizeof workspace));
	TRY(cublasLtMatmulPreferenceSetAttribute(&wish, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
		&reduction, sizeof reduction));
	for (int which = CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES;
		which <= CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES; which++)
		TRY(cublasLtMatmulPreferenceSetAttribute(&wish, which, &alignment, sizeof alignment));
	TRY(cublasLtMatmulAlgoGetHeuristic((cublasLtHandle_t)h, &d.product, &d.a, &d.b, &d.c, &d.c, &wish, 1, &best, &found));
	*algorithm = best.algo;
	return found ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED;
}

static cublasStatus_t multiply(cublasHandle_t h, CUstream stream, shape s, const cublasLtMatmulAlgo_t *algorithm,
		float alpha, uintptr_t a, uintptr_t b, float beta, uintptr_t c, uintptr_t workspace, size_t bytes) {
	description d;
	TRY(describe(&d, s));
	return cublasLtMatmul((cublasLtHandle_t)h, &d.product, &alpha, (void *)a, &d.a, (void *)b, &d.b,
		&beta, (void *)c, &d.c, (void *)c, &d.c, algorithm, (void *)workspace, bytes, stream);
}
*/
import "C"

import (
	"cmp"
	"math/bits"

	"gorgonia.org/cu"

	"github.com/logitless/logitless/internal/kernel"
)

const choiceWorkspace = 32 << 20

// choices are the algorithms for products whose number of rows keeps changing.
// cuBLAS takes most of a millisecond to choose one for a shape that is new to it, and
// every packed batch brings new shapes. So one choice serves all sizes that round alike.
type choices struct {
	algorithms map[C.shape]*C.cublasLtMatmulAlgo_t // nil where cuBLASLt has none
	workspace  cu.DevicePtr                        // like cuBLAS's own, it is not counted in Stats
}

// roundSize leaves small sizes alone. They are few, so cuBLAS soon knows them all.
func roundSize(n C.int) C.int {
	if n <= 256 {
		return n
	}
	step := C.int(1 << bits.Len(uint(n-1)) / 8)
	return (n + step - 1) / step * step
}

// gemmAsChosen queues g, whose C is not transposed, and reports whether it could.
func (c *Call) gemmAsChosen(g Gemm) bool {
	if g.A.Type != kernel.BFloat16 || g.Batch > 1 || g.K == 0 || max(g.M, g.K) > 1<<30 ||
		(g.A.Ptr|g.B.Ptr|g.C.Ptr)%16 != 0 || (g.A.Stride|g.B.Stride|g.C.Stride)%8 != 0 {
		return false
	}
	// Read as column-major, each matrix is its transpose, and Cᵀ = Bᵀ·Aᵀ.
	exact := C.shape{
		m: C.int(g.N), n: C.int(g.M), k: C.int(g.K), transA: C.int(Bool(g.B.Trans)), transB: C.int(Bool(g.A.Trans)),
		strideA: C.int(g.B.Stride), strideB: C.int(g.A.Stride), strideC: C.int(g.C.Stride),
		float32C: C.int(Bool(g.C.Type == kernel.Float32)),
	}
	rounded := exact
	if !g.A.Trans {
		rounded.n = roundSize(exact.n)
	} else if !g.B.Trans {
		rounded.k = roundSize(exact.k)
	}
	if rounded == exact {
		return false
	}
	algorithm := c.algorithmFor(rounded)
	if algorithm == nil {
		return false
	}
	status := C.multiply(c.d.blas, c.stream(), exact, algorithm,
		C.float(cmp.Or(g.Alpha, 1)), C.uintptr_t(g.B.Ptr), C.uintptr_t(g.A.Ptr),
		C.float(g.Beta), C.uintptr_t(g.C.Ptr), C.uintptr_t(c.d.choices.workspace), choiceWorkspace)
	return status == C.CUBLAS_STATUS_SUCCESS
}

func (c *Call) algorithmFor(s C.shape) *C.cublasLtMatmulAlgo_t {
	algorithm, known := c.d.choices.algorithms[s]
	if !known {
		algorithm = new(C.cublasLtMatmulAlgo_t)
		if C.choose(c.d.blas, s, choiceWorkspace, algorithm) != C.CUBLAS_STATUS_SUCCESS {
			algorithm = nil
		}
		c.d.choices.algorithms[s] = algorithm
	}
	return algorithm
}

func (c *Call) openChoices() {
	workspace, err := cu.MemAlloc(choiceWorkspace)
	c.check("allocating cuBLAS's workspace", err)
	c.d.choices = choices{map[C.shape]*C.cublasLtMatmulAlgo_t{}, workspace}
}

func (c *Call) closeChoices() {
	if c.d.choices.workspace != 0 {
		c.check("freeing cuBLAS's workspace", cu.MemFree(c.d.choices.workspace))
	}
}
