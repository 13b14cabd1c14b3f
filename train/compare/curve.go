package compare

import (
	"maps"
	"math"
	"slices"

	"gonum.org/v1/gonum/stat"

	"github.com/logitless/logitless/train"
)

// maxPoints keeps a long, noisy curve readable: each point is the mean of a stretch of steps.
const maxPoints = 100

// resolution keeps a loss that is 0 but for rounding from filling its panel.
const resolution = 0x1p-40

// Point is a metric's mean, least and greatest value over the runs that have reached a step.
// Seconds is the mean of their Elapsed, or NaN if none has it.
type Point struct{ Step, Seconds, Mean, Low, High float64 }

// Curve returns at most 100 points of a metric. Its value from before training is at step 0.
func (g Group) Curve(metric string) (curve []Point) {
	steps := map[float64]bool{}
	byStep := make([]map[float64]float64, len(g.Runs))
	elapsed := make([]map[float64]float64, len(g.Runs))
	for i, run := range g.Runs {
		elapsed[i] = valuesByStep(run, Elapsed)
		elapsed[i][0] = 0
		byStep[i] = valuesByStep(run, metric)
		for step := range byStep[i] {
			steps[step] = true
		}
	}
	for stretch := range slices.Chunk(slices.Sorted(maps.Keys(steps)), max((len(steps)+maxPoints-1)/maxPoints, 1)) {
		ys := meansAt(byStep, stretch)
		curve = append(curve, Point{
			Step: stat.Mean(stretch, nil), Seconds: stat.Mean(meansAt(elapsed, stretch), nil),
			Mean: stat.Mean(ys, nil), Low: slices.Min(ys), High: slices.Max(ys),
		})
	}
	return curve
}

// valuesByStep puts the value from before training, if the run has one, at step 0.
func valuesByStep(run []train.Metrics, metric string) map[float64]float64 {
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

// meansAt returns the mean over the steps for each run that has any of them.
func meansAt(runs []map[float64]float64, steps []float64) (means []float64) {
	for _, values := range runs {
		var ys []float64
		for _, step := range steps {
			if y, ok := values[step]; ok {
				ys = append(ys, y)
			}
		}
		if ys != nil {
			means = append(means, stat.Mean(ys, nil))
		}
	}
	return means
}
