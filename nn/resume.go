package nn

import (
	"fmt"
	"slices"

	"github.com/logitless/logitless/internal/graph"
	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/internal/params"
	"github.com/logitless/logitless/layer"
	"github.com/logitless/logitless/ops"
)

// Resume is [Load] for a folder that was saved with its optimiser. The tensors that
// were frozen are so again. Given the same cfg and batches, training goes on exactly
// as if it had not stopped.
//
// The error wraps [io/fs.ErrNotExist] only if dir holds no checkpoint yet.
func Resume(dir string, d ops.Device, cfg AdamWConfig) (*Model, *AdamW, error) {
	m, o, err := resume(nil, dir, d, cfg)
	return m, o, graph.Fail("nn.Resume", err)
}

// ResumeAs is [Resume] for a model of the architecture a. See [LoadAs].
func ResumeAs(a layer.Architecture, dir string, d ops.Device, cfg AdamWConfig) (*Model, *AdamW, error) {
	if a == nil {
		return nil, nil, graph.Fail("nn.ResumeAs", errNoArchitecture)
	}
	m, o, err := resume(a, dir, d, cfg)
	return m, o, graph.Fail("nn.ResumeAs", err)
}

func resume(a layer.Architecture, dir string, d ops.Device, cfg AdamWConfig) (m *Model, o *AdamW, err error) {
	err = withCheckpoint(dir, a == nil, func(f *folder) error {
		if err := f.openState(); err != nil {
			return err
		}
		if m, err = f.load(a, dir, d); err != nil {
			return err
		}
		if o, err = newAdamW(m, cfg); err != nil {
			return err
		}
		state, err := o.matchState(f)
		if err != nil {
			return err
		}
		o.steps = f.steps
		return fill(f.state, state...)
	})
	if err != nil {
		return nil, nil, err
	}
	return m, o, nil
}

func withCheckpoint(dir string, withConfig bool, use func(*folder) error) error {
	if err := requireCheckpoint(dir); err != nil {
		return err
	}
	f, err := openFolder(dir, withConfig)
	if err != nil {
		return asDamage(err)
	}
	defer f.close()
	return asDamage(use(f))
}

// matchState checks that the optimiser's file is for o, and returns what it holds.
func (o *AdamW) matchState(f *folder) ([]group, error) {
	masters := slices.DeleteFunc(o.model.tensors(), func(t *params.Tensor) bool { return !f.stateHas(masterPrefix, t) })
	state := o.state(masters)
	return state, f.state.Match(specsOf(state...), "the set of tensors that train")
}

// Restore is [Resume] in place. It sets o and its model, with the model's Metadata, to
// what dir holds, and their graphs and generators stay valid. The model must have the
// checkpoint's architecture and adapter, with the same tensors added and frozen.
// A checkpoint that is refused changes nothing.
func (o *AdamW) Restore(dir string) error {
	if err := o.check(); err != nil {
		return graph.Fail("AdamW.Restore", err)
	}
	return graph.Fail("AdamW.Restore", withCheckpoint(dir, true, o.restore))
}

func (o *AdamW) restore(f *folder) error {
	m := o.model
	if err := f.openState(); err != nil {
		return err
	}
	tensors, err := f.matchInPlace(m)
	if err != nil {
		return err
	}
	state, err := o.matchState(f)
	if err != nil {
		return err
	}
	// The state has a digest, but damage to the weights shows only when they are read.
	for _, t := range tensors {
		if err := f.weights.Read(t.Name, func(int, kernel.Buffer) error { return nil }); err != nil {
			return err
		}
	}
	defer m.store.Change()()
	if err := fill(f.weights, m.weights("", tensors)); err != nil {
		return err
	}
	o.Discard()
	o.steps, m.Metadata = f.steps, f.metadata()
	return fill(f.state, state...)
}

// matchInPlace checks that f is a checkpoint of m, and returns the tensors that it holds.
func (f *folder) matchInPlace(m *Model) ([]*params.Tensor, error) {
	if err := f.checkKind(m); err != nil {
		return nil, fmt.Errorf("%s holds another model: %w", f.dir, err)
	}
	if f.adapter == nil {
		return m.tensors(), f.match(m, m.tensors(), "the model")
	}
	tensors := m.adapterContent()
	if err := f.weights.Match(specsOf(group{tensors: tensors}), "the model"); err != nil {
		return nil, err
	}
	return tensors, f.checkBase(m, tensors)
}

// ReadMetadata returns the [Model.Metadata] of the checkpoint in dir, without loading
// it. The error wraps [io/fs.ErrNotExist] only if dir holds no checkpoint yet.
func ReadMetadata(dir string) (metadata map[string]string, err error) {
	err = withCheckpoint(dir, false, func(f *folder) error {
		metadata = f.metadata()
		return nil
	})
	return metadata, graph.Fail("nn.ReadMetadata", err)
}
