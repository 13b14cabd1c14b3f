//go:build gpu

package driver

/*
#cgo LDFLAGS: -lcublasLt
#include <stdint.h>
#include <cuda.h>
#include <cublas_v2.h>
#include <cublasLt.h>

#define TRY(call) do { cublasStatus_t status = (call); if (status != CUBLAS_STATUS_SUCCESS) return status; } while (0)

// gemmPlus sets out = a·b + addend, for dense column-major matrices with a and b in bfloat16.
static cublasStatus_t gemmPlus(cublasHandle_t h, CUstream stream, int m, int n, int k,
		uintptr_t a, int transA, uintptr_t b, int transB, uintptr_t addend, uintptr_t out) {
	const float one = 1;
	const cublasOperation_t opA = transA ? CUBLAS_OP_T : CUBLAS_OP_N, opB = transB ? CUBLAS_OP_T : CUBLAS_OP_N;
	cublasLtMatmulDescOpaque_t product;
	cublasLtMatrixLayoutOpaque_t left, right, sum;
	TRY(cublasLtMatmulDescInit(&product, CUBLAS_COMPUTE_32F, CUDA_R_32F));
	TRY(cublasLtMatmulDescSetAttribute(&product, CUBLASLT_MATMUL_DESC_TRANSA, &opA, sizeof opA));
	TRY(cublasLtMatmulDescSetAttribute(&product, CUBLASLT_MATMUL_DESC_TRANSB, &opB, sizeof opB));
	TRY(cublasLtMatrixLayoutInit(&left, CUDA_R_16BF, transA ? k : m, transA ? m : k, transA ? k : m));
	TRY(cublasLtMatrixLayoutInit(&right, CUDA_R_16BF, transB ? n : k, transB ? k : n, transB ? n : k));
	TRY(cublasLtMatrixLayoutInit(&sum, CUDA_R_32F, m, n, m));
	// A cuBLAS handle is also a cuBLASLt handle.
	return cublasLtMatmul((cublasLtHandle_t)h, &product, &one, (void *)a, &left, (void *)b, &right,
		&one, (void *)addend, &sum, (void *)out, &sum, NULL, NULL, 0, stream);
}
*/
import "C"

import (
	"fmt"
	"math"

	"github.com/logitless/logitless/internal/kernel"
)

// GemmPlus queues C = A·B + addend for dense matrices, with no Alpha, Beta or
// Batch. The addend is absent, or laid out as C, or C itself.
func (c *Call) GemmPlus(g Gemm, addend Ptr) {
	if addend != 0 {
		g.Beta = 1
		if addend != g.C.Ptr {
			if c.gemmOutOfPlace(g, addend) {
				return
			}
			c.Copy(g.C.Ptr, addend, g.M*g.N*g.C.Type.Size())
		}
	}
	c.Gemm(g)
}

// gemmOutOfPlace spares a residual connection the copy, which takes as long as
// its product. It reports whether cuBLASLt took the job.
func (c *Call) gemmOutOfPlace(g Gemm, addend Ptr) bool {
	// cuBLASLt chooses a kernel as if every address were a multiple of 256.
	aligned := (g.A.Ptr|g.B.Ptr|g.C.Ptr|addend)%Alignment == 0
	fits := min(g.M, g.N, g.K) > 0 && max(g.M, g.N, g.K) <= math.MaxInt32
	if !c.OK() || !aligned || !fits || g.A.Type != kernel.BFloat16 || g.C.Type != kernel.Float32 {
		return false
	}
	// Read as column-major, each matrix is its transpose, and Cᵀ = Bᵀ·Aᵀ.
	status := C.gemmPlus(c.d.blas, c.stream(), C.int(g.N), C.int(g.M), C.int(g.K),
		C.uintptr_t(g.B.Ptr), C.int(Bool(g.B.Trans)), C.uintptr_t(g.A.Ptr), C.int(Bool(g.A.Trans)),
		C.uintptr_t(addend), C.uintptr_t(g.C.Ptr))
	if status == C.CUBLAS_STATUS_NOT_SUPPORTED {
		return false
	}
	if err := blasResult(status); err != nil {
		c.check(fmt.Sprintf("a %d×%d×%d product with an addend", g.M, g.N, g.K), err)
	}
	return true
}
