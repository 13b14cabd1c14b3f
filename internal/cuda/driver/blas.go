//go:build gpu

package driver

/*
#cgo LDFLAGS: -lcublas
#include <stdint.h>
#include <cublas_v2.h>

typedef struct {
	uintptr_t ptr;
	cudaDataType type;
	cublasOperation_t op;
	int stride;
	long long batchStride;
} matrix;

// gemm is column-major. CUBLAS_COMPUTE_32F never rounds float32 operands to TF32.
static cublasStatus_t gemm(cublasHandle_t h, int m, int n, int k, int batch,
		float alpha, matrix a, matrix b, float beta, matrix c) {
	if (batch <= 1) {
		return cublasGemmEx(h, a.op, b.op, m, n, k, &alpha, (void *)a.ptr, a.type, a.stride,
			(void *)b.ptr, b.type, b.stride, &beta, (void *)c.ptr, c.type, c.stride,
			CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
	}
	return cublasGemmStridedBatchedEx(h, a.op, b.op, m, n, k, &alpha, (void *)a.ptr, a.type, a.stride, a.batchStride,
		(void *)b.ptr, b.type, b.stride, b.batchStride, &beta, (void *)c.ptr, c.type, c.stride, c.batchStride,
		batch, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
}
*/
import "C"

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"unsafe"

	"gorgonia.org/cu"

	"github.com/logitless/logitless/internal/kernel"
)

type blasHandle = C.cublasHandle_t

func blasResult(status C.cublasStatus_t) error {
	switch status {
	case C.CUBLAS_STATUS_SUCCESS:
		return nil
	case C.CUBLAS_STATUS_ALLOC_FAILED:
		return cu.OutOfMemory
	}
	return errors.New(C.GoString(C.cublasGetStatusString(status)))
}

func (c *Call) openBLAS() {
	if !c.OK() {
		return
	}
	var handle blasHandle
	c.check("starting cuBLAS", blasResult(C.cublasCreate(&handle)))
	if !c.OK() {
		return
	}
	c.d.blas = handle
	c.openChoices()
	c.check("starting cuBLAS", blasResult(C.cublasSetStream(handle, C.cudaStream_t(unsafe.Pointer(c.stream())))))
	// By default, partial sums of a product with a bfloat16 result may be rounded to bfloat16.
	c.check("starting cuBLAS", blasResult(C.cublasSetMathMode(handle, C.CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION)))
}

func (c *Call) closeBLAS() {
	c.closeChoices()
	if c.d.blas != nil {
		c.check("stopping cuBLAS", blasResult(C.cublasDestroy(c.d.blas)))
	}
}

// Matrix is a row-major operand of a product. Strides count elements.
type Matrix struct {
	Ptr         Ptr
	Type        kernel.DType
	Stride      int  // from one stored row to the next
	Trans       bool // the operand is the transpose of what is stored
	BatchStride int  // from one matrix of a batch to the next
}

// T returns the transpose of m.
func (m Matrix) T() Matrix {
	m.Trans = !m.Trans
	return m
}

func (m Matrix) c() C.matrix {
	out := C.matrix{ptr: C.uintptr_t(m.Ptr), _type: C.CUDA_R_32F, op: C.CUBLAS_OP_N,
		stride: C.int(m.Stride), batchStride: C.longlong(m.BatchStride)}
	if m.Type == kernel.BFloat16 {
		out._type = C.CUDA_R_16BF
	}
	if m.Trans {
		out.op = C.CUBLAS_OP_T
	}
	return out
}

// Gemm is C[M,N] = Alpha·A[M,K]·B[K,N] + Beta·C, summed in float32. A and B
// have one type, and C has that type or Float32.
type Gemm struct {
	M, N, K int
	A, B, C Matrix
	Alpha   float32 // 0 means 1
	Beta    float32 // with 0, C is not read
	Batch   int     // 0 means 1
}

// Gemm queues a product.
func (c *Call) Gemm(g Gemm) {
	if max(g.M, g.N, g.K, g.A.Stride, g.B.Stride, g.C.Stride, g.Batch) > math.MaxInt32 {
		c.Failf("a %d×%d×%d product is too large for cuBLAS", g.M, g.N, g.K)
	}
	c.refuseRecording()
	if !c.OK() || g.M == 0 || g.N == 0 {
		return
	}
	if g.C.Trans {
		g.M, g.N, g.A, g.B, g.C = g.N, g.M, g.B.T(), g.A.T(), g.C.T()
	}
	if c.gemmAsChosen(g) {
		return
	}
	// Read as column-major, each matrix is its transpose, and Cᵀ = Bᵀ·Aᵀ.
	status := C.gemm(c.d.blas, C.int(g.N), C.int(g.M), C.int(g.K), C.int(g.Batch),
		C.float(cmp.Or(g.Alpha, 1)), g.B.c(), g.A.c(), C.float(g.Beta), g.C.c())
	if err := blasResult(status); err != nil {
		c.check(fmt.Sprintf("a %d×%d×%d product of %v", g.M, g.N, g.K, g.A.Type), err)
	}
}
