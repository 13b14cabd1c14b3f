// Package curves draws the metrics of training runs.
package curves

import (
	"maps"
	"math"
	"slices"

	"gonum.org/v1/gonum/stat"
	"gonum.org/v1/plot/plotter"

	"github.com/logitless/logitless/rl"
)

// Run holds the metrics of each step, its number among them as "step".
type Run = []rl.Metrics

// Series is one curve in each panel: a run, or several that differ in their seed.
type Series struct {
	Name string
	Runs []Run
}

// maxPoints keeps a long, noisy curve readable: each point is the mean of a stretch of steps.
const maxPoints = 100

// resolution keeps a loss that is 0 but for rounding from filling its panel.
const resolution = 0x1p-40

// band is a metric's mean, least and greatest value over the runs that have reached each step.
type band struct{ mean, low, high plotter.XYs }

func (s Series) band(metric string) (b band) {
	steps := map[float64]bool{}
	byStep := make([]map[float64]float64, len(s.Runs))
	for i, run := range s.Runs {
		byStep[i] = valuesByStep(run, metric)
		for step := range byStep[i] {
			steps[step] = true
		}
	}
	for stretch := range slices.Chunk(slices.Sorted(maps.Keys(steps)), max((len(steps)+maxPoints-1)/maxPoints, 1)) {
		var ys []float64
		for _, values := range byStep {
			if y := meanAt(values, stretch); !math.IsNaN(y) {
				ys = append(ys, y)
			}
		}
		x := stat.Mean(stretch, nil)
		b.mean = append(b.mean, plotter.XY{X: x, Y: stat.Mean(ys, nil)})
		b.low = append(b.low, plotter.XY{X: x, Y: slices.Min(ys)})
		b.high = append(b.high, plotter.XY{X: x, Y: slices.Max(ys)})
	}
	return b
}

// valuesByStep puts the value from before training, if the run has one, at step 0.
func valuesByStep(run Run, metric string) map[float64]float64 {
	values := map[float64]float64{}
	for _, m := range run {
		if y, ok := m[metric+"_before"]; ok {
			values[0] = rounded(y)
		}
		if y, ok := m[metric]; ok {
			values[m["step"]] = rounded(y)
		}
	}
	return values
}

func rounded(y float64) float64 { return math.Round(y/resolution) * resolution }

// meanAt returns NaN if values has none of the steps.
func meanAt(values map[float64]float64, steps []float64) float64 {
	var sum, count float64
	for _, step := range steps {
		if y, ok := values[step]; ok {
			sum, count = sum+y, count+1
		}
	}
	return sum / count
}

// outline returns the border of the range.
func (b band) outline() plotter.XYs {
	back := slices.Clone(b.low)
	slices.Reverse(back)
	return slices.Concat(b.high, back)
}
