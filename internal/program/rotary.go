package program

import (
	"math/bits"
	"slices"

	"github.com/logitless/logitless/internal/kernel"
)

// Rotation turns the first elements of each head, two for each frequency, and multiplies them
// by Amplitude. Layers with equal ones share it, and so its table of angles.
type Rotation struct {
	Frequencies []float64
	HeadDim     int
	Amplitude   float64
}

func (r *Rotation) turned() int { return 2 * len(r.Frequencies) }

func (r *Rotation) equal(other *Rotation) bool {
	return slices.Equal(r.Frequencies, other.Frequencies) && r.HeadDim == other.HeadDim &&
		r.Amplitude == other.Amplitude
}

// Rotary turns each head of x by its row's position.
func (t *Tracer) Rotary(x *Value, r Rotation) *Value {
	if !slices.ContainsFunc(t.rotations, r.equal) {
		t.rotations = append(t.rotations, &r)
	}
	y := t.rotate(rotary{rotation: t.rotations[slices.IndexFunc(t.rotations, r.equal)]}, x)
	y.RotatedHeadDim = r.HeadDim
	return t.result(y)
}

func (e *emitter) rotate(r rotary, x *Value) *Value {
	y := e.value(x.Width, e.operandType)
	e.emit(r, []*Value{e.as(x, e.operandType)}, y)
	return y
}

type rotary struct {
	noTensors
	rotation *Rotation
	back     bool
}

func (o rotary) run(r *Runner, in, out []kernel.Matrix) error {
	angles, err := r.anglesOf(o.rotation)
	if err != nil {
		return err
	}
	return r.backend.Rotary(kernel.RotaryJob{
		Y: out[0], X: in[0], HeadDim: o.rotation.HeadDim, Unturned: o.rotation.HeadDim - o.rotation.turned(),
		Angles: angles, Positions: r.batch.Positions, Back: o.back,
	})
}

func (o rotary) backward(d *differentiator, ins *instruction, dy *Value) {
	d.add(ins.in[0], d.rotate(rotary{rotation: o.rotation, back: true}, dy))
}

// anglesOf returns a table that covers the batch's positions. It is absent for nil.
func (r *Runner) anglesOf(rot *Rotation) (kernel.Buffer, error) {
	old := r.angles[rot]
	if rot == nil || old.Len > r.lastPosition*rot.turned() {
		return old, nil
	}
	// A power of two, so that generation seldom outgrows it.
	const leastPositions = 512
	angles := kernel.Angles(rot.Frequencies, max(leastPositions, 1<<bits.Len(uint(r.lastPosition))))
	for i := range angles {
		angles[i] *= float32(rot.Amplitude)
	}
	values := kernel.Host(angles)
	table, err := r.memory.Memory.Alloc(kernel.Float32, values.Len)
	if err == nil {
		err = r.memory.Memory.Copy(table, values)
	}
	if err != nil {
		return kernel.Buffer{}, err
	}
	r.angles[rot] = table
	if old.Present() {
		r.memory.Memory.Free(old)
		clear(r.recordings.bySize)
	}
	return table, nil
}
