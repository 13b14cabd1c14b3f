package rl

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"

	"github.com/gofrs/flock"
)

// What a run's folder holds beside the last checkpoint.
const (
	bestName    = "best"
	runName     = "run.json"
	metricsName = "metrics.jsonl"
	timesName   = "times.jsonl" // apart, so that equal runs have equal metrics
	samplesName = "samples.jsonl"
	eventsName  = "tensorboard/events.out.tfevents.logitless"
	lockName    = ".logitless-run.lock"
)

// folder is the logs of a run, and its hold on them.
type folder struct {
	dir  string
	lock *flock.Flock

	metrics, times, samples jsonLog
	events                  eventLog
}

// lockFolder takes a lock of the operating system's, which ends with the process however that ends.
func lockFolder(dir string) (*folder, error) {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return nil, err
	}
	lock := flock.New(filepath.Join(dir, lockName), flock.SetPermissions(0o666))
	switch locked, err := lock.TryLock(); {
	case err != nil:
		return nil, fmt.Errorf("locking %s: %w", dir, err)
	case !locked:
		return nil, fmt.Errorf("%s is in use by another run", dir)
	}
	return &folder{dir: dir, lock: lock}, nil
}

// openLogs keeps what was logged up to step, and returns its metrics. A run that was
// killed may have logged more, and the resumed run logs those steps again.
func (f *folder) openLogs(step int) (history []Metrics, err error) {
	history, err = openLog(&f.metrics, filepath.Join(f.dir, metricsName), step, Metrics.step)
	if err != nil {
		return nil, err
	}
	times, err := openLog(&f.times, filepath.Join(f.dir, timesName), step, Metrics.step)
	if err != nil {
		return nil, err
	}
	if _, err = openLog(&f.samples, filepath.Join(f.dir, samplesName), step, func(s numbered) int { return s.Step }); err != nil {
		return nil, err
	}
	return history, f.events.create(filepath.Join(f.dir, eventsName), append(times, history...))
}

// numbered is a line of a log, of which only the step matters.
type numbered struct {
	Step int `json:"step"`
}

func (m Metrics) step() int { return int(m[stepKey]) }

// log returns the metrics without their times.
func (f *folder) log(all Metrics) (Metrics, error) {
	metrics, times := maps.Clone(all), Metrics{stepKey: all[stepKey]}
	for key, value := range all {
		if strings.HasPrefix(key, timePrefix) {
			times[key] = value
			delete(metrics, key)
		}
	}
	return metrics, errors.Join(appendLine(&f.metrics, metrics), appendLine(&f.times, times), f.events.add(all))
}

func (f *folder) sync() error { return errors.Join(f.metrics.sync(), f.times.sync(), f.samples.sync()) }

func (f *folder) close() error {
	return errors.Join(f.metrics.close(), f.times.close(), f.samples.close(), f.events.close(), f.lock.Unlock())
}
