package nn

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/logitless/logitless/internal/checkpoint"
	"github.com/logitless/logitless/internal/graph"
	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/internal/modelconfig"
	"github.com/logitless/logitless/internal/params"
)

// SaveConfig says what [Model.Save] writes.
type SaveConfig struct {
	// Optimizer, if set, has its state and step count saved too, for [Resume].
	Optimizer *Optimizer

	// BFloat16 rounds the weights in their file. Resume is still exact, since the
	// optimiser's file then holds them in float32.
	BFloat16 bool
}

func (c SaveConfig) dtype() kernel.DType {
	if c.BFloat16 {
		return kernel.BFloat16
	}
	return kernel.Float32
}

// Save writes the model to the folder dir, which it makes if need be, as a Hugging
// Face checkpoint. A model with an adapter is written as a PEFT adapter that names
// its base. The model's tokenizer, chat template and generation_config.json are added.
//
// However a save fails or is killed, dir holds either the previous checkpoint or
// the new one, whole. Save never overwrites a file that no save wrote, and refuses a
// folder that holds another architecture, kind of adapter or tokenizer. It also refuses
// weights that are not finite ([ErrNotFinite]). One process at a time may save to a folder.
func (m *Model) Save(dir string, cfg SaveConfig) error {
	return graph.Fail("Model.Save", m.save(dir, cfg))
}

func (m *Model) save(dir string, cfg SaveConfig) error {
	if err := m.check(); err != nil {
		return err
	}
	if o := cfg.Optimizer; o != nil {
		if err := o.checkSaved(m); err != nil {
			return err
		}
	}
	if err := m.checkTarget(dir); err != nil {
		return err
	}
	if _, ok := m.Adapter(); ok {
		return m.saveAdapter(dir, cfg)
	}
	return m.newSaving(cfg, m.tensors(), m.Metadata).writeWhole(dir)
}

func (s *saving) writeWhole(dir string) error {
	s.weightsName, s.configName = checkpoint.WeightsFile, checkpoint.ConfigFile
	config := s.model.configFile()
	config.DType = s.cfg.dtype().String()
	if !checkpoint.HasWeights(dir) {
		s.config = config.Bytes()
		return s.write(dir)
	}
	previous, err := modelconfig.Read(dir)
	if err == nil {
		err = modelconfig.SameArchitecture(previous, config)
	}
	if err != nil {
		return fmt.Errorf("will not overwrite %s: %w", dir, err)
	}
	if previous.DType != config.DType || !slices.Equal(previous.EndTokens, config.EndTokens) {
		config.Kept = previous.Kept
		s.config = config.Bytes()
		// float32 is a true dtype for either set of weights, so it is the one on show in between.
		s.configLast = s.cfg.BFloat16
	}
	return s.write(dir)
}

func (m *Model) configFile() modelconfig.Config {
	signature := sha256.Sum256(fmt.Append(nil, specsOf(group{tensors: m.program.Tensors})))
	return modelconfig.Config{
		Architecture: m.architecture, Signature: fmt.Sprintf("%x", signature[:8]),
		EndTokens: m.cfg.EndTokens, Kept: m.origin.kept,
	}
}

// saving is the files of one save.
type saving struct {
	model   *Model
	cfg     SaveConfig
	tensors []*params.Tensor
	sources []checkpoint.Source // the tensors, by their names in the file

	weightsName, configName string
	metadata                map[string]string
	config                  []byte // nil if the folder's stays
	configLast              bool
}

func (m *Model) newSaving(cfg SaveConfig, tensors []*params.Tensor, own map[string]string) *saving {
	metadata := map[string]string{
		"format": "pt", versionKey: strconv.Itoa(formatVersion), publishedKey: strconv.FormatBool(m.origin.published),
	}
	for key, value := range own {
		metadata[metadataPrefix+key] = value
	}
	key := addedKey
	added := map[string][]string{}
	for _, t := range tensors {
		if m.adapter != nil && m.adapter.has(t) {
			key = addedLaterKey
		} else if m.isAdded(t) {
			added[key] = append(added[key], t.Name)
		}
	}
	for key, names := range added {
		list, _ := json.Marshal(names) // strings always encode
		metadata[key] = string(list)
	}
	sources := sourcesOf(m.weights("", tensors))
	return &saving{model: m, cfg: cfg, tensors: tensors, sources: sources, metadata: metadata}
}

func (s *saving) write(dir string) error {
	update, err := checkpoint.Begin(dir)
	if err != nil {
		return err
	}
	defer update.Discard()
	if err := s.writeCompanions(update, dir); err != nil {
		return err
	}
	files := []func(io.Writer) (name string, err error){s.writeWeights}
	if s.config != nil && s.configLast {
		files = append(files, s.writeConfig)
	} else if s.config != nil {
		files = slices.Insert(files, 0, s.writeConfig)
	}
	if s.cfg.Optimizer != nil {
		files = slices.Insert(files, 0, s.writeState)
	}
	for _, file := range files {
		if err := update.Write(file); err != nil {
			return err
		}
	}
	return update.Commit(spareState(s.metadata))
}

// writeCompanions also sees to it that generation_config.json has the model's end tokens.
// A whole model needs no such file, since its config.json has them.
func (s *saving) writeCompanions(update *checkpoint.Update, dir string) (err error) {
	const name = checkpoint.GenerationFile
	m := s.model
	companions := maps.Clone(m.origin.companions)
	text := companions[name]
	if checkpoint.Has(dir, name) {
		if text, err = checkpoint.ReadFile(filepath.Join(dir, name), checkpoint.MaxObjectBytes); err != nil {
			return err
		}
	}
	if text == nil && s.configName == checkpoint.ConfigFile {
		return update.WriteCompanions(companions)
	}
	changed, err := modelconfig.WithEndTokens(text, m.cfg.EndTokens)
	if err != nil {
		return checkpoint.InFile(name, err)
	}
	if changed != nil {
		delete(companions, name)
		err = update.WriteBytes(name, changed)
	}
	return cmp.Or(err, update.WriteCompanions(companions))
}

func (s *saving) writeConfig(w io.Writer) (string, error) {
	_, err := w.Write(s.config)
	return s.configName, err
}

func (s *saving) writeWeights(w io.Writer) (string, error) {
	return s.weightsName, checkpoint.WriteTensors(w, s.model.store.Backend, s.cfg.dtype(), s.sources, s.metadata)
}

// writeState leaves the file's name in the metadata of the weights.
func (s *saving) writeState(w io.Writer) (string, error) {
	var masters []*params.Tensor
	if s.cfg.BFloat16 {
		masters = s.tensors
	}
	name, err := s.cfg.Optimizer.writeState(w, masters)
	s.metadata[optimizerKey] = name
	return name, err
}
