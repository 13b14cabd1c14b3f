package program

import (
	"math/bits"
	"slices"

	"github.com/logitless/logitless/internal/kernel"
)

// rotation is a set of frequencies. Layers with equal ones share it, and so its table of angles.
type rotation struct{ frequencies []float64 }

func (r *rotation) headDim() int { return 2 * len(r.frequencies) }

// Rotary turns each head of x by its row's position.
func (t *Tracer) Rotary(x *Value, frequencies []float64) *Value {
	i := slices.IndexFunc(t.rotations, func(r *rotation) bool { return slices.Equal(r.frequencies, frequencies) })
	if i < 0 {
		i, t.rotations = len(t.rotations), append(t.rotations, &rotation{slices.Clone(frequencies)})
	}
	return t.result(t.rotate(rotary{rotation: t.rotations[i]}, x))
}

func (e *emitter) rotate(r rotary, x *Value) *Value {
	y := e.value(x.Width, e.operandType)
	e.emit(r, []*Value{e.as(x, e.operandType)}, y)
	return y
}

type rotary struct {
	noTensors
	rotation *rotation
	back     bool
}

func (o rotary) run(r *Runner, in, out []kernel.Matrix) error {
	angles, err := r.anglesOf(o.rotation)
	if err != nil {
		return err
	}
	return r.backend.Rotary(kernel.RotaryJob{
		Y: out[0], X: in[0], HeadDim: o.rotation.headDim(), Angles: angles, Positions: r.batch.Positions, Back: o.back,
	})
}

func (o rotary) backward(d *differentiator, ins *instruction, dy *Value) {
	d.add(ins.in[0], d.rotate(rotary{rotation: o.rotation, back: true}, dy))
}

// anglesOf returns a table that covers the batch's positions. It is absent for nil.
func (r *Runner) anglesOf(rot *rotation) (kernel.Buffer, error) {
	old := r.angles[rot]
	if rot == nil || old.Len > r.lastPosition*rot.headDim() {
		return old, nil
	}
	// A power of two, so that generation seldom outgrows it.
	const leastPositions = 512
	values := kernel.Host(kernel.Angles(rot.frequencies, max(leastPositions, 1<<bits.Len(uint(r.lastPosition)))))
	table, err := r.memory.Memory.Alloc(kernel.Float32, values.Len)
	if err == nil {
		err = r.memory.Memory.Copy(table, values)
	}
	if err != nil {
		return kernel.Buffer{}, err
	}
	if r.angles[rot] = table; old.Present() {
		r.memory.Memory.Free(old)
		clear(r.recordings.bySize)
	}
	return table, nil
}
