package curves

import (
	"image"
	"image/color"
	"image/png"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"gonum.org/v1/plot/plotter"

	"github.com/logitless/logitless/rl"
)

func rewards(values ...float64) (run Run) {
	for i, y := range values {
		run = append(run, rl.Metrics{"step": float64(i + 1), "reward": y})
	}
	return run
}

func TestBandIsTheMeanAndRangeOfTheRunsThatGotSoFar(t *testing.T) {
	b := Series{Runs: []Run{rewards(0, 4), rewards(1, 2), rewards(5)}}.band("reward")
	require.Equal(t, plotter.XYs{{X: 1, Y: 2}, {X: 2, Y: 3}}, b.mean)
	require.Equal(t, plotter.XYs{{X: 1, Y: 5}, {X: 2, Y: 4}, {X: 2, Y: 2}, {X: 1, Y: 0}}, b.outline())
}

func TestACurveStartsBeforeTrainingAndLeavesOutRounding(t *testing.T) {
	run := rewards(3e-18, 1)
	run[0]["reward_before"] = 0.25
	require.Equal(t, plotter.XYs{{X: 0, Y: 0.25}, {X: 1, Y: 0}, {X: 2, Y: 1}}, Series{Runs: []Run{run}}.band("reward").mean)
}

func TestALongRunIsAveragedOverStretches(t *testing.T) {
	values := make([]float64, 2*maxPoints)
	values[0] = 1
	b := Series{Runs: []Run{rewards(values...)}}.band("reward")
	require.Len(t, b.mean, maxPoints)
	require.Equal(t, plotter.XY{X: 1.5, Y: 0.5}, b.mean[0])
}

func TestEverySeriesHasItsOwnColorInTheLegendBelowThePanels(t *testing.T) {
	series := make([]Series, 12)
	for i := range series {
		series[i] = Series{"run", []Run{rewards(0, float64(i))}}
	}
	path := filepath.Join(t.TempDir(), "curves.png")
	require.NoError(t, Draw(path, series))
	file, err := os.Open(path)
	require.NoError(t, err)
	defer func() { require.NoError(t, file.Close()) }()
	picture, err := png.Decode(file)
	require.NoError(t, err)

	legend := picture.Bounds().Intersect(image.Rect(0, int(panelHeight.Dots(96)), 1e6, 1e6))
	inLegend := map[color.Color]bool{}
	for y := legend.Min.Y; y < legend.Max.Y; y++ {
		for x := range legend.Max.X {
			inLegend[color.NRGBAModel.Convert(picture.At(x, y))] = true
		}
	}
	for i := range series {
		require.True(t, inLegend[colorOf(i, len(series))], "series %d", i)
		delete(inLegend, colorOf(i, len(series)))
	}
	require.ErrorContains(t, Draw(path, []Series{{}}), "no metric")
}
