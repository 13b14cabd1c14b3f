//go:build gpu

// Package driver runs work on one GPU: memory, launches and cuBLAS products, in
// order on one stream. It goes through gorgonia.org/cu, and through cgo of its
// own for the calls that cu lacks.
package driver

import (
	"errors"
	"fmt"
	"runtime"
	"sync"

	"gorgonia.org/cu"

	"github.com/logitless/logitless/internal/cuda/kernels"
	"github.com/logitless/logitless/internal/kernel"
)

// Properties describe a GPU.
type Properties struct {
	Name            string
	Major, Minor    int // compute capability
	Multiprocessors int
	SharedPerBlock  int // the most bytes that Grid.Shared may ask for
}

// Device is a stream on a GPU, with the memory and the code that it uses.
// Devices on one GPU share its primary context and nothing else.
type Device struct {
	Properties
	ordinal int
	gpu     cu.Device
	context cu.CUContext

	mu      sync.Mutex // guards the rest, and the Addr of every allocation
	closed  bool
	stream  cu.Stream
	mark    cu.Event
	blas    blasHandle
	choices choices

	lastTables lastTables

	modules   map[kernels.Module]cu.Module
	functions map[kernels.Kernel]*function

	blocks    map[Ptr]*block
	scratch   span
	staging   staging
	graphs    map[graphHandle]bool
	mailboxes []*Mailbox
	stats     kernel.Stats

	scratchUses int

	tables, lastingScratch, counters lasting
}

// Open starts a stream on the GPU with that number.
func Open(ordinal int) (*Device, error) {
	count, err := cu.NumDevices()
	if err != nil {
		return nil, fmt.Errorf("cuda: counting GPUs: %w", err)
	}
	if ordinal < 0 || ordinal >= count {
		return nil, fmt.Errorf("cuda: there is no GPU %d: this process sees %d", ordinal, count)
	}
	d := &Device{
		ordinal:   ordinal,
		modules:   map[kernels.Module]cu.Module{},
		functions: map[kernels.Kernel]*function{},
		blocks:    map[Ptr]*block{},
		graphs:    map[graphHandle]bool{},
	}
	if err := d.attach(); err != nil {
		return nil, fmt.Errorf("%s: opening: %w", d, err)
	}
	err = d.Do(func(c *Call) {
		var err error
		d.stream, err = cu.MakeStream(cu.NonBlocking)
		c.check("creating a stream", err)
		d.mark, err = cu.MakeEvent(cu.DisableTiming)
		c.check("creating an event", err)
		c.openBLAS()
		c.growStaging(initialStaging)
	})
	if err != nil {
		_ = d.Close() // the first error says more
		return nil, err
	}
	return d, nil
}

func (d *Device) attach() (err error) {
	if d.gpu, err = cu.GetDevice(d.ordinal); err != nil {
		return err
	}
	if d.Name, err = d.gpu.Name(); err != nil {
		return err
	}
	for attribute, field := range map[cu.DeviceAttribute]*int{
		cu.ComputeCapabilityMajor: &d.Major,
		cu.ComputeCapabilityMinor: &d.Minor,
		cu.MultiprocessorCount:    &d.Multiprocessors,
		sharedPerBlockAttribute:   &d.SharedPerBlock,
	} {
		if *field, err = d.gpu.Attribute(attribute); err != nil {
			return err
		}
	}
	d.context, err = d.gpu.RetainPrimaryCtx()
	return err
}

func (d *Device) String() string { return fmt.Sprintf("cuda:%d", d.ordinal) }

// Stats reports the counters, and what the last call of Record said.
func (d *Device) Stats() kernel.Stats {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.stats
}

// Call is the use of a Device by one goroutine. It keeps its first error, and
// from then on its methods queue no work, so callers need not check each step.
type Call struct {
	d    *Device
	err  error
	held []*kernel.Allocation   // kept from the collector while their addresses are in use
	few  [16]*kernel.Allocation // where held starts, since small models wait for the host

	recording *Recording // if not nil, work is added to it instead of being queued
}

// Do gives f the device, and returns the first error of its Call. The work that
// f queued may still be running.
func (d *Device) Do(f func(c *Call)) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed {
		return fmt.Errorf("%s: %w", d, kernel.ErrClosed)
	}
	// A context belongs to a thread.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	c := &Call{d: d}
	c.held = c.few[:0]
	c.Bind()
	if c.OK() {
		f(c)
	}
	c.Recycle()
	return c.err
}

// Bind makes the device's context current. Do has done so; it is needed again
// only after running code that may have used another GPU.
func (c *Call) Bind() { c.check("setting the context", cu.SetCurrentContext(c.d.context)) }

// OK reports whether every step so far has succeeded.
func (c *Call) OK() bool { return c.err == nil }

// Fail ends the call with err, unless err is nil or the call has failed already.
func (c *Call) Fail(err error) {
	if c.err == nil {
		c.err = err
	}
}

// Failf is Fail with a message that starts with the device's name.
func (c *Call) Failf(format string, args ...any) {
	c.Fail(fmt.Errorf("%s: %w", c.d, fmt.Errorf(format, args...)))
}

func (c *Call) check(step string, err error) {
	switch {
	case errors.Is(err, cu.OutOfMemory):
		c.Failf("%s: %w", step, kernel.ErrOutOfMemory)
	case err != nil:
		c.Failf("%s: %w", step, err)
	}
}

// Sync waits for the queued work, and reports whether all has gone well.
func (c *Call) Sync() bool {
	c.check("running kernels", c.d.stream.Synchronize())
	return c.OK()
}

// Mark notes how much work is queued, for SyncToMark.
func (c *Call) Mark() { c.check("recording an event", c.d.mark.Record(c.d.stream)) }

// SyncToMark is Sync for the work that was queued before Mark.
func (c *Call) SyncToMark() bool {
	c.check("running kernels", c.d.mark.Synchronize())
	return c.OK()
}

// Record notes, for Stats, the path that this call took and the scratch it needed.
func (c *Call) Record(path string, workspace int) {
	c.d.stats.Kernel = path
	c.d.stats.Workspace = workspace
}

// Close waits for the queued work and frees all that the Device holds. Closing
// twice does nothing.
func (d *Device) Close() error {
	err := d.Do(func(c *Call) {
		c.Sync()
		for graph := range d.graphs {
			c.destroyGraph(graph)
		}
		for ptr := range d.blocks {
			c.freeBlock(ptr)
		}
		c.release(&d.scratch)
		c.release(&d.lastTables.span)
		c.closeStaging()
		c.closeMailboxes()
		c.closeBLAS()
		for _, module := range d.modules {
			c.check("unloading kernels", module.Unload())
		}
		if d.mark != (cu.Event{}) {
			c.check("destroying an event", cu.DestroyEvent(&d.mark))
		}
		if d.stream != cu.NoStream {
			c.check("destroying the stream", d.stream.Destroy())
		}
		c.check("releasing the context", d.gpu.ReleasePrimaryCtx())
		d.closed = true
	})
	if errors.Is(err, kernel.ErrClosed) {
		return nil
	}
	return err
}
