// Package nccl is a [dist.Group] that sums tensors from GPU to GPU with NCCL.
//
// It needs the build tags gpu and nccl, cgo and libnccl. Without the tags it
// still compiles, and [Open] says how to build it. Each rank needs a GPU of its own.
package nccl

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync"

	"gorgonia.org/tensor"

	"github.com/logitless/logitless/dist"
	"github.com/logitless/logitless/internal/device"
	"github.com/logitless/logitless/internal/graph"
	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/ops"
)

// Group adds NCCL to another Group, which goes on carrying whatever is on the host.
type Group struct {
	host    dist.Group
	backend kernel.Backend

	mu   sync.Mutex
	comm *communicator // nil once closed
}

var _ dist.Group = (*Group)(nil)

// Open connects the GPUs of bootstrap's ranks, of which d is this rank's. It is collective.
func Open(bootstrap dist.Group, d ops.Device) (*Group, error) {
	if bootstrap == nil {
		return nil, errors.New("nccl: the bootstrap group is nil")
	}
	backend := device.Handle(d).Backend()
	id, err := newID(backend, bootstrap.Rank())
	if err = dist.Agree(bootstrap, err); err != nil {
		return nil, fmt.Errorf("nccl: %w", err)
	}
	all := make([]byte, len(id)*bootstrap.Size())
	if err := bootstrap.AllGather(all, id); err != nil {
		return nil, fmt.Errorf("nccl: %w", err)
	}
	comm, err := connect(backend, all[:len(id)], bootstrap.Rank(), bootstrap.Size())
	if err = dist.Agree(bootstrap, err); err != nil {
		if comm != nil {
			err = errors.Join(err, comm.close())
		}
		return nil, fmt.Errorf("nccl: %w", err)
	}
	return &Group{host: bootstrap, backend: backend, comm: comm}, nil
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
func (g *Group) Sum(t tensor.Tensor) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	b, backend, err := graph.Locate(t)
	switch {
	case g.comm == nil:
		err = errors.New("the group is closed")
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
	own, all := binary.LittleEndian.AppendUint64(nil, onDevice), make([]byte, 8*g.Size())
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
	return graph.Fail("nccl: Sum", g.comm.sum(b))
}

// Close releases NCCL's resources. Call it before closing the device or the bootstrap Group.
func (g *Group) Close() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	comm := g.comm
	if g.comm = nil; comm == nil {
		return nil
	}
	return graph.Fail("nccl: Close", comm.close())
}
