//go:build gpu

package driver

/*
// Without these, Go would allocate all that encode gets a pointer to.
#cgo noescape encode
#cgo nocallback encode
#include <string.h>
#include <cuda.h>

// encode takes the axes from the columns outwards, and the strides of all but the first, in bytes.
static CUresult encode(void *out, CUdeviceptr ptr, int elementSize, int rank, const cuuint64_t *sizes,
		const cuuint64_t *strides, const cuuint32_t *box) {
	CUtensorMap map; // aligned more strictly than Go can
	cuuint32_t steps[] = {1, 1, 1, 1};
	CUresult status = cuTensorMapEncodeTiled(&map,
		elementSize == 2 ? CU_TENSOR_MAP_DATA_TYPE_BFLOAT16 : CU_TENSOR_MAP_DATA_TYPE_FLOAT32,
		rank, (void *)ptr, sizes, strides, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
		CU_TENSOR_MAP_L2_PROMOTION_NONE, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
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
	return c.NestedTensorMap(m, columns, Axis{rows, m.Stride, boxRows})
}

// Axis is a dimension of a tensor, with its stride in elements and the size of a box along it.
type Axis struct{ Size, Stride, Box int }

// NestedTensorMap is TensorMap for rows that lie along up to three axes, the innermost first.
func (c *Call) NestedTensorMap(m Matrix, columns int, axes ...Axis) (out TensorMap) {
	if !c.OK() {
		return out
	}
	size := m.Type.Size()
	sizes := [4]C.cuuint64_t{C.cuuint64_t(columns)}
	box := [4]C.cuuint32_t{C.cuuint32_t(128 / size)}
	var strides [3]C.cuuint64_t
	for i, axis := range axes {
		sizes[i+1] = C.cuuint64_t(axis.Size)
		box[i+1] = C.cuuint32_t(axis.Box)
		strides[i] = C.cuuint64_t(size * axis.Stride)
	}
	status := C.encode(unsafe.Pointer(&out), C.CUdeviceptr(m.Ptr), C.int(size), C.int(1+len(axes)), &sizes[0],
		&strides[0], &box[0])
	c.check("describing a matrix", result(status))
	return out
}
