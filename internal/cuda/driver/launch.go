//go:build gpu

package driver

/*
#cgo LDFLAGS: -lcuda -L/usr/local/cuda/lib64/stubs
#cgo CFLAGS: -I/usr/local/cuda/include
#include <cuda.h>

// launch passes count arguments that lie 8 bytes apart. The last may be longer,
// which cu's own Launch does not allow.
static CUresult launch(CUfunction f, unsigned x, unsigned y, unsigned z, unsigned threads,
		unsigned shared, unsigned cluster, int early, CUstream stream, void *args, int count) {
	void *each[count + 1];
	for (int i = 0; i < count; i++) each[i] = (char *)args + 8 * i;
	CUlaunchAttribute attributes[] = {
		{.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, .value.clusterDim = {cluster, 1, 1}},
		{.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, .value.programmaticStreamSerializationAllowed = 1},
	};
	CUlaunchConfig config = {x, y, z, threads, 1, 1, shared, stream, attributes + (cluster == 0), (cluster > 0) + early};
	return cuLaunchKernelEx(&config, f, each, 0);
}
*/
import "C"

import (
	"fmt"
	"math"
	"slices"
	"unsafe"

	"gorgonia.org/cu"

	"github.com/logitless/logitless/internal/cuda/kernels"
)

const sharedPerBlockAttribute = cu.DeviceAttribute(C.CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)

// result turns a status into an error that compares with cu's.
func result(status C.CUresult) error {
	switch status {
	case C.CUDA_SUCCESS:
		return nil
	case C.CUDA_ERROR_OUT_OF_MEMORY:
		return cu.OutOfMemory
	}
	var text *C.char
	C.cuGetErrorString(status, &text)
	return fmt.Errorf("%s (CUDA error %d)", C.GoString(text), status)
}

// Arg is an argument of a kernel: a pointer, an i64 or a double.
type Arg uint64

// Int returns the argument for an i64.
func Int(i int) Arg { return Arg(i) }

// Float returns the argument for a double.
func Float(f float64) Arg { return Arg(math.Float64bits(f)) }

// Bool returns the argument for an i64 that is 0 or 1.
func Bool(b bool) Arg {
	if b {
		return 1
	}
	return 0
}

// Grid is the shape of a launch.
type Grid struct {
	X, Y, Z int // blocks; a Y or Z of 0 means 1, and an X of 0 launches nothing
	Threads int // in a block
	Shared  int // bytes of dynamic shared memory
	Cluster int // blocks in a cluster, on Hopper; 0 means no clusters

	// Awaits says that the kernel calls awaitPrevious of layers.cuh, so that a
	// Recording may start it early.
	Awaits bool
}

// Spread returns a grid for a GRID_LOOP over n items.
func (d *Device) Spread(n int) Grid {
	const threads, blocksPerMultiprocessor = 256, 32
	return Grid{X: min((n+threads-1)/threads, blocksPerMultiprocessor*d.Multiprocessors), Threads: threads}
}

type function struct {
	name   string
	handle C.CUfunction
	shared int // the dynamic shared memory that it has been allowed
}

// function builds and loads k's module when it is first needed.
func (c *Call) function(k kernels.Kernel) *function {
	d := c.d
	if f, ok := d.functions[k]; ok {
		return f
	}
	module, ok := d.modules[k.Module]
	if !ok {
		cubin, compiled, err := kernels.Build(k.Module, kernels.Arch(d.Major, d.Minor))
		if compiled {
			d.stats.Compilations++
		}
		if err == nil {
			module, err = cu.LoadData(string(cubin))
		}
		c.check("loading "+k.Module.String(), err)
		if err != nil {
			return nil
		}
		d.modules[k.Module] = module
	}
	found, err := module.Function(k.Name)
	c.check("finding kernel "+k.Name, err)
	if err != nil {
		return nil
	}
	// A cu.Function is its handle, which cu does not export.
	d.functions[k] = &function{name: k.Name, handle: *(*C.CUfunction)(unsafe.Pointer(&found))}
	return d.functions[k]
}

// Launch queues a kernel.
func (c *Call) Launch(k kernels.Kernel, grid Grid, args ...Arg) {
	c.launch(k, grid, Bytes(args), len(args))
}

// LaunchStruct queues a kernel whose one parameter is a struct laid out like T.
func LaunchStruct[T any](c *Call, k kernels.Kernel, grid Grid, params T) {
	c.launch(k, grid, Bytes(unsafe.Slice(&params, 1)), 1)
}

func (c *Call) launch(k kernels.Kernel, grid Grid, args []byte, count int) {
	if !c.OK() || grid.X == 0 {
		return
	}
	f := c.function(k)
	switch {
	case f == nil:
	case c.recording != nil:
		args := slices.Clone(args)
		c.recording.add(grid.Awaits, func(c *Call, early bool) { c.start(f, grid, early, args, count) })
	default:
		c.start(f, grid, false, args, count)
	}
}

func (c *Call) start(f *function, grid Grid, early bool, args []byte, count int) {
	status := C.CUresult(C.CUDA_SUCCESS)
	if grid.Shared > f.shared {
		status = C.cuFuncSetAttribute(f.handle, C.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, C.int(grid.Shared))
	}
	if status == C.CUDA_SUCCESS {
		f.shared = max(f.shared, grid.Shared)
		status = C.launch(f.handle, C.uint(grid.X), C.uint(max(grid.Y, 1)), C.uint(max(grid.Z, 1)),
			C.uint(grid.Threads), C.uint(grid.Shared), C.uint(grid.Cluster), C.int(Bool(early)),
			c.stream(), unsafe.Pointer(unsafe.SliceData(args)), C.int(count))
	}
	if status != C.CUDA_SUCCESS {
		c.check(fmt.Sprintf("launching %s on %+v", f.name, grid), result(status))
	}
}

func (c *Call) stream() C.CUstream { return C.CUstream(unsafe.Pointer(c.d.stream.C())) }
