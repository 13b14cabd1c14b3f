// Package compare reads the folders of several runs, and sums up those that differ only in their seed.
package compare

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/logitless/logitless/train"
)

// Elapsed is the metric for the seconds that a run's steps have taken so far. Loading, evaluating
// and saving do not count, nor does the time between a stop and a resumption.
const Elapsed = "time/elapsed"

// Group is runs that differ only in their seed.
type Group struct {
	Name string            // what sets it apart from the other groups
	Runs [][]train.Metrics // of each step of each run; Read adds Elapsed

	settings map[string]string // without the seed
	seeds    []string
}

// Read groups the runs in folders, each of which is a run's or holds those of runs. It goes by
// their number of steps and their Schedule.Settings, of which the one named seed may differ.
func Read(seed string, folders ...string) (groups []Group, err error) {
	for _, dir := range runsIn(folders) {
		run, err := train.ReadReport(dir)
		if err != nil {
			return nil, fmt.Errorf("%s is not the folder of a run: %w", dir, err)
		}
		if err := addElapsed(run.Metrics, dir); err != nil {
			return nil, err
		}
		settings := map[string]string{"steps": fmt.Sprint(run.Steps)}
		maps.Copy(settings, run.Settings)
		delete(settings, seed)
		i := slices.IndexFunc(groups, func(g Group) bool {
			return maps.Equal(g.settings, settings) && !slices.Contains(g.seeds, run.Settings[seed])
		})
		if i < 0 {
			i = len(groups)
			groups = append(groups, Group{Name: filepath.Base(dir), settings: settings})
		}
		groups[i].seeds = append(groups[i].seeds, run.Settings[seed])
		groups[i].Runs = append(groups[i].Runs, run.Metrics)
	}
	for i := range groups {
		groups[i].name(groups)
	}
	return groups, nil
}

// addElapsed goes as far as the run's times do.
func addElapsed(run []train.Metrics, dir string) error {
	times, err := train.ReadMetrics(filepath.Join(dir, "times.jsonl"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	var seconds float64
	for i := 0; i < min(len(run), len(times)) && run[i].Step() == times[i].Step(); i++ {
		seconds += times[i]["time/step"]
		run[i][Elapsed] = seconds
	}
	return nil
}

// runsIn replaces each folder that is no run by the runs in it, if it has any.
func runsIn(folders []string) (runs []string) {
	const log = "metrics.jsonl"
	for _, folder := range folders {
		inner, _ := fs.Glob(os.DirFS(folder), "*/"+log) // the pattern is sound
		if _, err := os.Stat(filepath.Join(folder, log)); err == nil || len(inner) == 0 {
			runs = append(runs, folder)
			continue
		}
		for _, path := range inner {
			runs = append(runs, filepath.Join(folder, filepath.Dir(path)))
		}
	}
	return runs
}

// name leaves one run the name of its folder, and names several by up to three settings that set them apart.
func (g *Group) name(all []Group) {
	if len(g.Runs) == 1 {
		return
	}
	var apart []string
	for _, name := range slices.Sorted(maps.Keys(g.settings)) {
		if slices.ContainsFunc(all, func(other Group) bool { return other.settings[name] != g.settings[name] }) {
			apart = append(apart, name+" "+g.settings[name])
		}
	}
	if len(apart) > 0 && len(apart) <= 3 {
		g.Name = strings.Join(apart, " ")
	}
	g.Name += fmt.Sprintf(" (%d seeds)", len(g.Runs))
}

// Has reports whether any run has logged a metric.
func (g Group) Has(metric string) bool { return g.last(metric) != nil }

// Summary returns a line with the group's name, and each run's last value of those metrics that it has.
func (g Group) Summary(metrics ...string) string {
	line := g.Name
	for _, metric := range metrics {
		if values := g.last(metric); values != nil {
			line += "  " + metric + " " + strings.Trim(fmt.Sprintf("%.3f", values), "[]")
		}
	}
	return line
}

// last returns the last value of a metric in each run that has it.
func (g Group) last(metric string) (values []float64) {
	for _, run := range g.Runs {
		for _, m := range slices.Backward(run) {
			if value, logged := m[metric]; logged {
				values = append(values, value)
				break
			}
		}
	}
	return values
}
