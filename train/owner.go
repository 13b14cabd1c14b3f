package train

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"

	"github.com/logitless/logitless/internal/checkpoint"
)

// checkOwnership refuses a folder in which the run would change a file that no run wrote.
// A run writes run.json before any other file, so a folder without one, or a run's
// checkpoint, holds nothing of a run's. In a run's folder, each log must also read as one.
func (r *run) checkOwnership() error {
	logs := []string{metricsName, timesName}
	if r.loop.Samples != nil {
		logs = append(logs, samplesName)
	}
	described := isDescription(filepath.Join(r.Dir, runName))
	for _, name := range slices.Concat(logs, r.Files, []string{runName}) {
		path := filepath.Join(r.Dir, name)
		if !exists(path) {
			continue
		}
		if !described && (r.done == 0 || name == runName) {
			return foreign(path, nil)
		}
		if slices.Contains(logs, name) {
			if _, _, err := readLog[numbered](path, math.MaxInt); err != nil {
				return foreign(path, err)
			}
		}
	}
	return nil
}

func foreign(path string, evidence error) error {
	const advice = "move it, or name another folder"
	if evidence != nil {
		return fmt.Errorf("%w; the run would overwrite this, which no run wrote: %s", evidence, advice)
	}
	return fmt.Errorf("the run would overwrite %s, which no run wrote: %s", path, advice)
}

func isDescription(path string) bool {
	const mostBytes = 16 << 20
	data, err := checkpoint.ReadFile(path, mostBytes)
	if err != nil {
		return false
	}
	var d description
	decoder := json.NewDecoder(bytes.NewReader(bytes.TrimPrefix(data, byteOrderMark)))
	decoder.DisallowUnknownFields()
	return decoder.Decode(&d) == nil && d.Steps > 0 && d.Ranks > 0 && d.Config != nil
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
