package train

import (
	"crypto/sha256"
	"encoding"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/logitless/logitless/internal/checkpoint"
)

// State is something that steps change beside the weights, such as a curriculum. A run takes
// its bytes after every step, so that it can save that step if the next one fails.
// With several processes, it must be the same in all.
type State interface {
	encoding.BinaryMarshaler
	encoding.BinaryUnmarshaler
}

// Keep returns a State that holds *p as JSON. Only exported fields of a struct are kept.
func Keep[T any](p *T) State { return kept[T]{p} }

type kept[T any] struct{ value *T }

func (k kept[T]) MarshalBinary() ([]byte, error) { return json.Marshal(k.value) }

func (k kept[T]) UnmarshalBinary(data []byte) error {
	var value T // so that a map loses the keys that it has now
	if err := json.Unmarshal(data, &value); err != nil {
		return err
	}
	*k.value = value
	return nil
}

func snapshot(states map[string]State) (map[string][]byte, error) {
	bytes := map[string][]byte{}
	for name, state := range states {
		data, err := state.MarshalBinary()
		if err != nil {
			return nil, fmt.Errorf("the state %q: %w", name, err)
		}
		bytes[name] = data
	}
	return bytes, nil
}

// A file of states is named by its digest, and the weights name their own. So the one
// rename that replaces the weights also switches to the new states.
var stateFile = regexp.MustCompile(`^logitless-state-[0-9a-f]{16}\.json$`)

func stateName(content []byte) string {
	return fmt.Sprintf("logitless-state-%.8x.json", sha256.Sum256(content))
}

// writeState returns the name of the file, or "" if there is nothing to keep.
func writeState(dir string, states map[string][]byte) (string, error) {
	if len(states) == 0 {
		return "", nil
	}
	content, err := json.Marshal(states)
	if err != nil {
		return "", err
	}
	name := stateName(content)
	return name, writeFile(dir, name, content)
}

// writeFile replaces a file in one step, so that a kill leaves the old one or the new one.
func writeFile(dir, name string, content []byte) error {
	update, err := checkpoint.Begin(dir)
	if err != nil {
		return err
	}
	defer update.Discard()
	if err := update.WriteBytes(name, content); err != nil {
		return err
	}
	return update.Commit(func(string) bool { return false })
}

// readState leaves a state as it is if the file lacks it.
func readState(dir, name string, states map[string]State) error {
	if name == "" {
		return nil
	}
	path := filepath.Join(dir, filepath.Base(name))
	content, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	var bytes map[string][]byte
	if stateName(content) != name || json.Unmarshal(content, &bytes) != nil {
		return fmt.Errorf("%s is damaged: its content does not have the digest in its name", path)
	}
	for _, key := range slices.Sorted(maps.Keys(states)) {
		if data, saved := bytes[key]; saved {
			if err := states[key].UnmarshalBinary(data); err != nil {
				return fmt.Errorf("the state %q: %w", key, err)
			}
		}
	}
	return nil
}

// removeStatesBut removes the files of earlier checkpoints. The next save tries again for what stays.
func removeStatesBut(dir, current string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if name := entry.Name(); name != current && stateFile.MatchString(name) {
			_ = os.Remove(filepath.Join(dir, name))
		}
	}
}
