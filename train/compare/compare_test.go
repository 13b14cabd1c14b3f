package compare_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/train"
	"github.com/logitless/logitless/train/compare"
)

func rewards(values ...float64) (run []train.Metrics) {
	for i, y := range values {
		run = append(run, train.Metrics{"step": float64(i + 1), "reward": y, compare.Elapsed: float64(2*i + 2)})
	}
	return run
}

// A curve is the mean and the range of the runs that got so far.
func ExampleGroup_Curve() {
	group := compare.Group{Runs: [][]train.Metrics{rewards(0, 4), rewards(1, 2), rewards(5)}}
	fmt.Printf("%+v\n", group.Curve("reward"))
	// Output: [{Step:1 Seconds:2 Mean:2 Low:0 High:5} {Step:2 Seconds:4 Mean:3 Low:2 High:4}]
}

func TestACurveStartsBeforeTrainingAndLeavesOutRounding(t *testing.T) {
	run := rewards(3e-18, 1)
	run[0]["reward_before"] = 0.25
	want := []compare.Point{
		{Step: 0, Mean: 0.25, Low: 0.25, High: 0.25}, {Step: 1, Seconds: 2}, {Step: 2, Seconds: 4, Mean: 1, Low: 1, High: 1},
	}
	require.Equal(t, want, compare.Group{Runs: [][]train.Metrics{run}}.Curve("reward"))
}

func TestALongRunIsAveragedOverStretches(t *testing.T) {
	values := make([]float64, 200)
	values[0] = 1
	curve := compare.Group{Runs: [][]train.Metrics{rewards(values...)}}.Curve("reward")
	require.Len(t, curve, 100)
	require.Equal(t, compare.Point{Step: 1.5, Seconds: 3, Mean: 0.5, Low: 0.5, High: 0.5}, curve[0])
}

func TestSecondsAddUpTheStepsAndLeaveOutEvaluation(t *testing.T) {
	dir := t.TempDir()
	for name, text := range map[string]string{
		"metrics.jsonl": `{"step": 1, "reward": 0}` + "\n" + `{"step": 2, "reward": 1, "eval_greedy": 0.5}`,
		"times.jsonl":   `{"step": 1, "time/step": 3, "time/evaluate": 50}` + "\n" + `{"step": 2, "time/step": 4}`,
	} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o666))
	}
	groups, err := compare.Read("seed", dir)
	require.NoError(t, err)
	require.Equal(t, []compare.Point{{Step: 2, Seconds: 7, Mean: 0.5, Low: 0.5, High: 0.5}},
		groups[0].Curve("eval_greedy"))
	require.Equal(t, filepath.Base(dir)+"  eval_greedy 0.500", groups[0].Summary("eval_loss", "eval_greedy"))
}
