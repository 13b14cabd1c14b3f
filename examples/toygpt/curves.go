package main

import (
	"bytes"
	"errors"
	"image/color"
	"os"
	"slices"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/palette"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgimg"

	"github.com/logitless/logitless/train/compare"
)

// panels are the plots, each drawn if a run has its metric.
var panels = []struct{ metric, title string }{
	{"reward", "Reward"}, {"eval_reward", "Held-out reward, sampled"}, {"eval_greedy", "Held-out reward, greedy"},
	{"loss", "Loss"}, {"eval_loss", "Held-out loss"}, {"eval_bits_per_byte", "Held-out bits per byte"},
	{"entropy", "Entropy"}, {"length", "Tokens in a completion"},
	{"clipped", "Share of tokens clipped"}, {"drift", "KL from the old policy"}, {"kl", "KL from the reference"},
}

const (
	columns                 = 3
	panelWidth, panelHeight = 4 * vg.Inch, 2.75 * vg.Inch
	legendRow               = vg.Inch / 4
)

// drawCurves writes a PNG with a panel for each metric, and below them a legend if the series have names.
func drawCurves(path string, series []compare.Group) error {
	var plots []*plot.Plot
	for _, panel := range panels {
		p := plot.New()
		p.Title.Text, p.X.Label.Text = panel.title, "step"
		drawn, err := addCurves(p, panel.metric, series)
		if err != nil {
			return err
		}
		if drawn {
			plots = append(plots, p)
		}
	}
	if len(plots) == 0 {
		return errors.New("the runs have no metric to draw")
	}
	var png bytes.Buffer
	if _, err := (vgimg.PngCanvas{Canvas: arrange(plots, series)}).WriteTo(&png); err != nil {
		return err
	}
	return os.WriteFile(path, png.Bytes(), 0o666)
}

func addCurves(p *plot.Plot, metric string, series []compare.Group) (drawn bool, err error) {
	var lines []plot.Plotter // above every range
	for i, s := range series {
		var mean, outline plotter.XYs
		for _, p := range s.Curve(metric) {
			mean = append(mean, plotter.XY{X: p.Step, Y: p.Mean})
			outline = slices.Insert(outline, len(outline)/2, plotter.XY{X: p.Step, Y: p.High}, plotter.XY{X: p.Step, Y: p.Low})
		}
		if len(mean) == 0 {
			continue
		}
		line, dots, lineErr := plotter.NewLinePoints(mean)
		spread, spreadErr := plotter.NewPolygon(outline)
		if err := errors.Join(lineErr, spreadErr); err != nil {
			return false, err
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
	return len(lines) > 0, nil
}

// colorOf spreads n series around the circle of hues, so that none repeats. Neighbours differ in brightness too.
func colorOf(i, n int) color.NRGBA {
	const blue = 0.6
	hue := blue + float64(i)/float64(n)
	shade := palette.HSVA{H: hue - float64(int(hue)), S: 0.9, V: 0.9 - 0.35*float64(i%2), A: 1}
	return color.NRGBAModel.Convert(shade).(color.NRGBA)
}

func arrange(plots []*plot.Plot, series []compare.Group) *vgimg.Canvas {
	cols := min(len(plots), columns)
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
