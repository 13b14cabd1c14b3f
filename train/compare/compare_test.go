package compare_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/train"
	"github.com/logitless/logitless/train/compare"
)

func rewards(values ...float64) (run []train.Metrics) {
	for i, y := range values {
		run = append(run, train.Metrics{"step": float64(i + 1), "reward": y})
	}
	return run
}

// A curve is the mean and the range of the runs that got so far.
func ExampleGroup_Curve() {
	group := compare.Group{Runs: [][]train.Metrics{rewards(0, 4), rewards(1, 2), rewards(5)}}
	fmt.Printf("%+v\n", group.Curve("reward"))
	// Output: [{Step:1 Mean:2 Low:0 High:5} {Step:2 Mean:3 Low:2 High:4}]
}

func TestACurveStartsBeforeTrainingAndLeavesOutRounding(t *testing.T) {
	run := rewards(3e-18, 1)
	run[0]["reward_before"] = 0.25
	want := []compare.Point{{Step: 0, Mean: 0.25, Low: 0.25, High: 0.25}, {Step: 1}, {Step: 2, Mean: 1, Low: 1, High: 1}}
	require.Equal(t, want, compare.Group{Runs: [][]train.Metrics{run}}.Curve("reward"))
}

func TestALongRunIsAveragedOverStretches(t *testing.T) {
	values := make([]float64, 200)
	values[0] = 1
	curve := compare.Group{Runs: [][]train.Metrics{rewards(values...)}}.Curve("reward")
	require.Len(t, curve, 100)
	require.Equal(t, compare.Point{Step: 1.5, Mean: 0.5, Low: 0.5, High: 0.5}, curve[0])
}
