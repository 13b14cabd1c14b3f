package rl

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/logitless/logitless/dist"
	"github.com/logitless/logitless/nn"
)

// ErrOccupied means that Schedule.Dir holds a checkpoint, and Resume is not set.
var ErrOccupied = errors.New("the folder already holds a checkpoint")

// Keys of a checkpoint's metadata. The first is also that of a step's number in the logs.
const (
	stepKey       = "step"
	settingPrefix = "setting "
)

// open takes the folder and finds the step to go on from, without touching the model.
// own gives the settings that are recorded beside the Schedule's.
func (l *loop) open(own func() ([]setting, error)) error {
	err := dist.Agree(l.ranks, l.findStep(own))
	if err == nil {
		err = l.checkSameStep()
	}
	if err != nil {
		return errors.Join(err, l.close())
	}
	return nil
}

func (l *loop) findStep(own func() ([]setting, error)) (err error) {
	if err := l.check(); err != nil || l.Dir == "" {
		return err
	}
	if l.settings, err = l.gatherSettings(own); err != nil {
		return err
	}
	if l.ranks.Rank() == 0 {
		if l.folder, err = lockFolder(l.Dir); err != nil {
			return err
		}
	}
	if !l.Resume {
		return l.checkVacant()
	}
	metadata, err := nn.ReadMetadata(l.Dir)
	if errors.Is(err, fs.ErrNotExist) {
		// The run starts afresh, and will replace any best weights: they must be its own.
		metadata, _ = nn.ReadMetadata(filepath.Join(l.Dir, bestName))
		err = l.checkSettings(metadata)
	} else if err == nil {
		l.done, err = l.stepOf(metadata)
	}
	return fail("cannot resume "+l.Dir, err)
}

func (l *loop) checkVacant() error {
	for _, dir := range []string{l.Dir, filepath.Join(l.Dir, bestName)} {
		if _, err := nn.ReadMetadata(dir); !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("%s: %w", dir, ErrOccupied)
		}
	}
	return nil
}

func (l *loop) checkSettings(metadata map[string]string) error {
	for _, s := range l.settings {
		if was, recorded := metadata[settingPrefix+s.name]; recorded && was != s.value {
			return fmt.Errorf("%s was %q, and is now %q", s.name, was, s.value)
		}
	}
	return nil
}

// stepOf returns the step of a checkpoint, if this run is the one that saved it.
func (l *loop) stepOf(metadata map[string]string) (int, error) {
	if err := l.checkSettings(metadata); err != nil {
		return 0, err
	}
	switch step, err := strconv.Atoi(metadata[stepKey]); {
	case err != nil || step < 1:
		return 0, fmt.Errorf("it records its step as %q", metadata[stepKey])
	case step > l.Steps:
		return 0, fmt.Errorf("it is at step %d, beyond the run's %d steps", step, l.Steps)
	default:
		return step, nil
	}
}

func (l *loop) checkSameStep() error {
	steps, err := gatherNumber(l.ranks, l.done)
	if err == nil && slices.Min(steps) != slices.Max(steps) {
		return fmt.Errorf("cannot resume %s: the ranks find it at the steps %v, but all must see the folder of rank 0", l.Dir, steps)
	}
	return err
}

// restore brings the model, the optimiser and the logs to the step that open found.
func (l *loop) restore() (err error) {
	if l.probe, err = newProbe(l.model); err != nil {
		return err
	}
	if l.done > 0 {
		if err := l.optimizer.Restore(l.Dir); err != nil {
			return fmt.Errorf("cannot resume %s: %w", l.Dir, err)
		}
	}
	if l.folder == nil {
		return nil
	}
	if l.model.Metadata == nil {
		l.model.Metadata = map[string]string{}
	}
	if l.done == 0 {
		// They are those of the run that made the model.
		maps.DeleteFunc(l.model.Metadata, func(key, _ string) bool { return strings.HasPrefix(key, settingPrefix) })
	}
	for _, s := range l.settings {
		l.model.Metadata[settingPrefix+s.name] = s.value
	}
	if l.history, err = l.folder.openLogs(l.done); err != nil {
		return err
	}
	return l.describe()
}

// save writes the model as it is after the steps that are done. optimizer may be nil.
func (l *loop) save(dir string, optimizer *nn.AdamW) error {
	l.model.Metadata[stepKey] = strconv.Itoa(l.done)
	err := l.model.Save(dir, nn.SaveConfig{Optimizer: optimizer, BFloat16: l.SaveBFloat16})
	if errors.Is(err, nn.ErrNotFinite) {
		return fmt.Errorf("%w: %w", ErrDiverged, err)
	}
	return err
}

func (l *loop) close() error {
	if l.folder == nil {
		return nil
	}
	return l.folder.close()
}
