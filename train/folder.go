package train

import (
	"encoding/json"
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
	eventsName  = "tensorboard"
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
func (f *folder) openLogs(step int, withSamples bool) (history []Metrics, err error) {
	if history, err = openLog[Metrics](&f.metrics, filepath.Join(f.dir, metricsName), step); err != nil {
		return nil, err
	}
	if _, err = openLog[numbered](&f.times, filepath.Join(f.dir, timesName), step); err != nil {
		return nil, err
	}
	if withSamples {
		if _, err = openLog[numbered](&f.samples, filepath.Join(f.dir, samplesName), step); err != nil {
			return nil, err
		}
	}
	return history, f.events.create(filepath.Join(f.dir, eventsName), step+1)
}

// log returns the metrics without their times.
func (f *folder) log(all Metrics) (Metrics, error) {
	metrics := maps.Clone(all)
	times := Metrics{stepKey: all[stepKey]}
	for key, value := range all {
		if strings.HasPrefix(key, timePrefix) {
			times[key] = value
			delete(metrics, key)
		}
	}
	return metrics, errors.Join(f.metrics.add(metrics), f.times.add(times), f.events.add(all))
}

// logSamples puts the step first in each object.
func (f *folder) logSamples(step int, objects []json.RawMessage) error {
	for _, object := range objects {
		fields, isObject := strings.CutPrefix(strings.TrimSpace(string(object)), `{"`)
		if !isObject || strings.Contains(fields, "\n") {
			return fmt.Errorf("a sample is %.40q, want a JSON object on one line", object)
		}
		if _, err := fmt.Fprintf(&f.samples, "{\"step\":%d,\"%s\n", step, fields); err != nil {
			return err
		}
	}
	return nil
}

func (f *folder) sync() error { return errors.Join(f.metrics.sync(), f.times.sync(), f.samples.sync()) }

// close does nothing if f is nil.
func (f *folder) close() error {
	if f == nil {
		return nil
	}
	return errors.Join(f.metrics.close(), f.times.close(), f.samples.close(), f.events.close(), f.lock.Unlock())
}
