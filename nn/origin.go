package nn

import (
	"encoding/json"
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
}

func (f *folder) origin(name string) (o origin, err error) {
	o = origin{name: name, kept: f.config.Kept, published: f.isPublished()}
	if fromHub := name != f.dir && name != ""; !fromHub {
		if o.name, err = filepath.Abs(f.dir); err != nil {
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
	if _, ours := f.weights.Metadata[versionKey]; !ours {
		return true
	}
	// Only a model that was loaded has settings for other programs.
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

// withoutRun returns metadata without the keys in which a trainer records its run.
func withoutRun(metadata map[string]string) map[string]string {
	metadata = maps.Clone(metadata)
	maps.DeleteFunc(metadata, func(key, _ string) bool {
		return strings.HasPrefix(key, "setting ") ||
			slices.Contains([]string{"run", "step", "state", "score", "measure"}, key)
	})
	return metadata
}
