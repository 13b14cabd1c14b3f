package nn

import (
	"encoding/json"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/logitless/logitless/internal/checkpoint"
	"github.com/logitless/logitless/internal/graph"
	"github.com/logitless/logitless/internal/modelconfig"
)

// origin is what a model remembers of the folder that it came from.
type origin struct {
	name       string            // by which an adapter finds it again; empty if there is no such folder
	kept       checkpoint.Object // of its config.json
	companions checkpoint.Companions
	published  bool
	multimodal bool // the model is the text model of that folder

	// replaceable is the file of the weights, if it is one that a later save may replace.
	replaceable fs.FileInfo
}

func (f *folder) origin(name string) (o origin, err error) {
	o = origin{name: name, kept: f.config.Kept, published: f.isPublished(), multimodal: f.multimodal}
	fromHub := name != f.dir && name != ""
	if !fromHub {
		if o.name, err = filepath.Abs(f.dir); err != nil {
			return o, err
		}
	}
	if !fromHub && f.wasSavedHere() {
		if o.replaceable, err = f.weights.Stat(); err != nil {
			return o, err
		}
	}
	o.companions, err = checkpoint.ReadCompanions(f.dir)
	return o, err
}

// Published reports whether the model's weights come from elsewhere, such as the hub,
// however often they have been trained and saved since. Otherwise they started as random
// ones from [New] or [Build]. A published model needs far lower learning rates.
func (m *Model) Published() bool { return m.check() == nil && m.origin.published }

func (f *folder) isPublished() bool {
	if recorded := f.weights.Metadata[publishedKey]; recorded != "" || !f.wasSavedHere() {
		return recorded != "false"
	}
	// Formats 1 and 2 do not say, but there only a model that was loaded has settings for other programs.
	isSet := func(value json.RawMessage) bool { return string(value) != "null" }
	return checkpoint.Has(f.dir, checkpoint.GenerationFile) ||
		slices.ContainsFunc(slices.Collect(maps.Values(f.config.Kept)), isSet)
}

// AddEndTokens adds to the tokens that end the model's texts, such as the end of a turn
// that it is being taught. They are saved with it, so that other programs stop there too.
func (m *Model) AddEndTokens(ids ...int) error {
	err := m.checkMutable()
	if err == nil {
		err = m.cfg.checkTokens("the end tokens", ids)
	}
	if err != nil {
		return graph.Fail("Model.AddEndTokens", err)
	}
	m.addEndTokens(ids)
	return nil
}

// addEndTokens leaves out one that is outside the vocabulary, and so is never generated.
func (m *Model) addEndTokens(ids []int) {
	for _, id := range ids {
		if id >= 0 && id < m.cfg.Vocab && !slices.Contains(m.cfg.EndTokens, id) {
			m.cfg.EndTokens = append(slices.Clip(m.cfg.EndTokens), id) // a frozen copy shares them
		}
	}
}

// readEndTokens gives m those of both configs.
func (f *folder) readEndTokens(m *Model) error {
	m.addEndTokens(f.config.EndTokens) // which has the family's default
	for _, name := range []string{checkpoint.ConfigFile, checkpoint.GenerationFile} {
		ids, err := modelconfig.EndTokensIn(f.dir, name)
		if err != nil {
			return err
		}
		m.addEndTokens(ids)
	}
	return nil
}

// adoptFiles puts f's tokenizer and settings for generation, if it has any, in place of m's.
func (f *folder) adoptFiles(m *Model) error {
	companions, err := checkpoint.ReadCompanions(f.dir)
	if err != nil {
		return err
	}
	hasTokenizer := companions[checkpoint.TokenizerFile] != nil
	for name, data := range m.origin.companions {
		if companions[name] == nil && (!hasTokenizer || name == checkpoint.GenerationFile) {
			companions[name] = data
		}
	}
	if err := f.readEndTokens(m); err != nil {
		return err
	}
	m.origin.companions = companions
	return nil
}

// withoutRun returns metadata without the keys in which a trainer records its run.
func withoutRun(metadata map[string]string) map[string]string {
	metadata = maps.Clone(metadata)
	maps.DeleteFunc(metadata, func(key, _ string) bool {
		return strings.HasPrefix(key, "setting ") ||
			slices.Contains([]string{"run", "step", "state", "score", "measure"}, key)
	})
	return metadata
}
