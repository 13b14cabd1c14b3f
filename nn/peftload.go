package nn

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/logitless/logitless/hub"
	"github.com/logitless/logitless/internal/checkpoint"
	"github.com/logitless/logitless/internal/modelconfig"
	"github.com/logitless/logitless/internal/params"
	"github.com/logitless/logitless/internal/program"
	"github.com/logitless/logitless/layer"
	"github.com/logitless/logitless/ops"
)

func (f *folder) openAdapter() error {
	if checkpoint.HasWeights(f.dir) {
		return fmt.Errorf("%s has both %s and a whole model's weights, which may have that adapter merged in: "+
			"move one of them to another folder", f.dir, checkpoint.AdapterWeightsFile)
	}
	config, err := modelconfig.ReadAdapter(f.dir)
	if err != nil {
		return err
	}
	f.adapter = &config
	if f.weights, err = checkpoint.Open(filepath.Join(f.dir, checkpoint.AdapterWeightsFile)); err != nil {
		return err
	}
	stored := f.weights.Names()
	return f.weights.Rename(func(name string) string {
		// Only a layer with an adapter is wrapped. In any other name, the word is the architecture's own.
		if i := strings.LastIndex(name, peftWrapper); i >= 0 && slices.Contains(stored, name[:i]+".lora_A.weight") {
			name = name[:i] + "." + name[i+len(peftWrapper):]
		}
		return strings.TrimPrefix(name, peftPrefix)
	})
}

// openBase opens the whole model that an adapter is for, and returns its name.
func (f *folder) openBase(withConfig bool) (base *folder, name string, err error) {
	if name, err = checkpoint.BaseOf(f.dir); err != nil {
		return nil, "", err
	}
	dir, err := hub.Model(context.Background(), name, nil)
	if err == nil && checkpoint.IsAdapter(dir) {
		err = fmt.Errorf("%s is an adapter itself", name)
	}
	if err == nil {
		base, err = openFolder(dir, withConfig)
	}
	if err != nil {
		return nil, "", inBase(f.dir, err)
	}
	base.weights.Interrupted = f.weights.Interrupted
	return base, name, nil
}

// inBase says that an error, unless it is nil, is about the base of the adapter in dir.
func inBase(dir string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("the base model that %s names in %s: %w", checkpoint.AdapterConfigFile, dir, err)
}

func (f *folder) loadAdapter(a layer.Architecture, d ops.Device) (*Model, error) {
	base, name, err := f.openBase(a == nil)
	if err != nil {
		return nil, err
	}
	defer base.close()
	m, inherited, err := base.declare(a, name, d)
	if err != nil {
		return nil, err
	}
	content, err := f.declareAdapter(m, slices.DeleteFunc(inherited, f.has), name)
	if err != nil {
		return nil, err
	}
	if err := fill(base.weights, m.weights("", slices.DeleteFunc(m.tensors(), f.has))); err != nil {
		return nil, err
	}
	m.store.ForgetChanges()
	if err := f.checkBase(m, content); err != nil {
		return nil, fmt.Errorf("%w (%s)", err, name)
	}
	if err := fill(f.weights, m.weights("", content)); err != nil {
		return nil, err
	}
	return m, f.overrideOrigin(m)
}

// declareAdapter checks that f's adapter fits m, makes room for both, and returns the tensors that f holds.
func (f *folder) declareAdapter(m *Model, inherited []*params.Tensor, base string) ([]*params.Tensor, error) {
	targets, err := f.targets(m)
	if err != nil {
		return nil, fmt.Errorf("%s is for another model than %s: %w", f.dir, base, err)
	}
	a, err := newAdapter(LoRA{Rank: f.adapter.Rank, Alpha: f.adapter.Alpha, Targets: targets}, m.program)
	if err != nil {
		return nil, checkpoint.InFile(filepath.Join(f.dir, checkpoint.AdapterConfigFile), err)
	}
	added, err := f.added(addedKey)
	if err != nil {
		return nil, err
	}
	addedLater, err := f.added(addedLaterKey)
	if err != nil {
		return nil, err
	}
	if err := f.tieReplacements(m); err != nil {
		return nil, err
	}
	replaced := slices.DeleteFunc(slices.Clone(m.program.Tensors), func(t *params.Tensor) bool { return !f.has(t) })
	content := slices.Concat(replaced, added, a.tensors, addedLater)
	if err := f.weights.Match(specsOf(group{tensors: content}), "an adapter for "+base); err != nil {
		return nil, err
	}
	return content, m.allocate(f.trains, slices.Concat(inherited, added), a, addedLater)
}

// targets returns those of f's adapter, as a LoRA has them.
// It first gives the tensors of an adapter on a multimodal model the names that m has.
func (f *folder) targets(m *Model) (targets []string, err error) {
	linears := m.program.Linears
	if m.origin.multimodal {
		if _, err := modelconfig.TextModel(f.weights); err != nil {
			return nil, err
		}
	}
	for _, name := range f.weights.Names() {
		if layer, ok := strings.CutSuffix(name, ".lora_A.weight"); ok {
			if !slices.ContainsFunc(linears, func(l program.Linear) bool { return l.Name == layer }) {
				return nil, fmt.Errorf("it adapts %s, which is no linear layer within the model "+
					"(the head and the embedding are not supported)", layer)
			}
			targets = append(targets, layer)
		}
	}
	// PEFT passes over a target that the model lacks.
	listed := slices.DeleteFunc(slices.Clone(f.adapter.Targets), func(target string) bool {
		_, err := selectTargets([]string{target}, linears)
		return err != nil
	})
	switch {
	case len(listed) == 0:
		return targets, nil
	case slices.Equal(slices.Sorted(slices.Values(listed)), endingsOf(linears)):
		return nil, nil
	}
	return listed, nil
}

// tieReplacements refuses an adapter that replaces a tied head and its embedding differently.
func (f *folder) tieReplacements(m *Model) error {
	if !m.cfg.TiedHead || m.program.Head.Name == modelconfig.HeadName {
		return nil
	}
	head, hasHead := f.weights.ByName[modelconfig.HeadName]
	table, hasTable := f.weights.ByName[m.program.Head.Name]
	if hasHead && hasTable && checkpoint.Equal(head, table) {
		delete(f.weights.ByName, modelconfig.HeadName)
	} else if hasHead || hasTable && f.adapter.CopiesModules {
		return fmt.Errorf("%s: it unties the head from the embedding (modules_to_save), which is not supported",
			f.weights.Path)
	}
	return nil
}

// overrideOrigin puts the adapter's metadata and files in place of its base's.
func (f *folder) overrideOrigin(m *Model) error {
	if f.wasSavedHere() {
		m.Metadata = f.metadata()
	}
	if filepath.Base(m.origin.name) == checkpoint.BaseFolder {
		m.origin.name = "" // so that every save has a base of its own
	}
	return f.adoptFiles(m)
}
