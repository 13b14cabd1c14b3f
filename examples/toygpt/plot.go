package main

import (
	"bytes"
	"errors"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/plotutil"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgimg"
)

const curvesName = "curves.png"

const plotHelp = `Usage: toygpt plot [flags] FOLDER...

Draws the curves of several runs in one PNG. Each FOLDER is the -out of a run,
and gives it its name in the legend.`

func plotCommand(in *invocation) error {
	out := in.flags.String("out", curvesName, "the PNG `file` to write")
	in.check("out", "a name that ends in .png", func() bool { return strings.EqualFold(filepath.Ext(*out), ".png") })
	folders, err := in.parse(plotHelp, 1, math.MaxInt)
	if err != nil {
		return err
	}
	var runs []history
	for _, folder := range folders {
		h := history{name: filepath.Base(folder)}
		err := readLines(filepath.Join(folder, metricsName), func(r record) error {
			h.records = append(h.records, r)
			return nil
		})
		if err != nil {
			return err
		}
		runs = append(runs, h)
	}
	return drawCurves(*out, runs)
}

// history is the metrics of a run.
type history struct {
	name    string
	records []record
}

// curve returns one metric by step, as the means of at most 100 stretches.
func (h history) curve(metric string) (means plotter.XYs) {
	var points plotter.XYs
	for _, r := range h.records {
		if y, ok := r[metric]; ok {
			points = append(points, plotter.XY{X: r[stepKey], Y: y})
		}
	}
	for stretch := range slices.Chunk(points, max((len(points)+99)/100, 1)) {
		var mean plotter.XY
		for _, p := range stretch {
			mean.X, mean.Y = mean.X+p.X/float64(len(stretch)), mean.Y+p.Y/float64(len(stretch))
		}
		means = append(means, mean)
	}
	return means
}

// panels are the plots, each drawn if a run has its metric. eval_METRIC is added as dots.
var panels = []struct{ metric, title string }{
	{"reward", "Reward"}, {"loss", "Loss"}, {"kl", "KL from the reference"}, {"drift", "KL from the old policy"}, {"entropy", "Entropy"},
}

// drawPanel returns nil if no run has the metric.
func drawPanel(metric, title string, runs []history, legend bool) (*plot.Plot, error) {
	p, empty := plot.New(), true
	p.Title.Text, p.X.Label.Text = title, "step"
	p.Legend.Top = metric != "reward" // a reward rises, and the rest fall
	for i, h := range runs {
		line, lineErr := plotter.NewLine(h.curve(metric))
		dots, dotsErr := plotter.NewScatter(h.curve("eval_" + metric))
		if err := errors.Join(lineErr, dotsErr); err != nil {
			return nil, err
		}
		color := plotutil.DarkColors[2*i%len(plotutil.DarkColors)] // every other one, so that red is not beside green
		line.Color, dots.Color, dots.Shape = color, color, draw.CircleGlyph{}
		if line.Len() > 0 {
			p.Add(line)
			if empty = false; legend && h.name != "" {
				p.Legend.Add(h.name, line)
			}
		}
		if dots.Len() > 0 {
			p.Add(dots)
			p.Title.Text, empty = title+" (dots: held out)", false
		}
	}
	if empty {
		return nil, nil
	}
	return p, nil
}

func drawCurves(path string, runs []history) error {
	var plots []*plot.Plot
	hasKL := slices.ContainsFunc(runs, func(h history) bool { return len(h.curve("kl")) > 0 })
	for _, panel := range panels {
		p, err := drawPanel(panel.metric, panel.title, runs, len(plots) == 0)
		if err != nil {
			return err
		}
		if p != nil && (panel.metric != "drift" || !hasKL) {
			plots = append(plots, p)
		}
	}
	if len(plots) == 0 {
		return errors.New("the runs have no metric to draw")
	}
	tiles := draw.Tiles{Cols: min(len(plots), 2), Rows: (len(plots) + 1) / 2, PadX: 20, PadY: 12, PadTop: 6, PadBottom: 6, PadLeft: 6, PadRight: 12}
	image := vgimg.New(vg.Length(tiles.Cols)*5*vg.Inch, vg.Length(tiles.Rows)*3*vg.Inch)
	for i, p := range plots {
		p.Draw(tiles.At(draw.New(image), i%2, i/2))
	}
	var png bytes.Buffer
	if _, err := (vgimg.PngCanvas{Canvas: image}).WriteTo(&png); err != nil {
		return err
	}
	return os.WriteFile(path, png.Bytes(), 0o666)
}
