package main

import (
	"fmt"
	"image/png"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/dist"
	"github.com/logitless/logitless/internal/test/disttest"
	"github.com/logitless/logitless/internal/test/testenv"
)

func TestBuiltInTaskIsLearntFromItsRewards(t *testing.T) {
	if testing.Short() {
		t.Skip("it trains for some seconds")
	}
	stdout := toygpt(t, "-objective cispo")
	require.Regexp(t, `\nheld-out reward: 0\.\d\d -> [01]\.\d\d\n$`, stdout)
	before, after := lastChange(t, "held-out reward", stdout)
	require.LessOrEqual(t, before, 0.3)
	require.GreaterOrEqual(t, after, 0.8)
}

func TestBuiltInTaskIsNotLearntFromShuffledRewards(t *testing.T) {
	if !testenv.Long() {
		t.Skip("set LOGITLESS_LONG=1: it trains for some seconds")
	}
	before, after := lastChange(t, "held-out reward", toygpt(t, "-shuffle-rewards -steps 100"))
	require.Less(t, after, before+0.05)
}

func TestCISPOLearnsFromMiniBatchesAndWarnsWhenItCollapses(t *testing.T) {
	if !testenv.Long() {
		t.Skip("set LOGITLESS_LONG=1: it trains for half a minute")
	}
	_, after := lastChange(t, "held-out reward",
		toygpt(t, "-objective cispo -prompts 256 -mini-batches 16 -updates 1 -steps 60"))
	require.Greater(t, after, 0.8)
	requireWarnsOnce(t, "collapsed", "-objective cispo -updates 16 -steps 60")
}

func TestEveryObjectiveRaisesTheReward(t *testing.T) {
	taught(t)
	write(t, "sevens.jsonl",
		strings.Repeat(`{"prompt": "5+1=", "answer": 7}`+"\n"+`{"prompt": "5+3=", "answer": 7}`+"\n", 100))
	for name := range objectives {
		stdout := toygpt(t, "rl -model sft -steps 60 -updates 2 -rate 1e-3 -beta 0.01 -reward contains -max-tokens 4 "+
			"-eval sevens.jsonl sevens.jsonl -objective", name, "-out", name)
		before, after := lastChange(t, "held-out reward", stdout)
		assert.Less(t, before, 0.3, name)
		assert.Greater(t, after, 0.8, name)
		records := metricsOf(t, name)
		assert.Greater(t, records[59]["kl"], 10*records[0]["kl"], name)
		assert.FileExists(t, name+"/"+curvesName)
	}
}

func TestEveryTaskCountsInTheNumberReward(t *testing.T) {
	workspace(t)
	write(t, "sevens.csv", "prompt,answer\na,7\nb,7\nc,7\n")
	write(t, "test.csv", "prompt,answer\na,\"1,200\"\nb,\"2,000\"\nc,7\n")
	stdout := toygpt(t,
		"sft -out run -steps 60 -batch 4 -rate 1e-2 -reward number -eval test.csv -eval-samples 4 "+small+"sevens.csv")
	require.Contains(t, stdout, "pass@4: 0.000 -> 0.333\n")
	require.Contains(t, stdout, "greedy, on 3 held-out prompts: 0.000 -> 0.333\n")
	require.InDelta(t, 1.0/3, metricsOf(t, "run")[59]["eval_greedy"], 1e-12)
}

func TestCompletionsThatAreAllCutOffAreLoggedAndWarnedOf(t *testing.T) {
	taught(t)
	requireWarnsOnce(t, "every completion is cut off",
		"rl -model sft -out run -steps 12 -prompts 2 -top-k 3 -max-tokens 1 -reward number sums.jsonl")
	for _, m := range metricsOf(t, "run") {
		require.Equal(t, 1.0, m["truncated"])
		require.Zero(t, m["reward"], "a right digit without its end token is no answer")
	}
}

func TestWeightedRewardsAreLoggedApart(t *testing.T) {
	taught(t)
	toygpt(t, "rl -model sft -out run -steps 1 -reward exact,contains=0.25 sums.jsonl")
	m := metricsOf(t, "run")[0]
	require.Positive(t, m["reward/contains"])
	require.InDelta(t, m["reward/exact"]+m["reward/contains"]/4, m["reward"], 1e-12)
}

func TestReferenceCanBeAnotherModel(t *testing.T) {
	taught(t)
	toygpt(t, "sft -out other -steps 1 "+small+"sums.jsonl")
	const line = "rl -model sft -steps 1 -updates 1 -beta 0.1 sums.jsonl "
	toygpt(t, line+"-out near")
	toygpt(t, line+"-out far -reference other")
	require.InDelta(t, 0, metricsOf(t, "near")[0]["kl"], 1e-9)
	require.Greater(t, metricsOf(t, "far")[0]["kl"], 1.0)

	require.NoError(t, os.RemoveAll("other"))
	toygpt(t, "sft -out other -steps 1 -seed 2 "+small+"sums.jsonl")
	_, _, err := try(t, line+"-out far -reference other -resume -steps 2")
	require.ErrorContains(t, err, "the digest of the reference was")
}

func TestMicroBatchesAddUpToTheWholeStep(t *testing.T) {
	taught(t)
	for _, name := range []string{"grpo", "gspo", "drgrpo"} {
		line := "rl -model sft -steps 2 -beta 0.1 -entropy-bonus 0.01 -mini-batches 2 sums.jsonl -objective " + name
		toygpt(t, line, "-out", name+"-whole")
		toygpt(t, line, "-out", name+"-parts", "-token-budget", "21")
		requireSameSteps(t, name+"-whole", name+"-parts")
	}
}

func TestSeveralRanksComputeWhatOneProcessDoes(t *testing.T) {
	taught(t)
	for name, flags := range map[string]string{
		"rl":       "-prompts 7 -beta 0.1 -eval sums.jsonl sums.jsonl",
		"sft":      "-batch 7 -eval sums.jsonl sums.jsonl",
		"pretrain": "-batch 7 -optimizer muon text.txt",
	} {
		line := flags + " -model sft -steps 3 -out " + name
		want := toygpt(t, name+" "+line+"-alone")
		disttest.OnGoroutines(2, func(ranks dist.Group) {
			var stdout strings.Builder
			in := newInvocation(t.Context(), name, strings.Fields(fmt.Sprint(line, ranks.Rank())), &stdout, io.Discard)
			in.ranks = ranks
			assert.NoError(t, commands[name](in))
			assert.Equal(t, want, stdout.String())
		})
		requireSameSteps(t, name+"-alone", name+"0")
		require.NoDirExists(t, name+"1")
	}
}

func TestPlotJoinsRunsThatDifferOnlyInTheirSeed(t *testing.T) {
	taught(t)
	const line = "rl -model sft -steps 2 -eval sums.jsonl sums.jsonl -out runs/"
	for _, flags := range []string{
		"a -seed 1", "b -seed 2", "c -objective cispo", "d -objective cispo -seed 2", "e -seed 3",
	} {
		toygpt(t, line+flags)
	}
	want := `^-objective grpo \(3 seeds\)  eval_reward( \S+){3}  eval_greedy( \S+){3}\n` +
		`-objective cispo \(2 seeds\)  eval_reward( \S+){2}  eval`
	require.Regexp(t, want, toygpt(t, "plot -out all.png runs"))
	require.Regexp(t, want, toygpt(t, "plot -out two.png -metric reward -metric eval_greedy runs"))
	picture, err := png.DecodeConfig(strings.NewReader(read(t, "two.png")))
	require.NoError(t, err)
	require.Equal(t, int(2*panelWidth.Dots(96)), picture.Width, "by step and by time")
	_, _, err = try(t, "plot -metric rewrad runs")
	require.ErrorContains(t, err, "no metric to draw, of [rewrad]")
	require.True(t, strings.HasPrefix(read(t, "all.png"), "\x89PNG"))

	for _, dir := range []string{"runs/a", "runs/b"} {
		require.NoError(t, os.Remove(dir+"/run.json"))
	}
	require.Regexp(t, "^a  .*\nb  .*\nsft\n$", toygpt(t, "plot runs/a runs/b/ sft"))
}
