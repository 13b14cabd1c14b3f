package train

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
)

// checkOwnership refuses a folder in which the run would change a file that no run wrote.
// A run writes run.json before any other file, so a folder without one, or a run's
// checkpoint, holds nothing of a run's. In a run's folder, each log must also read as one.
func (r *run) checkOwnership() error {
	logs := []string{metricsName, timesName}
	if r.loop.Samples != nil {
		logs = append(logs, samplesName)
	}
	_, err := readDescription(r.Dir)
	described := err == nil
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
	if r.done > 0 {
		return nil // only the restored model can tell
	}
	return r.checkSave()
}

// checkSave refuses now what a save would refuse after many steps.
func (r *run) checkSave() error {
	if err := r.loop.Model.CheckSave(r.Dir); err != nil || !r.keepsBest() {
		return err
	}
	return r.loop.Model.CheckSave(filepath.Join(r.Dir, bestName))
}

func foreign(path string, evidence error) error {
	const advice = "move it, or name another folder"
	if evidence != nil {
		return fmt.Errorf("%w; the run would overwrite this, which no run wrote: %s", evidence, advice)
	}
	return fmt.Errorf("the run would overwrite %s, which no run wrote: %s", path, advice)
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
