//go:build gpu

package driver

// #include <cuda.h>
import "C"

import (
	"runtime"
	"slices"
	"unsafe"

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

	// Each replay fills the tables, and copies them into arena.
	tables     []table
	tableBytes int
	arena      kernel.Buffer
}

type step struct {
	awaits bool
	queue  func(c *Call, early bool)
}

type table struct {
	key           any // comparable
	offset, bytes int
	fill          func([]byte)
}

// Record returns a Recording of the work that f gives to its Do. It may call f
// twice. With overlap, kernels that await the ones before them start early.
func (d *Device) Record(owner kernel.Memory, overlap bool, f func(r *Recording) error) (*Recording, error) {
	for needed := leastTables; ; {
		r := &Recording{d: d, held: map[*kernel.Allocation]bool{}}
		if err := d.Do(func(c *Call) { r.arena = d.tables.take(c, owner, needed) }); err != nil {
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
	type identity struct {
		start *byte
		bytes int
	}
	source := Bytes(values)
	key := identity{unsafe.SliceData(source), len(source)}
	return FilledTable(c, key, len(source), func(to []byte) { copy(to, source) })
}

// FilledTable is Table for bytes that fill writes. In a Recording, calls with equal keys share a table.
func FilledTable[Key comparable](c *Call, key Key, bytes int, fill func([]byte)) Ptr {
	r := c.recording
	if r == nil || bytes == 0 {
		return UploadFilled(c, bytes, fill)
	}
	i := slices.IndexFunc(r.tables, func(t table) bool { return t.key == any(key) })
	if i < 0 {
		i = len(r.tables)
		r.tables = append(r.tables, table{key, r.tableBytes, bytes, fill})
		r.tableBytes += ScratchSize(bytes)
	}
	return c.Ptr(r.arena).Add(r.tables[i].offset)
}

func (r *Recording) capture(c *Call, overlap bool) {
	c.check("starting a graph", result(C.cuStreamBeginCapture(c.stream(), C.CU_STREAM_CAPTURE_MODE_RELAXED)))
	if !c.OK() {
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
	c.check("preparing a graph", result(C.cuGraphInstantiateWithFlags(&handle, graph, 0)))
	if c.OK() {
		r.graph = handle
		r.d.graphs[handle] = true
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
			t.fill(host[t.offset:][:t.bytes])
		}
		c.Copy(c.Ptr(r.arena), mapped, r.tableBytes)
		if c.OK() {
			c.check("launching a graph", result(C.cuGraphLaunch(r.graph, c.stream())))
		}
	})
}
