//go:build gpu

package driver

// #include <cuda.h>
import "C"

import (
	"runtime"
	"slices"

	"gorgonia.org/cu"

	"github.com/logitless/logitless/internal/kernel"
)

type graphHandle = C.CUgraphExec

const (
	leastTables     = 256 << 10 // bytes
	earlyStartSince = 12030     // the first driver whose graphs can start a kernel early
)

// Recording is a list of launches that is replayed as one CUDA graph. The graph
// is freed by Close, or when the Recording is collected as garbage.
type Recording struct {
	d     *Device
	steps []step
	held  map[*kernel.Allocation]bool
	graph graphHandle

	// Each replay copies the tables into arena, which all recordings can share since they run in turn.
	tables     []table
	tableBytes int
	arena      kernel.Buffer
}

type step struct {
	awaits bool
	queue  func(c *Call, early bool)
}

type table struct {
	source []byte
	offset int
}

// Record returns a Recording of the work that f gives to its Do. It may call f
// twice. With overlap, kernels that await the ones before them start early.
func (d *Device) Record(owner kernel.Memory, overlap bool, f func(r *Recording) error) (*Recording, error) {
	for needed := leastTables; ; {
		r := &Recording{d: d, held: map[*kernel.Allocation]bool{}}
		if err := d.Do(func(c *Call) { r.arena = c.tableArena(owner, needed) }); err != nil {
			return nil, err
		}
		if err := f(r); err != nil {
			return nil, err
		}
		if needed = r.tableBytes; needed <= r.arena.Size() {
			return r, d.Do(func(c *Call) { r.capture(c, overlap && cu.Version() >= earlyStartSince) })
		}
	}
}

func (c *Call) tableArena(owner kernel.Memory, bytes int) kernel.Buffer {
	if c.d.tables == nil || c.d.tables.Bytes < bytes {
		if c.d.tables = c.Alloc(owner, 2*bytes); !c.OK() {
			return kernel.Buffer{}
		}
	}
	return kernel.Buffer{Type: kernel.Float32, Len: c.d.tables.Bytes / 4, Device: c.d.tables}
}

// Do is Device.Do, but records the work.
func (r *Recording) Do(f func(c *Call)) error {
	return r.d.Do(func(c *Call) {
		c.recording = r
		f(c)
		c.recording = nil
		for _, a := range c.held {
			r.held[a] = true
		}
	})
}

func (r *Recording) add(awaits bool, queue func(c *Call, early bool)) {
	r.steps = append(r.steps, step{awaits, queue})
}

func (c *Call) refuseRecording() {
	if c.recording != nil {
		c.Failf("a call that needs scratch, cuBLAS or the host cannot be recorded")
	}
}

// Table is Upload, except that a Recording keeps values and reads them again on each replay.
func Table[T any](c *Call, values []T) Ptr {
	r, source := c.recording, Bytes(values)
	if r == nil || len(source) == 0 {
		return Upload(c, values)
	}
	i := slices.IndexFunc(r.tables, func(t table) bool { return &t.source[0] == &source[0] && len(t.source) == len(source) })
	if i < 0 {
		i, r.tables = len(r.tables), append(r.tables, table{source, r.tableBytes})
		r.tableBytes += ScratchSize(len(source))
	}
	return c.Ptr(r.arena).Add(r.tables[i].offset)
}

func (r *Recording) capture(c *Call, overlap bool) {
	if c.check("starting a graph", result(C.cuStreamBeginCapture(c.stream(), C.CU_STREAM_CAPTURE_MODE_RELAXED))); !c.OK() {
		return
	}
	for i, s := range r.steps {
		s.queue(c, overlap && i > 0 && s.awaits && r.steps[i-1].awaits)
	}
	r.steps = nil
	var graph C.CUgraph
	c.check("ending a graph", result(C.cuStreamEndCapture(c.stream(), &graph)))
	if graph != nil {
		defer C.cuGraphDestroy(graph)
	}
	if !c.OK() {
		return
	}
	var handle graphHandle
	if c.check("preparing a graph", result(C.cuGraphInstantiateWithFlags(&handle, graph, 0))); c.OK() {
		r.graph, r.d.graphs[handle] = handle, true
		runtime.AddCleanup(r, r.d.cleanUpGraph, handle)
	}
}

// cleanUpGraph does not wait, for the reasons of cleanUp.
func (d *Device) cleanUpGraph(graph graphHandle) {
	go func() { _ = d.Do(func(c *Call) { c.destroyGraph(graph) }) }()
}

func (c *Call) destroyGraph(graph graphHandle) {
	delete(c.d.graphs, graph)
	c.check("destroying a graph", result(C.cuGraphExecDestroy(graph)))
}

// Replay queues the recorded work, on what its buffers and tables hold now.
func (r *Recording) Replay() error {
	return r.d.Do(func(c *Call) {
		for a := range r.held {
			if a.Addr == 0 {
				c.Failf("a buffer of %d bytes has been freed since it was recorded", a.Bytes)
			}
		}
		host, mapped := Mapped[byte](c, r.tableBytes)
		for _, t := range r.tables {
			copy(host[t.offset:], t.source)
		}
		if c.Copy(c.Ptr(r.arena), mapped, r.tableBytes); c.OK() {
			c.check("launching a graph", result(C.cuGraphLaunch(r.graph, c.stream())))
		}
	})
}
