package train

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"math"
	"path/filepath"

	"github.com/logitless/logitless/internal/checkpoint"
)

// Report is what a run's folder tells of it.
type Report struct {
	Metrics []Metrics // of each step, without times

	// These are from its Schedule, without the date. They are zero if the folder has no run.json.
	Steps    int
	Settings map[string]string
}

// ReadReport reads the folder of a run, which may still be going on. The error wraps
// [io/fs.ErrNotExist] if it has logged no step.
func ReadReport(dir string) (Report, error) {
	const name = "train.ReadReport"
	metrics, _, err := readLog[Metrics](filepath.Join(dir, metricsName), math.MaxInt)
	if err != nil {
		return Report{}, fail(name, err)
	}
	d, err := readDescription(dir)
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	delete(d.Settings, dateSetting)
	return Report{Metrics: metrics, Steps: d.Steps, Settings: d.Settings}, fail(name, err)
}

// description is run.json, which is for people and plots.
type description struct {
	Steps    int               `json:"steps"`
	Ranks    int               `json:"ranks"`
	Settings map[string]string `json:"settings,omitempty"`
	Config   map[string]string `json:"config"`
}

func readDescription(dir string) (d description, err error) {
	const mostBytes = 16 << 20
	path := filepath.Join(dir, runName)
	data, err := checkpoint.ReadFile(path, mostBytes)
	if err != nil {
		return d, err
	}
	err = json.Unmarshal(bytes.TrimPrefix(data, byteOrderMark), &d)
	if err == nil && (d.Steps < 1 || d.Ranks < 1 || d.Config == nil) {
		err = errors.New("it does not describe a run")
	}
	return d, fail(path, err)
}

func (r *run) describe() error {
	if r.folder == nil {
		return nil
	}
	config := maps.Clone(r.settings)
	for name := range r.Settings {
		delete(config, name)
	}
	maps.Copy(config, r.loop.Remarks)
	data, err := json.MarshalIndent(description{r.Steps, r.loop.Ranks.Size(), r.Settings, config}, "", "  ")
	if err != nil {
		return err
	}
	return writeFile(r.Dir, runName, append(data, '\n'))
}
