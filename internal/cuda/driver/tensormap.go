//go:build gpu

package driver

/*
#include <string.h>
#include <cuda.h>

static CUresult encode(void *out, CUdeviceptr ptr, cuuint64_t rows, cuuint64_t columns, cuuint64_t strideBytes,
		cuuint32_t boxRows, cuuint32_t boxColumns) {
	CUtensorMap map; // aligned more strictly than Go can
	cuuint64_t size[] = {columns, rows};
	cuuint32_t box[] = {boxColumns, boxRows}, steps[] = {1, 1};
	CUresult status = cuTensorMapEncodeTiled(&map, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, 2, (void *)ptr, size, &strideBytes,
		box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
		CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
	memcpy(out, &map, sizeof map);
	return status;
}
*/
import "C"

import "unsafe"

// TensorMap describes a matrix to Hopper's tile copy engine.
type TensorMap [16]uint64

// TensorAlignment must divide the address and the row stride, in bytes, of a mapped matrix.
const TensorAlignment = 16

// TensorMap maps a matrix of 16-bit elements, to be copied in boxes of 64
// columns that shared memory holds with the 128-byte swizzle.
func (c *Call) TensorMap(ptr Ptr, rows, columns, stride, boxRows int) (m TensorMap) {
	if c.OK() {
		c.check("describing a matrix", result(C.encode(unsafe.Pointer(&m), C.CUdeviceptr(ptr),
			C.cuuint64_t(rows), C.cuuint64_t(columns), C.cuuint64_t(2*stride), C.cuuint32_t(boxRows), 64)))
	}
	return m
}
