package main

import (
	"fmt"
	"math"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"gonum.org/v1/gonum/stat"

	"github.com/logitless/logitless/rl"
)

func TestEvalWritesEachTaskAndPairsTwoModels(t *testing.T) {
	taught(t)
	toygpt(t, "sft -out early -steps 40 -batch 16 -rate 5e-3 "+small+"sums.jsonl")
	stdout, stderr, err := try(t, "eval -model early -model sft -eval-samples 2 sums.jsonl")
	require.NoError(t, err)
	lines, tasks := decodeLines[rl.Result](t, stdout), decodeLines[struct{ Prompt, Answer string }](t, sums())
	require.Len(t, lines, 2*len(tasks))
	gains := make([]float64, len(tasks))
	for i, line := range lines {
		task, model := tasks[i%len(tasks)], []string{"early", "sft"}[i/len(tasks)]
		require.Equal(t, 1+i%len(tasks), line.Task)
		require.Equal(t, toygpt(t, "sample -temperature 0 -model", model, task.Prompt), task.Prompt+line.Completion+"\n")
		require.Equal(t, line.Completion == task.Answer, *line.Reward == 1)
		require.Len(t, line.Samples, 2)
		gains[i%len(tasks)] = *line.Reward - gains[i%len(tasks)]
	}
	mean, deviation := stat.MeanStdDev(gains, nil)
	require.Positive(t, mean)
	require.Contains(t, stderr, fmt.Sprintf("paired difference, greedy: %.3f ± %.3f\n", mean, deviation/math.Sqrt(16)))
}

func TestACompletionHasRoomBeyondItsAnswerAndEndsAtAStopText(t *testing.T) {
	workspace(t)
	write(t, "teach.jsonl", `{"prompt": "Q:", "answer": "1+1 <a>2</a> #### 2"}`)
	write(t, "test.jsonl", `{"prompt": "Q:", "answer": "2"}`)
	const line = "sft -out run -steps 100 -rate 1e-2 -layers 1 -hidden 32 -context 32 -reward final-answer -eval " +
		"test.jsonl teach.jsonl"
	stdout, stderr, err := try(t, line)
	require.NoError(t, err)
	require.Contains(t, stdout, "greedy, on 1 held-out prompts: 0.000 -> 1.000")
	require.Contains(t, stderr, "warning: 1 of the 1 held-out tasks are among the training tasks too")

	require.Equal(t, "Q:1+1 <a>2</a>\n", toygpt(t, "sample -model run -temperature 0 -stop </a> Q:"))
	require.Equal(t, `{"task":1,"completion":"1+1 <a>2</a>","truncated":false,"reward":1,"model":"run"}`+"\n",
		toygpt(t, "eval -model run -reward contains -stop nothing -stop </a> test.jsonl"))
	toygpt(t, "rl -model run -out rl -steps 1 -reward final-answer -top-k 1 test.jsonl")
	require.Equal(t, 1.0, metricsOf(t, "rl")[0]["reward"])
}

func TestChoicesAreSampledAndTrainedAmongThemselves(t *testing.T) {
	workspace(t)
	toygpt(t, "sft -out new -steps 1 "+small+"sums.jsonl")
	var tasks strings.Builder
	for i, answer := range "ABBA" {
		fmt.Fprintf(&tasks, `{"prompt": "%d", "choices": ["A", "B", "C"], "answer": "%c"}`+"\n", i, answer)
	}
	write(t, "tasks.jsonl", tasks.String())
	before, after := lastChange(t, "held-out reward",
		toygpt(t, "rl -model new -out run -steps 80 -rate 2e-3 -eval-samples 50 -eval tasks.jsonl tasks.jsonl"))
	require.InDelta(t, 1.0/3, before, 0.1)
	require.Greater(t, after, 0.9)
	require.Zero(t, metricsOf(t, "run")[0]["truncated"])
}

func TestEvalReadsAPipeOnceAndIsGreedyAtTemperatureZero(t *testing.T) {
	workspace(t)
	toygpt(t, "sft -out sft -steps 1 "+small+"sums.jsonl")
	const line = "eval -model sft -model sft "
	want := toygpt(t, line+"sums.jsonl")
	require.Equal(t, want, toygpt(t, line+"-temperature 0 sums.jsonl"))

	self, err := os.Executable()
	require.NoError(t, err)
	piped := exec.CommandContext(t.Context(), self, strings.Fields(line+"-")...)
	piped.Env = append(os.Environ(), asCommand+"=1")
	piped.Stdin = strings.NewReader(sums())
	got, err := piped.Output()
	require.NoError(t, err)
	require.Equal(t, want, string(got))
}
