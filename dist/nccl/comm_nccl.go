//go:build gpu && nccl

package nccl

/*
#cgo LDFLAGS: -lnccl -lcuda
#include <cuda.h>
#include <nccl.h>

// A blocking communicator would wait for a dead peer inside NCCL, out of any time limit's reach.
static ncclResult_t start_join(ncclComm_t *comm, CUstream *stream, ncclUniqueId *id, int rank, int size) {
	if (cuStreamCreate(stream, CU_STREAM_NON_BLOCKING) != CUDA_SUCCESS) return ncclUnhandledCudaError;
	ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
	config.blocking = 0;
	return ncclCommInitRankConfig(comm, size, *id, rank, &config);
}

static ncclResult_t start_sum(ncclComm_t comm, CUstream stream, uintptr_t data, size_t count) {
	return ncclAllReduce((void *)data, (void *)data, count, ncclFloat32, ncclSum, comm, (cudaStream_t)stream);
}

// NCCL's own state comes first: its kernel is not on the stream until that is ncclSuccess.
static ncclResult_t progress(ncclComm_t comm, CUstream stream) {
	ncclResult_t state, asked = ncclCommGetAsyncError(comm, &state);
	if (asked != ncclSuccess) return asked;
	if (state != ncclSuccess) return state;
	switch (cuStreamQuery(stream)) {
	case CUDA_SUCCESS: return ncclSuccess;
	case CUDA_ERROR_NOT_READY: return ncclInProgress;
	default: return ncclUnhandledCudaError;
	}
}

static ncclResult_t leave(ncclComm_t comm, CUstream stream) {
	ncclResult_t status = comm ? ncclCommAbort(comm) : ncclSuccess;
	if (stream) cuStreamDestroy(stream);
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

// library is the communicator of libnccl.
type library struct {
	dev    *driver.Device
	comm   C.ncclComm_t
	stream C.CUstream
}

func newCommunicator(backend kernel.Backend) (communicator, error) {
	gpu, ok := backend.(*cuda.Backend)
	if !ok {
		return nil, fmt.Errorf("device %v is not a GPU", backend)
	}
	return &library{dev: gpu.Driver()}, nil
}

func describe(status C.ncclResult_t) error {
	if status == C.ncclSuccess || status == C.ncclInProgress {
		return nil
	}
	return fmt.Errorf("%s: %s", C.GoString(C.ncclGetErrorString(status)), C.GoString(C.ncclGetLastError(nil)))
}

func (*library) newID(rank int) ([]byte, error) {
	id := make([]byte, C.sizeof_ncclUniqueId)
	if rank > 0 {
		return id, nil
	}
	return id, describe(C.ncclGetUniqueId((*C.ncclUniqueId)(unsafe.Pointer(&id[0]))))
}

func (l *library) startJoin(id []byte, rank, size int) error {
	return l.dev.Do(func(call *driver.Call) {
		var comm C.ncclComm_t
		var stream C.CUstream
		call.Fail(describe(C.start_join(&comm, &stream, (*C.ncclUniqueId)(unsafe.Pointer(&id[0])),
			C.int(rank), C.int(size))))
		l.comm, l.stream = comm, stream
	})
}

func (l *library) startSum(b kernel.Buffer) error {
	return l.dev.Do(func(call *driver.Call) {
		// NCCL has a stream of its own, so the device's must have finished with b.
		data := call.Ptr(b)
		if call.Sync() {
			call.Fail(describe(C.start_sum(l.comm, l.stream, C.uintptr_t(data), C.size_t(b.Len))))
		}
	})
}

func (l *library) poll() (done bool, err error) {
	err = l.dev.Do(func(call *driver.Call) {
		status := C.progress(l.comm, l.stream)
		done = status == C.ncclSuccess
		call.Fail(describe(status))
	})
	return done, err
}

func (l *library) abort() error {
	return l.dev.Do(func(call *driver.Call) { call.Fail(describe(C.leave(l.comm, l.stream))) })
}
