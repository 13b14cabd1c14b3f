package nn

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"gorgonia.org/tensor"

	"github.com/logitless/logitless/internal/checkpoint"
	"github.com/logitless/logitless/internal/device"
	"github.com/logitless/logitless/internal/graph"
	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/internal/params"
)

// tensors lists the model's tensors: its matrices, its vectors, and then what was added.
func (m *Model) tensors() []*params.Tensor {
	if m.check() != nil {
		return nil
	}
	return slices.DeleteFunc(m.store.Tensors(), func(t *params.Tensor) bool { return m.adapterOff && m.adapter.has(t) })
}

func (m *Model) trains(t *params.Tensor) bool { return !m.frozen && m.store.Trains(t) }

func (m *Model) trainable() []*params.Tensor {
	return slices.DeleteFunc(m.tensors(), func(t *params.Tensor) bool { return !m.trains(t) })
}

func (m *Model) find(name string) (*params.Tensor, error) {
	if err := m.check(); err != nil {
		return nil, err
	}
	t := m.store.Find(name)
	if t == nil || m.adapterOff && m.adapter.has(t) {
		return nil, fmt.Errorf("the model has no tensor %q", name)
	}
	return t, nil
}

// Names lists the model's tensors. Those of a published model have the names that
// transformers gives them, such as "model.layers.0.self_attn.q_proj.weight".
func (m *Model) Names() (names []string) {
	for _, t := range m.tensors() {
		names = append(names, t.Name)
	}
	return names
}

// Trainable lists those of [Model.Names] that are not frozen.
func (m *Model) Trainable() []string {
	return slices.DeleteFunc(m.Names(), func(name string) bool { return !m.trains(m.store.Find(name)) })
}

// Freeze changes m: it stops tensors from training. Each name is a tensor's, or the
// part of their names before a dot, such as "model.layers.0". Without names it freezes all.
// For a frozen copy that leaves m as it is, use [Model.Frozen].
//
// A frozen tensor has no gradient and no optimiser state. On a bfloat16 device, a
// frozen matrix is rounded to that type.
func (m *Model) Freeze(names ...string) error {
	return graph.Fail("Model.Freeze", m.setTraining(false, names))
}

// Unfreeze lets tensors train again. It takes the names that [Model.Freeze] does.
func (m *Model) Unfreeze(names ...string) error {
	return graph.Fail("Model.Unfreeze", m.setTraining(true, names))
}

func (m *Model) setTraining(trains bool, names []string) error {
	if err := m.checkMutable(); err != nil {
		return err
	}
	defer m.store.Change()()
	covers := func(name string, t *params.Tensor) bool { return t.Name == name || strings.HasPrefix(t.Name, name+".") }
	for _, name := range names {
		if !slices.ContainsFunc(m.tensors(), func(t *params.Tensor) bool { return covers(name, t) }) {
			return fmt.Errorf("the model has no tensor %q, and none that starts with %q", name, name+".")
		}
	}
	return m.store.SetTraining(func(t *params.Tensor) bool {
		if len(names) == 0 || slices.ContainsFunc(names, func(name string) bool { return covers(name, t) }) {
			return trains
		}
		return m.store.Trains(t)
	})
}

// Weight returns a copy on the host of one of the tensors that [Model.Names] lists.
func (m *Model) Weight(name string) (*tensor.Dense, error) {
	t, err := m.find(name)
	if err != nil {
		return nil, graph.Fail("Model.Weight", err)
	}
	dense, err := m.download(t, m.store.Value(t))
	return dense, graph.Fail("Model.Weight", err)
}

// download copies b, which has the shape of t, to the host.
func (m *Model) download(t *params.Tensor, b kernel.Buffer) (*tensor.Dense, error) {
	values := make([]float32, t.Size())
	if err := m.store.Backend.Copy(kernel.Host(values), b); err != nil {
		return nil, err
	}
	return tensor.New(tensor.WithShape(t.Shape...), tensor.WithBacking(values)), nil
}

// SetWeight copies a float tensor into one of the model's, which has the same shape.
func (m *Model) SetWeight(name string, value *tensor.Dense) error {
	return graph.Fail("Model.SetWeight", m.setWeight(name, value))
}

func (m *Model) setWeight(name string, value *tensor.Dense) error {
	if err := m.checkMutable(); err != nil {
		return err
	}
	defer m.store.Change()()
	t, err := m.find(name)
	if err != nil {
		return err
	}
	host, err := finiteValues(name, value)
	if err != nil {
		return err
	}
	if !slices.Equal(value.Shape(), t.Shape) {
		return fmt.Errorf("%s has shape %v, but the value has shape %v", name, tensor.Shape(t.Shape), value.Shape())
	}
	return m.store.Write(t, host)
}

// AddParameter gives the model one more tensor, such as a value head, which starts
// as a copy of value. It trains and is saved with the others, and stays in
// float32. [Model.Node] puts it in a graph.
func (m *Model) AddParameter(name string, value *tensor.Dense) error {
	return graph.Fail("Model.AddParameter", m.addParameter(name, value))
}

func (m *Model) addParameter(name string, value *tensor.Dense) error {
	if err := m.checkMutable(); err != nil {
		return err
	}
	defer m.store.Change()()
	host, err := finiteValues(name, value)
	if err != nil {
		return err
	}
	if name == "" {
		return errors.New("the name is empty")
	}
	added := &params.Tensor{Name: name, Shape: value.Shape().Clone(), Float32: true, Alone: true}
	trains := func(t *params.Tensor) bool { return t == added || m.store.Trains(t) }
	if err := m.store.Add([]*params.Tensor{added}, trains); err != nil {
		return err
	}
	return m.store.Write(added, host)
}

// finiteValues returns the elements of value in float32.
func finiteValues(name string, value *tensor.Dense) (host kernel.Buffer, err error) {
	if value == nil {
		return host, fmt.Errorf("the value for %s is nil", name)
	}
	if !graph.IsFloat(value.Dtype()) || value.Dims() == 0 || value.Size() == 0 {
		return host, fmt.Errorf("the value for %s is %v of shape %v, want floats along at least one axis",
			name, value.Dtype(), value.Shape())
	}
	if host, err = graph.BufferOf(device.Handle{}.Backend(), value); err != nil {
		return host, err
	}
	if host.Type == kernel.Float64 {
		values := make([]float32, host.Len)
		for i := range values {
			values[i] = float32(host.At(i))
		}
		host = kernel.Host(values)
	}
	return host, checkpoint.CheckFinite(name, host)
}
