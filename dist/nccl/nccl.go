// Package nccl is a [dist.Group] that sums tensors from GPU to GPU with NCCL.
//
// It needs the build tags gpu and nccl, cgo and libnccl. Without the tags it
// still compiles, and [Open] says how to build it. Each rank needs a GPU of its own.
package nccl

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"sync"
	"time"

	"gorgonia.org/tensor"

	"github.com/logitless/logitless/dist"
	"github.com/logitless/logitless/internal/device"
	"github.com/logitless/logitless/internal/graph"
	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/ops"
)

// timeLimit is how long NCCL may take to connect or to sum. The ranks meet on the
// host just before, so a rank that is merely late does not count against it.
const timeLimit = 10 * time.Minute

// Group adds NCCL to another Group, which goes on carrying whatever is on the host.
type Group struct {
	host    dist.Group
	backend kernel.Backend
	limit   time.Duration

	mu    sync.Mutex
	comm  communicator // nil once ended
	ended error        // why no more sums can run
}

var _ dist.Group = (*Group)(nil)

// communicator is the calls of NCCL that a Group makes. None waits for a peer.
type communicator interface {
	newID(rank int) ([]byte, error) // all ranks join by the id of rank 0
	startJoin(id []byte, rank, size int) error
	startSum(b kernel.Buffer) error
	poll() (done bool, err error) // of what was started last
	abort() error                 // stops any work, and releases everything
}

// Open connects the GPUs of bootstrap's ranks, of which d is this rank's. It is
// collective, and gives up if NCCL takes more than ten minutes.
func Open(bootstrap dist.Group, d ops.Device) (*Group, error) {
	if bootstrap == nil {
		return nil, errors.New("nccl: the bootstrap group is nil")
	}
	g := &Group{host: bootstrap, backend: device.Handle(d).Backend(), limit: timeLimit}
	if err := g.join(newCommunicator(g.backend)); err != nil {
		return nil, fmt.Errorf("nccl: %w", err)
	}
	return g, nil
}

// join connects comm to those of the other ranks, unless any has failed to get its own.
func (g *Group) join(comm communicator, err error) error {
	var id []byte
	if err == nil {
		id, err = comm.newID(g.Rank())
	}
	if err := dist.Agree(g.host, err); err != nil {
		return err
	}
	all := make([]byte, len(id)*g.Size())
	if err := g.host.AllGather(all, id); err != nil {
		return err
	}
	g.comm = comm
	err = comm.startJoin(all[:len(id)], g.Rank(), g.Size())
	if err == nil {
		err = g.wait()
	}
	if err := dist.Agree(g.host, err); err != nil {
		return errors.Join(err, g.end(err))
	}
	return nil
}

// wait polls until NCCL has finished, failed, or run out of time.
func (g *Group) wait() error {
	for start := time.Now(); ; {
		if done, err := g.comm.poll(); done || err != nil {
			return err
		}
		waited := time.Since(start)
		if waited > g.limit {
			return fmt.Errorf("not finished after %v, so another rank has probably failed: %w",
				g.limit, os.ErrDeadlineExceeded)
		}
		// A sleep takes about a millisecond, which only a long sum can afford.
		if waited > 100*time.Millisecond {
			time.Sleep(time.Millisecond)
		}
	}
}

// end aborts the communicator, which is the one call that NCCL allows after an error.
func (g *Group) end(reason error) error {
	comm := g.comm
	g.comm = nil
	g.ended = reason
	return comm.abort()
}

// Rank implements [dist.Group].
func (g *Group) Rank() int { return g.host.Rank() }

// Size implements [dist.Group].
func (g *Group) Size() int { return g.host.Size() }

// AllGather implements [dist.Group].
func (g *Group) AllGather(dst, src []byte) error { return g.host.AllGather(dst, src) }

// AllToAll implements [dist.Group].
func (g *Group) AllToAll(dst, src []byte) error { return g.host.AllToAll(dst, src) }

// Sum implements [dist.Group]. The tensor is on the host on all ranks, or on their GPUs.
//
// If NCCL fails on any rank, or takes more than ten minutes, t holds anything, and
// every later Sum fails too. The device stays usable, and so does the bootstrap Group.
func (g *Group) Sum(t tensor.Tensor) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	b, backend, err := graph.Locate(t)
	switch {
	case g.comm == nil:
		err = cmp.Or(g.ended, errors.New("the Group did not come from Open"))
	case backend != nil && backend != g.backend:
		err = fmt.Errorf("the tensor lives on another device (%v) than the group was opened with", backend)
	}
	if err = dist.Agree(g.host, err); err != nil {
		return fmt.Errorf("nccl: Sum: %w", err)
	}
	// NCCL would hang if the ranks' counts differed.
	var onDevice uint64
	if backend != nil {
		onDevice = uint64(b.Len)
	}
	own := binary.LittleEndian.AppendUint64(nil, onDevice)
	all := make([]byte, 8*g.Size())
	if err := g.host.AllGather(all, own); err != nil {
		return fmt.Errorf("nccl: Sum: %w", err)
	}
	for other := range slices.Chunk(all, len(own)) {
		if count := binary.LittleEndian.Uint64(other); count != onDevice {
			return fmt.Errorf("nccl: Sum: this rank has %d elements on its GPU, and another has %d", onDevice, count)
		}
	}
	if backend == nil {
		return g.host.Sum(t)
	}
	return graph.Fail("nccl: Sum", g.sumOnDevice(b))
}

func (g *Group) sumOnDevice(b kernel.Buffer) error {
	defer runtime.KeepAlive(b) // or the collector might free it under NCCL
	err := g.comm.startSum(b)
	if err == nil {
		err = g.wait()
	}
	// A peer may need this rank's connections until its own sum has finished. Once
	// all have, Close can abort them without waiting for ranks that may be gone.
	if err := dist.Agree(g.host, err); err != nil {
		return errors.Join(err, g.end(fmt.Errorf("an earlier sum failed: %w", err)))
	}
	return nil
}

// Close releases NCCL's resources. Call it before closing the device or the bootstrap Group.
func (g *Group) Close() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.comm == nil {
		return nil
	}
	return graph.Fail("nccl: Close", g.end(errors.New("the group is closed")))
}
