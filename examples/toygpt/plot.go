package main

import (
	"fmt"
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
	folders, err := in.parse(plotHelp, 1, many)
	if err != nil {
		return err
	}
	groups, err := compare.Read("-seed", folders...)
	if err != nil {
		return err
	}
	for _, g := range groups {
		line := g.Name
		for _, metric := range heldOutMetrics {
			if values := g.Last(metric); values != nil {
				line += "  " + metric + " " + strings.Trim(fmt.Sprintf("%.3f", values), "[]")
			}
		}
		in.printf("%s\n", line)
	}
	return drawCurves(*out, groups)
}
