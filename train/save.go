package train

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"strings"

	"github.com/logitless/logitless/nn"
)

// Keys of a checkpoint's metadata, beside stepKey.
const (
	settingsKey = "run"   // a JSON object
	stateKey    = "state" // the name of the file that holds Schedule.State
	scoreKey    = "score" // of the best weights
	measureKey  = "measure"
)

// mark records that the weights are now those after so many steps.
func (r *run) mark(done int) (err error) {
	if r.folder != nil {
		if r.state, err = snapshot(r.State); err != nil {
			return err
		}
	}
	r.done = done
	r.updates = r.loop.Optimizer.Steps()
	return nil
}

// checkpoint saves the steps that are done. Metrics show the model before a step's last
// update, so the model itself is tried before it may replace a checkpoint.
func (r *run) checkpoint() error {
	if err := r.probe.check(); err != nil || r.folder == nil {
		return err
	}
	// The logs and the state reach the disk first, so that they never lack a step of the checkpoint.
	if err := r.folder.sync(); err != nil {
		return err
	}
	stateFile, err := writeState(r.Dir, r.state)
	if err != nil {
		return err
	}
	if err := r.save(r.Dir, r.loop.Optimizer, r.done, map[string]string{stateKey: stateFile}); err != nil {
		return err
	}
	r.saved = r.done
	removeStatesBut(r.Dir, stateFile)
	if r.OnSave == nil {
		return nil
	}
	return r.OnSave(r.history)
}

// rescue saves the steps that a failure would lose, if the weights are still theirs.
func (r *run) rescue(failure error) error {
	untouched := r.loop.Optimizer.Steps() == r.updates && !errors.Is(failure, ErrDiverged)
	var err error
	if r.folder != nil && r.done > r.saved && untouched {
		r.loop.Optimizer.Discard()
		err = r.checkpoint()
		if err == nil {
			failure = fmt.Errorf("%w; step %d is saved in %s", failure, r.done, r.Dir)
		}
	}
	// A rank that left now could make mpirun end the one that saves.
	_ = r.agree(nil) // the failure may be that of the ranks' connection
	return errors.Join(failure, fail("saving the steps before the failure", err))
}

// save writes the model as that of a step, with more metadata. optimizer may be nil.
func (r *run) save(dir string, optimizer *nn.Optimizer, step int, more map[string]string) error {
	settings, err := json.Marshal(r.settings)
	if err != nil {
		return err
	}
	model := r.loop.Model
	model.Metadata = withoutRun(model.Metadata)
	model.Metadata[settingsKey] = string(settings)
	model.Metadata[stepKey] = strconv.Itoa(step)
	for key, value := range more {
		if value != "" {
			model.Metadata[key] = value
		}
	}
	err = model.Save(dir, nn.SaveConfig{Optimizer: optimizer, BFloat16: r.SaveBFloat16})
	if errors.Is(err, nn.ErrNotFinite) {
		return fmt.Errorf("%w: %w", ErrDiverged, err)
	}
	return err
}

// withoutRun returns a copy of metadata without what any run has put there.
func withoutRun(metadata map[string]string) map[string]string {
	rest := map[string]string{}
	maps.Copy(rest, metadata)
	for _, key := range []string{settingsKey, stepKey, stateKey, scoreKey, measureKey} {
		delete(rest, key)
	}
	maps.DeleteFunc(rest, func(key, _ string) bool { return strings.HasPrefix(key, releasedPrefix) })
	return rest
}
