//go:build gpu

package driver

/*
#include <string.h>
#include <cuda.h>

// These go by value, since Go would allocate all that C gets a pointer to.
// The axes run from the columns outwards, and all but the first have strides, in bytes.
typedef struct { cuuint64_t sizes[4], strides[3]; cuuint32_t box[4]; } Layout;
typedef struct { cuuint64_t words[16]; CUresult status; } Encoded;

static Encoded encode(CUdeviceptr ptr, int elementSize, int rank, Layout layout) {
	CUtensorMap map; // aligned more strictly than Go can
	cuuint32_t steps[] = {1, 1, 1, 1};
	Encoded out;
	out.status = cuTensorMapEncodeTiled(&map,
		elementSize == 2 ? CU_TENSOR_MAP_DATA_TYPE_BFLOAT16 : CU_TENSOR_MAP_DATA_TYPE_FLOAT32,
		rank, (void *)ptr, layout.sizes, layout.strides, layout.box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
		CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_NONE, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
	memcpy(out.words, &map, sizeof map);
	return out;
}
*/
import "C"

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
	var layout C.Layout
	layout.sizes[0] = C.cuuint64_t(columns)
	layout.box[0] = C.cuuint32_t(128 / size)
	for i, axis := range axes {
		layout.sizes[i+1] = C.cuuint64_t(axis.Size)
		layout.box[i+1] = C.cuuint32_t(axis.Box)
		layout.strides[i] = C.cuuint64_t(size * axis.Stride)
	}
	encoded := C.encode(C.CUdeviceptr(m.Ptr), C.int(size), C.int(1+len(axes)), layout)
	c.check("describing a matrix", result(encoded.status))
	for i, word := range encoded.words {
		out[i] = uint64(word)
	}
	return out
}
