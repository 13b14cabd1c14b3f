package main

import (
	"path/filepath"
	"strings"

	"github.com/logitless/logitless/train/compare"
)

const curvesName = "curves.png"

var heldOutMetrics = []string{"eval_loss", "eval_bits_per_byte", "eval_reward", "eval_greedy"}

const plotHelp = `Usage: toygpt plot [flags] FOLDER...

Draws the curves of several runs in one PNG, and prints their last held-out results.
Each FOLDER is the -out of a run, or holds such folders. Runs that differ only in
-seed are drawn as one curve, their mean, with their range around it.`

func plotCommand(in *invocation) error {
	out := in.flags.String("out", curvesName, "the PNG `file` to write")
	in.check("out", "a name that ends in .png", func() bool { return strings.EqualFold(filepath.Ext(*out), ".png") })
	chosen := figure{axes: []string{"step", "seconds of training"}, columns: 2}
	in.list(&chosen.metrics, "metric", "draw only this `key` of metrics.jsonl, such as eval_greedy, by step and by time")
	folders, err := in.parse(plotHelp, 1, many)
	if err != nil {
		return err
	}
	groups, err := compare.Read("-seed", folders...)
	if err != nil {
		return err
	}
	for _, g := range groups {
		in.printf("%s\n", g.Summary(heldOutMetrics...))
	}
	if chosen.metrics == nil {
		return overview.draw(*out, groups)
	}
	return chosen.draw(*out, groups)
}
