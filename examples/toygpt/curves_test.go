package main

import (
	"image"
	"image/color"
	"image/png"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/train"
	"github.com/logitless/logitless/train/compare"
)

func TestEverySeriesHasItsOwnColorInTheLegendBelowThePanels(t *testing.T) {
	series := make([]compare.Group, 12)
	for i := range series {
		series[i] = compare.Group{Name: "run", Runs: [][]train.Metrics{{{"step": 1, "reward": float64(i)}}}}
	}
	path := filepath.Join(t.TempDir(), "curves.png")
	require.NoError(t, overview.draw(path, series))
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
	require.ErrorContains(t, overview.draw(path, []compare.Group{{}}), "no metric")
}
