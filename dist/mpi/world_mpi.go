//go:build mpi

package mpi

/*
#cgo pkg-config: ompi-c
#include <mpi.h>
#include <stdlib.h>

// Open MPI's handles are macros, which cgo cannot see.

static int start(int *rank, int *size) {
	int provided, status = MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &provided);
	if (status == MPI_SUCCESS) status = MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
	if (status == MPI_SUCCESS) status = MPI_Comm_rank(MPI_COMM_WORLD, rank);
	if (status == MPI_SUCCESS) status = MPI_Comm_size(MPI_COMM_WORLD, size);
	return status;
}

static int all_gather(void *dst, void *src, int bytes) {
	return MPI_Allgather(src, bytes, MPI_BYTE, dst, bytes, MPI_BYTE, MPI_COMM_WORLD);
}

static int all_to_all(void *dst, void *src, int bytes) {
	return MPI_Alltoall(src, bytes, MPI_BYTE, dst, bytes, MPI_BYTE, MPI_COMM_WORLD);
}

static int sum(void *dst, void *src, int count, int width) {
	return MPI_Allreduce(src, dst, count, width == 8 ? MPI_DOUBLE : MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
}

static int abort_job(void) { return MPI_Abort(MPI_COMM_WORLD, 1); }
*/
import "C"

import (
	"errors"
	"fmt"
	"runtime"
	"sync/atomic"
	"unsafe"

	"github.com/logitless/logitless/internal/kernel"
)

// commWorld is MPI_COMM_WORLD. MPI takes calls only from the thread that started
// it, and Gorgonia runs ops on any, so all go through one goroutine with its own.
type commWorld struct {
	calls   chan func() C.int
	results chan error
	buffer  []byte // in C's memory: see exchange
}

var opened atomic.Bool

func openWorld() (_ world, rank, size int, err error) {
	if opened.Swap(true) {
		return nil, 0, 0, errors.New("a process can join a job only once")
	}
	w := &commWorld{calls: make(chan func() C.int), results: make(chan error)}
	go func() {
		runtime.LockOSThread()
		for call := range w.calls {
			w.results <- describe(call())
		}
	}()
	var cRank, cSize C.int
	err = w.do(func() C.int { return C.start(&cRank, &cSize) })
	return w, int(cRank), int(cSize), err
}

func describe(status C.int) error {
	if status == C.MPI_SUCCESS {
		return nil
	}
	var text [C.MPI_MAX_ERROR_STRING]C.char
	var length C.int
	C.MPI_Error_string(status, &text[0], &length)
	return errors.New(C.GoStringN(&text[0], length))
}

func (w *commWorld) do(call func() C.int) error {
	w.calls <- call
	return <-w.results
}

func pointer(b []byte) unsafe.Pointer { return unsafe.Pointer(unsafe.SliceData(b)) }

// exchange makes a call on copies of dst and src in C's memory. On an RDMA network, MPI keeps
// buffers registered with the adapter until it sees libc release them. Go's runtime returns
// pages to the system behind libc's back, after which the adapter would use the old ones.
func (w *commWorld) exchange(dst, src []byte, call func(dst, src unsafe.Pointer) C.int) error {
	received, err := w.reserve(len(dst) + len(src))
	if err != nil {
		return err
	}
	sent := received[len(dst):]
	copy(sent, src)
	if err := w.do(func() C.int { return call(pointer(received), pointer(sent)) }); err != nil {
		return err
	}
	copy(dst, received)
	return nil
}

func (w *commWorld) reserve(bytes int) ([]byte, error) {
	if bytes > len(w.buffer) {
		grown := C.realloc(pointer(w.buffer), C.size_t(bytes))
		if grown == nil {
			return nil, fmt.Errorf("the host lacks memory for a buffer of %d bytes", bytes)
		}
		w.buffer = unsafe.Slice((*byte)(grown), bytes)
	}
	return w.buffer[:bytes], nil
}

func (w *commWorld) allGather(dst, src []byte) error {
	bytes := C.int(len(src))
	return w.exchange(dst, src, func(dst, src unsafe.Pointer) C.int { return C.all_gather(dst, src, bytes) })
}

func (w *commWorld) allToAll(dst, src []byte, part int) error {
	return w.exchange(dst, src, func(dst, src unsafe.Pointer) C.int { return C.all_to_all(dst, src, C.int(part)) })
}

func (w *commWorld) sum(b kernel.Buffer) error {
	return w.exchange(b.Bytes(), b.Bytes(), func(dst, src unsafe.Pointer) C.int {
		return C.sum(dst, src, C.int(b.Len), C.int(b.Type.Size()))
	})
}

func (w *commWorld) finalize() error {
	defer close(w.calls)
	C.free(pointer(w.buffer))
	return w.do(func() C.int { return C.MPI_Finalize() })
}

func (w *commWorld) abort() error {
	return w.do(func() C.int { return C.abort_job() })
}
