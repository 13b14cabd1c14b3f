//go:build gpu && nccl

package nccl

/*
#cgo LDFLAGS: -lnccl -lcuda
#include <cuda.h>
#include <nccl.h>
#include <sched.h>

static ncclResult_t join(ncclComm_t *comm, CUstream *stream, ncclUniqueId *id, int rank, int size) {
	if (cuStreamCreate(stream, CU_STREAM_NON_BLOCKING) != CUDA_SUCCESS) return ncclUnhandledCudaError;
	ncclResult_t status = ncclCommInitRank(comm, size, *id, rank);
	if (status != ncclSuccess) cuStreamDestroy(*stream);
	return status;
}

// Waiting on the stream would never end if a peer died, so this polls for that too.
static ncclResult_t sum(ncclComm_t comm, CUstream stream, uintptr_t data, size_t count) {
	ncclResult_t status = ncclAllReduce((void *)data, (void *)data, count, ncclFloat32, ncclSum, comm, (cudaStream_t)stream);
	while (status == ncclSuccess) {
		CUresult progress = cuStreamQuery(stream);
		if (progress == CUDA_SUCCESS) break;
		if (progress != CUDA_ERROR_NOT_READY) return ncclUnhandledCudaError;
		ncclResult_t asked = ncclCommGetAsyncError(comm, &status);
		if (asked != ncclSuccess) return asked;
		sched_yield();
	}
	return status;
}

// No work is in flight unless a peer has died, and then only an abort returns.
static ncclResult_t leave(ncclComm_t comm, CUstream stream) {
	ncclResult_t status = ncclCommAbort(comm);
	cuStreamDestroy(stream);
	return status;
}
*/
import "C"

import (
	"fmt"
	"unsafe"

	"github.com/logitless/logitless/internal/cuda"
	"github.com/logitless/logitless/internal/cuda/driver"
	"github.com/logitless/logitless/internal/kernel"
)

type communicator struct {
	dev    *driver.Device
	comm   C.ncclComm_t
	stream C.CUstream
}

func describe(status C.ncclResult_t) error {
	if status == C.ncclSuccess {
		return nil
	}
	return fmt.Errorf("%s: %s", C.GoString(C.ncclGetErrorString(status)), C.GoString(C.ncclGetLastError(nil)))
}

// newID returns an id for a new communicator. All ranks use that of rank 0.
func newID(backend kernel.Backend, rank int) ([]byte, error) {
	if _, ok := backend.(*cuda.Backend); !ok {
		return nil, fmt.Errorf("device %v is not a GPU", backend)
	}
	id := make([]byte, C.sizeof_ncclUniqueId)
	if rank > 0 {
		return id, nil
	}
	return id, describe(C.ncclGetUniqueId((*C.ncclUniqueId)(unsafe.Pointer(&id[0]))))
}

func connect(backend kernel.Backend, id []byte, rank, size int) (*communicator, error) {
	var comm C.ncclComm_t
	var stream C.CUstream
	c := &communicator{dev: backend.(*cuda.Backend).Driver()}
	err := c.do(func(*driver.Call) C.ncclResult_t {
		return C.join(&comm, &stream, (*C.ncclUniqueId)(unsafe.Pointer(&id[0])), C.int(rank), C.int(size))
	})
	if err != nil {
		return nil, err
	}
	c.comm, c.stream = comm, stream
	return c, nil
}

// do calls NCCL with the device's context, once the device's own stream is idle.
func (c *communicator) do(f func(*driver.Call) C.ncclResult_t) error {
	return c.dev.Do(func(call *driver.Call) {
		if !call.Sync() {
			return
		}
		if err := describe(f(call)); err != nil {
			call.Fail(err)
		}
	})
}

func (c *communicator) sum(b kernel.Buffer) error {
	return c.do(func(call *driver.Call) C.ncclResult_t {
		data := call.Ptr(b)
		if !call.OK() {
			return C.ncclSuccess
		}
		return C.sum(c.comm, c.stream, C.uintptr_t(data), C.size_t(b.Len))
	})
}

func (c *communicator) close() error {
	return c.do(func(*driver.Call) C.ncclResult_t { return C.leave(c.comm, c.stream) })
}
