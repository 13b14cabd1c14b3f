package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/logitless/logitless/examples/toygpt/internal/curves"
	"github.com/logitless/logitless/examples/toygpt/internal/records"
	"github.com/logitless/logitless/rl"
)

const (
	curvesName  = "curves.png"
	metricsName = "metrics.jsonl"
	runName     = "run.json"
)

const plotHelp = `Usage: toygpt plot [flags] FOLDER...

Draws the curves of several runs in one PNG, and prints their last held-out results.
Each FOLDER is the -out of a run, or holds such folders. Runs that differ only in
-seed are drawn as one curve, their mean, with their range around it.`

func plotCommand(in *invocation) error {
	out := in.flags.String("out", curvesName, "the PNG `file` to write")
	in.check("out", "a name that ends in .png", func() bool { return strings.EqualFold(filepath.Ext(*out), ".png") })
	folders, err := in.parse(plotHelp, 1, math.MaxInt)
	if err != nil {
		return err
	}
	var groups []*seedGroup
	for _, dir := range runFolders(folders) {
		if groups, err = addRun(groups, dir); err != nil {
			return err
		}
	}
	series := make([]curves.Series, len(groups))
	for i, g := range groups {
		series[i] = curves.Series{Name: g.label(groups), Runs: g.runs}
		in.printf("%s%s\n", series[i].Name, g.lastResults())
	}
	return curves.Draw(*out, series)
}

// runFolders replaces each folder that is no run by the runs in it, if it has any.
func runFolders(folders []string) (runs []string) {
	for _, folder := range folders {
		inner, _ := fs.Glob(os.DirFS(folder), "*/"+metricsName) // the pattern is sound
		if _, err := os.Stat(filepath.Join(folder, metricsName)); err == nil || len(inner) == 0 {
			runs = append(runs, folder)
			continue
		}
		for _, path := range inner {
			runs = append(runs, filepath.Join(folder, filepath.Dir(path)))
		}
	}
	return runs
}

// seedGroup is runs that differ only in their seed.
type seedGroup struct {
	dir      string            // of the first
	settings map[string]string // without the seed; nil if they are not known
	seeds    []string
	runs     []curves.Run
}

func addRun(groups []*seedGroup, dir string) ([]*seedGroup, error) {
	run, err := rl.ReadMetrics(filepath.Join(dir, metricsName))
	if err != nil {
		return nil, fmt.Errorf("%s is not the folder of a run: %w", dir, err)
	}
	settings, err := readSettings(dir)
	if err != nil {
		return nil, err
	}
	seed := settings["-seed"]
	delete(settings, "-seed")
	i := slices.IndexFunc(groups, func(g *seedGroup) bool { return maps.Equal(g.settings, settings) && !slices.Contains(g.seeds, seed) })
	if i < 0 {
		i, groups = len(groups), append(groups, &seedGroup{dir: dir, settings: settings})
	}
	groups[i].seeds, groups[i].runs = append(groups[i].seeds, seed), append(groups[i].runs, run)
	return groups, nil
}

// readSettings returns nil for a run that has no description.
func readSettings(dir string) (map[string]string, error) {
	path := filepath.Join(dir, runName)
	text, err := records.ReadText(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	var run struct {
		Steps    int
		Settings map[string]string
	}
	if err := json.Unmarshal([]byte(text), &run); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if run.Settings != nil {
		run.Settings["-steps"] = fmt.Sprint(run.Steps)
	}
	return run.Settings, nil
}

// label names one run by its folder, and several by the flags that set them apart from the other groups.
func (g *seedGroup) label(all []*seedGroup) string {
	if len(g.runs) == 1 {
		return filepath.Base(g.dir)
	}
	var flags []string
	for _, name := range slices.Sorted(maps.Keys(g.settings)) {
		if strings.HasPrefix(name, "-") && slices.ContainsFunc(all, func(other *seedGroup) bool { return other.settings[name] != g.settings[name] }) {
			flags = append(flags, name+" "+g.settings[name])
		}
	}
	if len(flags) == 0 || len(flags) > 3 {
		flags = []string{filepath.Base(g.dir)}
	}
	return fmt.Sprintf("%s (%d seeds)", strings.Join(flags, " "), len(g.runs))
}

// lastResults gives the last evaluation of each run.
func (g *seedGroup) lastResults() (text string) {
	for _, metric := range []string{"eval_loss", "eval_reward", "eval_greedy"} {
		var values []string
		for _, run := range g.runs {
			for _, m := range slices.Backward(run) {
				if value, ok := m[metric]; ok {
					values = append(values, fmt.Sprintf("%.3f", value))
					break
				}
			}
		}
		if values != nil {
			text += fmt.Sprintf("  %s %s", metric, strings.Join(values, " "))
		}
	}
	return text
}
