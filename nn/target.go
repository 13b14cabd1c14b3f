package nn

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/logitless/logitless/internal/checkpoint"
	"github.com/logitless/logitless/internal/graph"
	"github.com/logitless/logitless/internal/modelconfig"
)

// CheckSave returns the error with which [Model.Save] would refuse dir, and writes nothing.
// Call it before training, so that no work is lost to a folder that holds something else.
func (m *Model) CheckSave(dir string) error {
	if err := m.check(); err != nil {
		return graph.Fail("Model.CheckSave", err)
	}
	return graph.Fail("Model.CheckSave", m.checkTarget(dir))
}

func (m *Model) checkTarget(dir string) error {
	var err error
	if requireCheckpoint(dir) == nil {
		err = m.checkReplaces(dir)
	} else {
		err = m.checkStrayFiles(dir)
	}
	if err = cmp.Or(err, m.checkTokenizerIn(dir)); err != nil {
		return fmt.Errorf("will not overwrite %s: %w: save to another folder", dir, err)
	}
	return nil
}

// checkReplaces accepts a checkpoint that a save wrote, and that one rename can replace.
func (m *Model) checkReplaces(dir string) error {
	_, adapted := m.Adapter()
	return withCheckpoint(dir, !adapted, func(f *folder) error {
		err := f.checkKind(m)
		if err == nil && adapted {
			err = f.checkBase(m, m.adapterContent())
		}
		if err != nil {
			return fmt.Errorf("it holds another model (%w)", err)
		}
		if !f.wasSavedHere() {
			return fmt.Errorf("another program wrote %s", filepath.Base(f.weights.Path))
		}
		return nil
	})
}

// checkStrayFiles accepts, in a folder without weights, only what a killed first save leaves.
func (m *Model) checkStrayFiles(dir string) error {
	own := checkpoint.ConfigFile
	if _, adapted := m.Adapter(); adapted {
		own = checkpoint.AdapterConfigFile
	}
	for _, name := range []string{checkpoint.ConfigFile, checkpoint.AdapterConfigFile} {
		if checkpoint.Has(dir, name) && (name != own || !modelconfig.WasWrittenHere(dir, name)) {
			return fmt.Errorf("its %s belongs to something else", name)
		}
	}
	ids, err := modelconfig.EndTokensIn(dir, checkpoint.GenerationFile)
	if err == nil && checkpoint.Has(dir, checkpoint.GenerationFile) && !modelconfig.SameTokens(ids, m.cfg.EndTokens) {
		return fmt.Errorf("its %s ends on the tokens %v, and this model on %v",
			checkpoint.GenerationFile, ids, m.cfg.EndTokens)
	}
	return err
}

// checkTokenizerIn refuses files that would stand in for the model's own. A model
// without a tokenizer takes the folder's.
func (m *Model) checkTokenizerIn(dir string) error {
	own := m.origin.companions
	if own[checkpoint.TokenizerFile] == nil {
		return nil
	}
	there, err := checkpoint.ReadCompanions(dir)
	if err != nil {
		return err
	}
	for _, name := range checkpoint.TokenizerFiles {
		if there[name] != nil && !bytes.Equal(there.Essence(name), own.Essence(name)) {
			return errors.New("its " + name + " is another tokenizer's")
		}
	}
	return nil
}
