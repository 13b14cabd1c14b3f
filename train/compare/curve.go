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
type Point struct{ Step, Mean, Low, High float64 }

// Curve returns at most 100 points of a metric. Its value from before training is at step 0.
func (g Group) Curve(metric string) (curve []Point) {
	steps := map[float64]bool{}
	byStep := make([]map[float64]float64, len(g.Runs))
	for i, run := range g.Runs {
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
		curve = append(curve, Point{stat.Mean(stretch, nil), stat.Mean(ys, nil), slices.Min(ys), slices.Max(ys)})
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

// meanAt returns NaN if values has none of the steps.
func meanAt(values map[float64]float64, steps []float64) float64 {
	var sum, count float64
	for _, step := range steps {
		if y, ok := values[step]; ok {
			sum += y
			count++
		}
	}
	return sum / count
}
