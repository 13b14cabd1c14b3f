package nn

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/logitless/logitless/hub"
	"github.com/logitless/logitless/internal/checkpoint"
	"github.com/logitless/logitless/internal/graph"
	"github.com/logitless/logitless/internal/modelconfig"
	"github.com/logitless/logitless/internal/params"
	"github.com/logitless/logitless/layer"
	"github.com/logitless/logitless/ops"
)

var errNoArchitecture = errors.New("the architecture is nil")

// Load reads a model of a registered family (see package models) onto d. name is a
// Hugging Face folder, or a name on the hub, which is downloaded as package hub
// describes if it is not cached. All of the model's tensors train.
//
// name may also be a PEFT adapter. Load then reads the base model that the adapter's
// config names, and returns it with the adapter on. Only the adapter trains.
//
// A setting that would change the results and is not implemented is refused by
// name, as is a tensor that is missing, misshapen or not finite.
func Load(name string, d ops.Device) (*Model, error) {
	return LoadContext(context.Background(), name, d, nil)
}

// LoadContext is [Load], which stops with ctx's error once ctx is done, and tells
// progress, unless it is nil, of any download.
func LoadContext(ctx context.Context, name string, d ops.Device, progress hub.Progress) (*Model, error) {
	err := checkConfig(ctx, name, d, progress)
	if err != nil {
		return nil, graph.Fail("nn.Load", err)
	}
	m, err := load(ctx, nil, name, d, progress)
	return m, graph.Fail("nn.Load", err)
}

// checkConfig refuses a model that is not supported before its weights are downloaded.
func checkConfig(ctx context.Context, name string, d ops.Device, progress hub.Progress) error {
	dir, err := hub.Config(ctx, name, progress)
	if err != nil {
		return err
	}
	if checkpoint.IsAdapter(dir) {
		if _, err := modelconfig.ReadAdapter(dir); err != nil {
			return err
		}
		base, err := checkpoint.BaseOf(dir)
		if err != nil {
			return err
		}
		baseDir, err := hub.Config(ctx, base, progress)
		if err != nil || checkpoint.IsAdapter(baseDir) {
			return inBase(dir, err) // openBase refuses an adapter
		}
		dir = baseDir
	}
	config, err := modelconfig.Read(dir)
	if err != nil || config.Architecture == nil {
		return err
	}
	// Some settings are refused only by the family's Build. This takes no memory for the weights.
	if _, err := trace(config.Architecture, d); err != nil {
		return fmt.Errorf("%s for %s: %w", checkpoint.ConfigFile, dir, err)
	}
	return nil
}

// LoadAs is [Load] for a model of the architecture a, whatever its config.json says.
// The folder must hold the tensors of a, by their names and shapes.
func LoadAs(a layer.Architecture, name string, d ops.Device) (*Model, error) {
	if a == nil {
		return nil, graph.Fail("nn.LoadAs", errNoArchitecture)
	}
	m, err := load(context.Background(), a, name, d, nil)
	return m, graph.Fail("nn.LoadAs", err)
}

// load takes the architecture from the folder if a is nil.
func load(ctx context.Context, a layer.Architecture, name string, d ops.Device, progress hub.Progress) (*Model, error) {
	dir, err := hub.Model(ctx, name, progress)
	if err != nil {
		return nil, err
	}
	f, err := openFolder(dir, a == nil)
	if err != nil {
		return nil, err
	}
	defer f.close()
	f.weights.Interrupted = ctx.Err
	return f.load(a, name, d)
}

func (f *folder) load(a layer.Architecture, name string, d ops.Device) (*Model, error) {
	if f.adapter != nil {
		return f.loadAdapter(a, d)
	}
	m, added, err := f.declare(a, name, d)
	if err != nil {
		return nil, err
	}
	if err := m.allocate(f.trains, added, nil, nil); err != nil {
		return nil, err
	}
	if err := fill(f.weights, m.weights("", m.tensors())); err != nil {
		return nil, err
	}
	m.store.ForgetChanges()
	return m, nil
}

// declare returns the whole model that f holds, and its added tensors. They have no
// memory yet: nothing is allocated on a config's word alone.
func (f *folder) declare(
	a layer.Architecture, name string, d ops.Device,
) (m *Model, added []*params.Tensor, err error) {
	source := "the architecture"
	if a == nil {
		a, source = f.config.Architecture, checkpoint.ConfigFile
	}
	if a == nil {
		return nil, nil, fmt.Errorf("%s holds a model of a program's own architecture: use LoadAs or ResumeAs", f.dir)
	}
	if m, err = trace(a, d); err != nil {
		return nil, nil, fmt.Errorf("%s for %s: %w", source, f.dir, err)
	}
	if added, err = f.added(addedKey); err != nil {
		return nil, nil, err
	}
	if err := f.match(m, slices.Concat(m.program.Tensors, added), source); err != nil {
		return nil, nil, err
	}
	if err := f.readEndTokens(m); err != nil {
		return nil, nil, err
	}
	m.Metadata = f.metadata()
	m.origin, err = f.origin(name)
	return m, added, err
}

// match checks that the weights of a whole model are those tensors of m.
func (f *folder) match(m *Model, tensors []*params.Tensor, source string) error {
	var err error
	if f.multimodal, err = modelconfig.NormalizeNames(m.architecture, f.weights); err != nil {
		return err
	}
	isHead := func(t *params.Tensor) bool { return t.Name == modelconfig.HeadName }
	if m.cfg.TiedHead && !slices.ContainsFunc(tensors, isHead) {
		modelconfig.Tie(f.weights, m.program.Head.Name)
	}
	return f.weights.Match(specsOf(group{tensors: tensors}), source)
}

// allocate makes room for the model's tensors, in the order in which they were once added.
func (m *Model) allocate(
	trains func(*params.Tensor) bool, added []*params.Tensor, a *adapter, addedLater []*params.Tensor,
) error {
	batches := slices.AppendSeq([][]*params.Tensor{m.program.Tensors}, slices.Chunk(added, 1))
	m.adapter = a
	if a != nil {
		batches = append(batches, a.tensors)
	}
	for _, batch := range slices.AppendSeq(batches, slices.Chunk(addedLater, 1)) {
		if err := m.store.Add(batch, trains); err != nil {
			return fmt.Errorf("the model's weights: %w", err)
		}
	}
	return nil
}
