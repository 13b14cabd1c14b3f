//go:build gpu

package driver

/*
#include <string.h>
#include <cuda.h>

// encode takes the sizes from the columns outwards, and the strides of rows and of matrices in bytes.
static CUresult encode(void *out, CUdeviceptr ptr, int elementSize, int rank, const cuuint64_t *sizes,
		const cuuint64_t *strides, cuuint32_t boxRows) {
	CUtensorMap map; // aligned more strictly than Go can
	cuuint32_t box[] = {128 / elementSize, boxRows, 1}, steps[] = {1, 1, 1};
	int isHalf = elementSize == 2;
	CUresult status = cuTensorMapEncodeTiled(&map,
		isHalf ? CU_TENSOR_MAP_DATA_TYPE_BFLOAT16 : CU_TENSOR_MAP_DATA_TYPE_FLOAT32, rank, (void *)ptr, sizes, strides,
		box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
		isHalf ? CU_TENSOR_MAP_L2_PROMOTION_L2_256B : CU_TENSOR_MAP_L2_PROMOTION_NONE,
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

// TensorMap maps m, of that shape as it is stored, to be copied in boxes that
// are 128 bytes wide and swizzled in shared memory.
func (c *Call) TensorMap(m Matrix, rows, columns, boxRows int) TensorMap {
	return c.tensorMap(m, boxRows, C.cuuint64_t(columns), C.cuuint64_t(rows))
}

// BatchTensorMap is TensorMap for so many dense matrices.
func (c *Call) BatchTensorMap(m Matrix, count, rows, boxRows int) TensorMap {
	return c.tensorMap(m, boxRows, C.cuuint64_t(m.Stride), C.cuuint64_t(rows), C.cuuint64_t(count))
}

func (c *Call) tensorMap(m Matrix, boxRows int, sizes ...C.cuuint64_t) (out TensorMap) {
	if !c.OK() {
		return out
	}
	size := m.Type.Size()
	strides := [...]C.cuuint64_t{C.cuuint64_t(size * m.Stride), C.cuuint64_t(size * m.BatchStride)}
	status := C.encode(unsafe.Pointer(&out), C.CUdeviceptr(m.Ptr), C.int(size), C.int(len(sizes)), &sizes[0],
		&strides[0], C.cuuint32_t(boxRows))
	c.check("describing a matrix", result(status))
	return out
}
