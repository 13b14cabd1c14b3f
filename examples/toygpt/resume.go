package main

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/logitless/logitless/examples/toygpt/internal/codec"
	"github.com/logitless/logitless/examples/toygpt/internal/records"
	"github.com/logitless/logitless/nn"
)

// Names of settings. A checkpoint's metadata has each behind settingPrefix.
const (
	settingPrefix = "setting "

	commandSetting   = "the command"
	dataSetting      = "the digest of the training data"
	fieldsSetting    = "the digest of the tasks' fields"
	tokenizerSetting = "the tokenizer"
	specialSetting   = "special tokens in text"
)

// freeFlags may change when a run resumes: they leave its steps as they are, or
// name something that is compared by its content.
var freeFlags = []string{
	"out", "resume", "steps", "save-every", "save-bfloat16", "eval", "eval-every", "eval-samples", "device", "precision",
	"micro-batch", "token-budget", "cache-tokens", "recompute", "reward-timeout",
	"model", "reference", "prompt-column", "messages-column", "answer-column",
}

func (t *training) allSettings() map[string]string {
	settings := map[string]string{commandSetting: t.in.flags.Name()}
	t.in.flags.VisitAll(func(f *flag.Flag) {
		if !slices.Contains(freeFlags, f.Name) {
			settings["-"+f.Name] = f.Value.String()
		}
	})
	maps.Copy(settings, t.settings)
	return settings
}

// open returns the model that the run starts from, with its tokenizer as the run has used it so far.
func (t *training) open(source modelSource) (m model, err error) {
	saved, err := t.savedMetadata()
	if err == nil {
		err = t.checkRecordedFolders(saved)
	}
	if err != nil {
		return m, err
	}
	if m, err = source.open(t.in, t.seed); err != nil {
		return m, err
	}
	t.settings[tokenizerSetting] = m.tokens.Fingerprint()

	// A checkpoint without this setting comes from a version that read <|endoftext|> as text.
	if builtin, ok := m.tokens.(codec.Builtin); ok && saved != nil && saved[settingPrefix+specialSetting] == "" {
		m.tokens = builtin.Literal()
	} else {
		t.settings[specialSetting] = "one token each"
	}
	return m, nil
}

// savedMetadata returns that of the checkpoint to resume, or nil if there is none.
func (t *training) savedMetadata() (map[string]string, error) {
	if t.out == "" {
		return nil, nil
	}
	switch saved, err := nn.ReadMetadata(t.out); {
	case errors.Is(err, fs.ErrNotExist):
		return nil, checkStrayConfig(t.out)
	case t.resume:
		return saved, err
	}
	return nil, nil // the trainer refuses the folder, once it holds the lock
}

// checkStrayConfig refuses now a config.json that the first save would refuse to overwrite.
// One that a run has left when it was killed in that save has no transformers_version.
func checkStrayConfig(dir string) error {
	path := filepath.Join(dir, "config.json")
	config, err := records.ReadJSON(path)
	if errors.Is(err, fs.ErrNotExist) || len(config) == 1 && config[0].Has("model_type") && !config[0].Has("transformers_version") {
		return nil
	}
	return fmt.Errorf("%s belongs to something else, and would be overwritten: name another folder", path)
}

// checkRecordedFolders is for a checkpoint that knows its reference by path, and not by content.
func (t *training) checkRecordedFolders(saved map[string]string) error {
	for _, name := range []string{"model", "reference"} {
		was, recorded := saved[settingPrefix+"-"+name]
		if f := t.in.flags.Lookup(name); recorded && f != nil && !sameFolder(was, f.Value.String()) {
			return fmt.Errorf("cannot resume %s: -%s was %q, and is now %q", t.out, name, was, f.Value)
		}
	}
	return nil
}

func sameFolder(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return a == b || errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

func digestOf(sequences ...[]int) string {
	hash := sha256.New()
	var data []byte
	for _, ids := range sequences {
		data = binary.AppendVarint(data[:0], int64(len(ids)))
		for _, id := range ids {
			data = binary.AppendVarint(data, int64(id))
		}
		hash.Write(data)
	}
	return fmt.Sprintf("%.8x", hash.Sum(nil))
}

func digestOfTasks(tasks []task) string {
	var sequences [][]int
	for _, t := range tasks {
		sequences = append(sequences, t.Prompt, t.answerIDs)
	}
	return digestOf(sequences...)
}

func digestOfFields(fields []map[string]json.RawMessage) (string, error) {
	hash := sha256.New()
	err := json.NewEncoder(hash).Encode(fields)
	return fmt.Sprintf("%.8x", hash.Sum(nil)), err
}
