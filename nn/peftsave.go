package nn

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/logitless/logitless/internal/checkpoint"
	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/internal/modelconfig"
	"github.com/logitless/logitless/internal/params"
	"github.com/logitless/logitless/models"
)

// PEFT wraps the model, and within it each layer that has an adapter.
const (
	peftPrefix  = "base_model.model."
	peftWrapper = ".base_layer."
)

// adapterContent lists what an adapter's file holds: all but the frozen tensors of the architecture.
func (m *Model) adapterContent() []*params.Tensor {
	return slices.DeleteFunc(m.tensors(), func(t *params.Tensor) bool {
		return !m.trains(t) && !m.isAdded(t) && !m.adapter.has(t)
	})
}

// outside lists the tensors of the architecture that are not among those given.
func (m *Model) outside(content []*params.Tensor) []*params.Tensor {
	return slices.DeleteFunc(slices.Clone(m.program.Tensors), func(t *params.Tensor) bool {
		return slices.Contains(content, t)
	})
}

func (m *Model) saveAdapter(dir string, cfg SaveConfig) (err error) {
	content := m.adapterContent()
	config := m.adapter.configFile()
	if config.Base, err = m.saveBase(dir, m.outside(content)); err != nil {
		return err
	}
	name := func(name string) string { return name }
	if m.origin.multimodal && filepath.Base(config.Base) != checkpoint.BaseFolder {
		if family, _ := models.FamilyOf(m.architecture); family.AdaptsWhole {
			name = modelconfig.WithinMultimodal
		}
		// Given endings alone, PEFT would also adapt the base's other parts, or load nothing onto another class.
		config.Targets = nil
		for _, l := range m.adapter.layers {
			config.Targets = append(config.Targets, name(l.Name))
		}
	}
	s := m.newSaving(cfg, content, m.Metadata)
	s.weightsName, s.configName = checkpoint.AdapterWeightsFile, checkpoint.AdapterConfigFile
	s.config = config.Bytes()
	for i, t := range content {
		s.sources[i].Name = peftPrefix + name(m.adapter.wrappedName(t))
	}
	if s.metadata[baseKey], err = m.fingerprint(m.outside(content)); err != nil {
		return err
	}
	return s.write(dir)
}

// saveBase returns the name of a model that has the frozen tensors. If the one that m
// was loaded from does not, or might not for long, it writes one within dir.
func (m *Model) saveBase(dir string, frozen []*params.Tensor) (string, error) {
	if m.origin.name != "" && !slices.ContainsFunc(frozen, m.store.Changed) {
		if m.origin.replaceable == nil {
			return m.origin.name, nil
		}
		if kept, err := checkpoint.Keep(m.origin.name, m.origin.replaceable); err == nil {
			return kept, nil
		}
	}
	base, err := filepath.Abs(filepath.Join(dir, checkpoint.BaseFolder))
	if err != nil {
		return "", err
	}
	return base, m.newSaving(SaveConfig{}, m.program.Tensors, withoutRun(m.Metadata)).writeWhole(base)
}

func (a *adapter) configFile() modelconfig.Adapter {
	targets := a.cfg.Targets
	if len(targets) == 0 {
		targets = endingsOf(a.layers)
	}
	return modelconfig.Adapter{
		Rank: a.cfg.Rank, Alpha: a.cfg.Alpha, Targets: targets, Transposed: a.layers[0].Transposed,
	}
}

func (a *adapter) wrappedName(t *params.Tensor) string {
	for _, l := range a.layers {
		if l.Weight == t || l.Bias == t {
			return l.Name + peftWrapper + strings.TrimPrefix(t.Name, l.Name+".")
		}
	}
	return t.Name
}

// checkKind returns a difference between f's architecture or adapter and m's.
func (f *folder) checkKind(m *Model) error {
	switch _, hasAdapter := m.Adapter(); {
	case f.adapter == nil && !hasAdapter:
		return modelconfig.SameArchitecture(f.config, m.configFile())
	case f.adapter == nil:
		return errors.New("it is a whole model, and this one has an adapter")
	case !hasAdapter:
		return errors.New("it is an adapter, and this model has none")
	}
	there, here := *f.adapter, m.adapter.configFile()
	targets, err := f.targets(m)
	if err != nil {
		return err
	}
	// Targets can be spelt in many ways.
	if layers, _ := selectTargets(targets, m.program.Linears); slices.Equal(layers, m.adapter.layers) {
		there.Targets = here.Targets
	}
	return modelconfig.SameAdapter(there, here)
}

// checkBase refuses frozen weights other than those under which f's adapter was saved.
func (f *folder) checkBase(m *Model, content []*params.Tensor) error {
	want, ours := f.weights.Metadata[baseKey]
	got, err := m.fingerprint(m.outside(content))
	if err == nil && ours && got != want {
		return fmt.Errorf("%s: it was trained on other frozen weights than this base model has", f.weights.Path)
	}
	return err
}

// fingerprint digests the start of each tensor, which is quick and tells trainings apart.
// It rounds to bfloat16, so that every device agrees.
func (m *Model) fingerprint(tensors []*params.Tensor) (string, error) {
	digest := sha256.New()
	sample := kernel.NewHost(kernel.BFloat16, 4096)
	for _, t := range tensors {
		host := sample.Slice(0, min(t.Size(), sample.Len))
		if err := m.store.Backend.Copy(host, m.store.Value(t).Slice(0, host.Len)); err != nil {
			return "", err
		}
		digest.Write(host.Bytes())
	}
	return fmt.Sprintf("%.8x", digest.Sum(nil)), nil
}
