package nn

import (
	"fmt"

	"github.com/logitless/logitless/internal/checkpoint"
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
func Resume(dir string, d ops.Device, cfg OptimizerConfig) (*Model, *Optimizer, error) {
	m, o, err := resume(nil, dir, d, cfg)
	return m, o, graph.Fail("nn.Resume", err)
}

// ResumeAs is [Resume] for a model of the architecture a. See [LoadAs].
func ResumeAs(a layer.Architecture, dir string, d ops.Device, cfg OptimizerConfig) (*Model, *Optimizer, error) {
	if a == nil {
		return nil, nil, graph.Fail("nn.ResumeAs", errNoArchitecture)
	}
	m, o, err := resume(a, dir, d, cfg)
	return m, o, graph.Fail("nn.ResumeAs", err)
}

func resume(a layer.Architecture, dir string, d ops.Device, cfg OptimizerConfig) (m *Model, o *Optimizer, err error) {
	err = withCheckpoint(dir, a == nil, func(f *folder) error {
		if err := f.openState(); err != nil {
			return err
		}
		if m, err = f.load(a, dir, d); err != nil {
			return err
		}
		if o, err = newOptimizer(m, cfg); err != nil {
			return err
		}
		state, err := o.matchState(f)
		if err != nil {
			return err
		}
		o.updater.Resume(f.state.steps)
		return fill(f.state.Tensors, state...)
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

// Restore is [Resume] in place. It sets o and its model, with the model's Metadata, to
// what dir holds, and their graphs and generators stay valid. The model must have the
// checkpoint's architecture and adapter, with the same tensors added and frozen,
// and o must have the same rules. A checkpoint that is refused changes nothing.
func (o *Optimizer) Restore(dir string) error {
	if err := o.check(); err != nil {
		return graph.Fail("Optimizer.Restore", err)
	}
	return graph.Fail("Optimizer.Restore", withCheckpoint(dir, true, o.restore))
}

func (o *Optimizer) restore(f *folder) error {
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
	if err := f.adoptFiles(m); err != nil {
		return err
	}
	if err := fill(f.weights, m.weights("", tensors)); err != nil {
		return err
	}
	o.Discard()
	o.updater.Resume(f.state.steps)
	m.Metadata = f.metadata()
	return fill(f.state.Tensors, state...)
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

// Tidy removes what a killed save has left beside the checkpoint in dir: drafts, and
// the file of an earlier optimiser. Every save ends by doing so. Like a save, it is
// for one process at a time.
func Tidy(dir string) error {
	return graph.Fail("nn.Tidy", withCheckpoint(dir, false, func(f *folder) error {
		update, err := checkpoint.Begin(dir)
		if err != nil {
			return err
		}
		return update.Commit(spareState(f.weights.Metadata))
	}))
}
