//go:build gpu

package driver

/*
#include <string.h>
#include <cuda.h>

static CUresult encode(void *out, CUdeviceptr ptr, int elementSize, cuuint64_t rows, cuuint64_t columns,
		cuuint64_t stride, cuuint32_t boxRows) {
	CUtensorMap map; // aligned more strictly than Go can
	cuuint64_t size[] = {columns, rows}, strideBytes = stride * elementSize;
	cuuint32_t box[] = {128 / elementSize, boxRows}, steps[] = {1, 1};
	CUresult status = cuTensorMapEncodeTiled(&map, elementSize == 2 ? CU_TENSOR_MAP_DATA_TYPE_BFLOAT16 : CU_TENSOR_MAP_DATA_TYPE_FLOAT32,
		2, (void *)ptr, size, &strideBytes, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
		elementSize == 2 ? CU_TENSOR_MAP_L2_PROMOTION_L2_256B : CU_TENSOR_MAP_L2_PROMOTION_NONE, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
	memcpy(out, &map, sizeof map);
	return status;
}

static CUresult encodePadded(void *out, CUdeviceptr ptr, cuuint64_t count, cuuint64_t rows, cuuint64_t columns,
		cuuint64_t batchStride, cuuint32_t boxRows, cuuint32_t boxColumns) {
	CUtensorMap map;
	cuuint64_t size[] = {columns, rows, count}, strideBytes[] = {2 * columns, 2 * batchStride};
	cuuint32_t box[] = {boxColumns, boxRows, 1}, steps[] = {1, 1, 1};
	CUresult status = cuTensorMapEncodeTiled(&map, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, 3, (void *)ptr, size, strideBytes, box, steps,
		CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_NONE, CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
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

// TensorMap maps m, of that shape as it is stored, to be copied in boxes that
// are 128 bytes wide and swizzled in shared memory.
func (c *Call) TensorMap(m Matrix, rows, columns, boxRows int) (out TensorMap) {
	if c.OK() {
		c.check("describing a matrix", result(C.encode(unsafe.Pointer(&out), C.CUdeviceptr(m.Ptr), C.int(m.Type.Size()),
			C.cuuint64_t(rows), C.cuuint64_t(columns), C.cuuint64_t(m.Stride), C.cuuint32_t(boxRows))))
	}
	return out
}

// PaddedTensorMap maps a batch of dense bfloat16 matrices, to be copied in boxes
// that are wider than their rows. The rest of a box's rows is zeros.
func (c *Call) PaddedTensorMap(m Matrix, count, rows, boxRows, boxColumns int) (out TensorMap) {
	if c.OK() {
		c.check("describing matrices", result(C.encodePadded(unsafe.Pointer(&out), C.CUdeviceptr(m.Ptr), C.cuuint64_t(count),
			C.cuuint64_t(rows), C.cuuint64_t(m.Stride), C.cuuint64_t(m.BatchStride), C.cuuint32_t(boxRows), C.cuuint32_t(boxColumns))))
	}
	return out
}
