package main

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"image/color"
	"os"
	"slices"
	"strings"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/palette"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgimg"

	"github.com/logitless/logitless/train/compare"
)

var titles = map[string]string{
	"reward": "Reward", "eval_reward": "Held-out reward, sampled", "eval_greedy": "Held-out reward, greedy",
	"loss": "Loss", "eval_loss": "Held-out loss", "eval_bits_per_byte": "Held-out bits per byte",
	"entropy": "Entropy", "length": "Tokens in a completion",
	"clipped": "Share of tokens clipped", "drift": "KL from the old policy", "kl": "KL from the reference",
}

// figure has a panel for each of its metrics that a run has, over each of its axes.
type figure struct {
	metrics, axes []string
	columns       int
}

var overview = figure{axes: []string{"step"}, columns: 3, metrics: strings.Fields(
	"reward eval_reward eval_greedy loss eval_loss eval_bits_per_byte entropy length clipped drift kl")}

const (
	panelWidth, panelHeight = 4 * vg.Inch, 2.75 * vg.Inch
	legendRow               = vg.Inch / 4
)

// draw writes a PNG with the panels, and below them a legend if the series have names.
func (f figure) draw(path string, series []compare.Group) error {
	var plots []*plot.Plot
	for _, metric := range f.metrics {
		if !slices.ContainsFunc(series, func(g compare.Group) bool { return g.Has(metric) }) {
			continue
		}
		for _, axis := range f.axes {
			p, err := newPanel(metric, axis, series)
			if err != nil {
				return fmt.Errorf("drawing %s by %s: %w", metric, axis, err)
			}
			plots = append(plots, p)
		}
	}
	if len(plots) == 0 {
		return fmt.Errorf("the runs have no metric to draw, of %s", f.metrics)
	}
	var png bytes.Buffer
	if _, err := (vgimg.PngCanvas{Canvas: f.arrange(plots, series)}).WriteTo(&png); err != nil {
		return err
	}
	return os.WriteFile(path, png.Bytes(), 0o666)
}

func newPanel(metric, axis string, series []compare.Group) (*plot.Plot, error) {
	p := plot.New()
	p.Title.Text, p.X.Label.Text = cmp.Or(titles[metric], metric), axis
	var lines []plot.Plotter // above every range
	for i, s := range series {
		var mean, outline plotter.XYs
		for _, p := range s.Curve(metric) {
			x := p.Step
			if axis != "step" {
				x = p.Seconds
			}
			mean = append(mean, plotter.XY{X: x, Y: p.Mean})
			outline = slices.Insert(outline, len(outline)/2, plotter.XY{X: x, Y: p.High}, plotter.XY{X: x, Y: p.Low})
		}
		if len(mean) == 0 {
			continue
		}
		line, dots, lineErr := plotter.NewLinePoints(mean)
		spread, spreadErr := plotter.NewPolygon(outline)
		if err := errors.Join(lineErr, spreadErr); err != nil {
			return nil, err
		}
		shade := colorOf(i, len(series))
		line.Color, line.Width = shade, 1.5
		dots.Color, dots.Shape = shade, draw.CircleGlyph{}
		shade.A = 40
		spread.Color, spread.Width = shade, 0
		p.Add(spread)
		lines = append(lines, line)
		if len(mean) <= 10 {
			lines = append(lines, dots)
		}
	}
	p.Add(lines...)
	return p, nil
}

// colorOf spreads n series around the circle of hues, so that none repeats. Neighbours differ in brightness too.
func colorOf(i, n int) color.NRGBA {
	const blue = 0.6
	hue := blue + float64(i)/float64(n)
	shade := palette.HSVA{H: hue - float64(int(hue)), S: 0.9, V: 0.9 - 0.35*float64(i%2), A: 1}
	return color.NRGBAModel.Convert(shade).(color.NRGBA)
}

func (f figure) arrange(plots []*plot.Plot, series []compare.Group) *vgimg.Canvas {
	cols := min(len(plots), f.columns)
	tiles := draw.Tiles{Cols: cols, Rows: 1 + (len(plots)-1)/cols, PadX: 20, PadY: 12, PadTop: 6, PadLeft: 6, PadRight: 9}
	perColumn := (len(series) + cols - 1) / cols
	var legendHeight vg.Length
	if series[0].Name != "" {
		legendHeight = vg.Length(perColumn) * legendRow
	}
	height := vg.Length(tiles.Rows) * panelHeight
	image := vgimg.New(vg.Length(cols)*panelWidth, height+legendHeight)
	for i, p := range plots {
		p.Draw(tiles.At(draw.Crop(draw.New(image), 0, 0, legendHeight, 0), i%cols, i/cols))
	}
	if legendHeight > 0 {
		area := draw.Crop(draw.New(image), 0, 0, 0, -height)
		cells := draw.Tiles{Cols: cols, Rows: perColumn, PadLeft: 36}
		for i, s := range series {
			legend := plot.NewLegend()
			legend.Left, legend.Top = true, true
			legend.Add(s.Name, &plotter.Line{LineStyle: draw.LineStyle{Color: colorOf(i, len(series)), Width: 3}})
			legend.Draw(cells.At(area, i/perColumn, i%perColumn))
		}
	}
	return image
}
