package train

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/logitless/logitless/dist"
	"github.com/logitless/logitless/nn"
)

// ErrOccupied means that Schedule.Dir holds a checkpoint, and Resume is not set.
var ErrOccupied = errors.New("the folder already holds a checkpoint")

// open takes the folder and finds the step to go on from. It changes neither the model nor a file.
func (r *run) open() error {
	if err := r.agree(r.findStep()); err != nil {
		return err
	}
	steps := make([]float64, r.loop.Ranks.Size())
	steps[r.loop.Ranks.Rank()] = float64(r.done)
	steps, err := dist.Sum(r.loop.Ranks, steps...)
	if err == nil && slices.Min(steps) != slices.Max(steps) {
		const format = "cannot resume %s: the ranks find it at the steps %v, but all must see the folder of rank 0"
		return fmt.Errorf(format, r.Dir, steps)
	}
	return err
}

func (r *run) findStep() (err error) {
	if err := r.check(); err != nil || r.Dir == "" {
		return err
	}
	if r.settings, err = r.gatherSettings(); err != nil {
		return err
	}
	if r.loop.Ranks.Rank() == 0 {
		if r.folder, err = lockFolder(r.Dir); err != nil {
			return err
		}
	}
	if r.Resume {
		err = fail("cannot resume "+r.Dir, r.readStep())
	} else {
		err = r.checkVacant()
	}
	if err != nil || r.folder == nil {
		return err
	}
	return r.checkOwnership()
}

// trainedBest returns the metadata of the best weights, unless there are none or they are untrained.
func (s Schedule) trainedBest() (metadata map[string]string, found bool) {
	metadata, err := nn.ReadMetadata(filepath.Join(s.Dir, bestName))
	return metadata, !errors.Is(err, fs.ErrNotExist) && metadata[stepKey] != "0"
}

func (r *run) checkVacant() error {
	if _, err := nn.ReadMetadata(r.Dir); !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s: %w", r.Dir, ErrOccupied)
	}
	if _, found := r.trainedBest(); found {
		return fmt.Errorf("%s: %w", filepath.Join(r.Dir, bestName), ErrOccupied)
	}
	return nil
}

// readStep finds the step of the checkpoint, if this run is the one that saved it.
func (r *run) readStep() error {
	metadata, err := nn.ReadMetadata(r.Dir)
	if errors.Is(err, fs.ErrNotExist) {
		// The run starts afresh, and will replace any best weights: they must be its own.
		best, found := r.trainedBest()
		if !found {
			return nil
		}
		_, err = r.matchStep(best)
		return err
	}
	if err != nil {
		return err
	}
	if r.done, err = r.matchStep(metadata); err != nil {
		return err
	}
	if r.done > r.Steps {
		return fmt.Errorf("it is at step %d, beyond the run's %d steps", r.done, r.Steps)
	}
	r.saved = r.done
	r.stateFile = metadata[stateKey]
	return nil
}

func (r *run) matchStep(metadata map[string]string) (int, error) {
	step, err := strconv.Atoi(metadata[stepKey])
	if err != nil || step < 1 {
		return 0, fmt.Errorf("no run has saved it: it records its step as %q", metadata[stepKey])
	}
	return step, r.matchSettings(metadata)
}

// restore lets the model compete as it was given, and then brings it, the optimiser,
// the state and the logs to the step that open found.
func (r *run) restore() (err error) {
	if r.probe, err = newProbe(r.loop.Model); err != nil {
		return err
	}
	if err := r.describe(); err != nil {
		return err
	}
	if err := r.findBest(); err != nil {
		return err
	}
	if !r.continues {
		if err := r.compete(r.before, 0); err != nil {
			return err
		}
	}
	if r.done > 0 {
		if err := r.load(); err != nil {
			return fmt.Errorf("cannot resume %s: %w", r.Dir, err)
		}
	}
	if err := r.mark(r.done); err != nil || r.folder == nil {
		return err
	}
	if r.history, err = r.folder.openLogs(r.done, r.loop.Samples != nil); err != nil {
		return err
	}
	for _, earlier := range r.history {
		if r.loop.Observe != nil {
			r.loop.Observe(earlier, true)
		}
	}
	return nil
}

func (r *run) load() error {
	if err := r.loop.Optimizer.Restore(r.Dir); err != nil {
		return err
	}
	if err := readState(r.Dir, r.stateFile, r.State); err != nil || r.folder == nil {
		return err
	}
	if err := r.checkSave(); err != nil {
		return err
	}
	// A kill just after a save leaves files of the checkpoint before it.
	removeStatesBut(r.Dir, r.stateFile)
	return nn.Tidy(r.Dir)
}
