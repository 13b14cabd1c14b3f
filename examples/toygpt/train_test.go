package main

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"image/png"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/tensor"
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

	before, after = lastChange(t, "held-out reward", toygpt(t, "-shuffle-rewards -steps 100"))
	require.Less(t, after, before+0.05)
}

func TestPretrainedModelContinuesItsText(t *testing.T) {
	workspace(t)
	stdout, stderr, err := try(t, "pretrain text.txt -out run -steps 120 -rate 1e-2 -eval-every 50 "+small)
	require.NoError(t, err)
	before, after := lastChange(t, "validation loss", stdout)
	require.Greater(t, before, 5.0)
	require.Less(t, after, 0.3)
	require.Regexp(t, `pretrain 50/120  loss [\d.]+  \d+ tokens/s  \w+ left  eval_loss [\d.]+\n`, stderr)
	require.Len(t, metricsOf(t, "run"), 120)

	require.Equal(t, "one two three\n", toygpt(t, "sample -model run -temperature 0 -max-tokens 8", "one t"))
	require.Equal(t, strings.Repeat(`{"ids":[102,111,117,114]}`+"\n", 300), toygpt(t, "sample -model run -ids 102,111 -top-k 1 -max-tokens 2 -count 300"))
}

func TestGPT2TokensAreRecordedInTheCheckpoint(t *testing.T) {
	workspace(t)
	toygpt(t, "pretrain -tokenizer gpt2 -out run -steps 1 -batch 1 -layers 1 -hidden 4 -heads 1 -context 4 -save-bfloat16 text.txt")
	write(t, "texts.jsonl", `{"text": "Hello world"}`+"\n"+`{"ids": [15496, 995]}`)
	lines := strings.Split(toygpt(t, "score -model run texts.jsonl"), "\n")
	require.Regexp(t, `^{"logprobs":\[-10\.\d+\]}$`, lines[0])
	require.Equal(t, lines[0], lines[1])
	require.True(t, strings.HasPrefix(toygpt(t, "sample -model run", "Hello world"), "Hello world"))
}

func TestEveryObjectiveRaisesTheReward(t *testing.T) {
	taught(t)
	write(t, "sevens.jsonl", strings.Repeat(`{"prompt": "5+1=", "answer": 7}`+"\n"+`{"prompt": "5+3=", "answer": 7}`+"\n", 100))
	for name := range presets {
		stdout := toygpt(t, "rl -model sft -steps 60 -rate 1e-3 -beta 0.01 -reward contains -max-tokens 4 -eval sevens.jsonl sevens.jsonl -objective", name, "-out", name)
		before, after := lastChange(t, "held-out reward", stdout)
		assert.Less(t, before, 0.3, name)
		assert.Greater(t, after, 0.8, name)
		records := metricsOf(t, name)
		assert.Greater(t, records[59]["kl"], 10*records[0]["kl"], name)
	}
	toygpt(t, "plot -out both.png grpo cispo")
	for _, name := range []string{"both.png", "grpo/" + curvesName} {
		image, err := png.Decode(strings.NewReader(read(t, name)))
		require.NoError(t, err)
		require.Equal(t, [2]int{960, 576}, [2]int{image.Bounds().Dx(), image.Bounds().Dy()}, "four panels")
	}
}

func TestReferenceCanBeAnotherModel(t *testing.T) {
	taught(t)
	toygpt(t, "sft -out other -steps 1 "+small+"sums.jsonl")
	const line = "rl -model sft -steps 1 -updates 1 -beta 0.1 sums.jsonl "
	toygpt(t, line+"-out near")
	toygpt(t, line+"-out far -reference other")
	require.InDelta(t, 0, metricsOf(t, "near")[0]["kl"], 1e-9)
	require.Greater(t, metricsOf(t, "far")[0]["kl"], 1.0)
}

func TestMicroBatchesAddUpToTheWholeStep(t *testing.T) {
	taught(t)
	for _, name := range []string{"grpo", "gspo", "drgrpo"} {
		line := "rl -model sft -steps 2 -beta 0.1 -entropy-bonus 0.01 sums.jsonl -objective " + name
		toygpt(t, line, "-out", name+"-whole")
		toygpt(t, line, "-out", name+"-parts", "-micro-batch", "7")
		requireSameSteps(t, name+"-whole", name+"-parts")
	}
}

// sumWith returns one end of a sum between two goroutines.
func sumWith[T float32 | float64](send chan<- []T, receive <-chan []T) func([]T) error {
	return func(values []T) error {
		send <- slices.Clone(values)
		for i, x := range <-receive {
			values[i] += x
		}
		return nil
	}
}

func TestTeamComputesWhatOneProcessDoes(t *testing.T) {
	taught(t)
	const line = "-model sft -steps 3 -prompts 7 -beta 0.1 -eval sums.jsonl sums.jsonl -out "
	want := toygpt(t, "rl "+line+"alone")

	numbers := []chan []float64{make(chan []float64, 1), make(chan []float64, 1)}
	gradients := []chan []float32{make(chan []float32, 1), make(chan []float32, 1)}
	var running sync.WaitGroup
	for rank := range 2 {
		var stdout bytes.Buffer
		sum := sumWith(gradients[rank], gradients[1-rank])
		in := &invocation{
			ctx: t.Context(), args: strings.Fields(line + fmt.Sprint("rank", rank)), stdout: &stdout, stderr: io.Discard,
			flags: flag.NewFlagSet("toygpt rl", flag.ContinueOnError),
			team:  team{rank, 2, sumWith(numbers[rank], numbers[1-rank]), func(g tensor.Tensor) error { return sum(g.Data().([]float32)) }},
		}
		running.Go(func() {
			assert.NoError(t, rlCommand(in))
			assert.Equal(t, want, stdout.String())
		})
	}
	running.Wait()
	requireSameSteps(t, "alone", "rank0")
	require.NoDirExists(t, "rank1")
}

// tripwire calls a function once the progress shows some text.
type tripwire struct {
	text string
	trip func()
}

func (w tripwire) Write(p []byte) (int, error) {
	if bytes.Contains(p, []byte(w.text)) {
		w.trip()
	}
	return len(p), nil
}

func TestInterruptedRunResumesExactly(t *testing.T) {
	taught(t)
	for name, line := range map[string]string{
		"pretrain": "text.txt " + small,
		"sft":      "sums.jsonl -model sft -eval sums.jsonl -save-bfloat16",
		"rl":       "sums.jsonl -model sft -eval sums.jsonl -beta 0.1 -objective cispo",
	} {
		line = name + " -steps 9 -warmup 2 -eval-every 3 " + line + " -out "
		want := toygpt(t, line+name+"-unbroken")

		ctx, cancel := context.WithCancel(t.Context())
		err := run(ctx, strings.Fields(line+name+"-broken"), io.Discard, tripwire{" 3/9", cancel})
		require.ErrorIs(t, err, errInterrupted)
		require.ErrorContains(t, err, "after step 4, which is saved")

		// A run that is killed has logged steps beyond its checkpoint.
		log := name + "-broken/" + metricsName
		write(t, log, read(t, log)+`{"step":5,"loss":1}`+"\n"+`{"ste`)
		require.Equal(t, want, toygpt(t, line+name+"-broken -resume"))
		requireSameRun(t, name+"-unbroken", name+"-broken")
		require.Equal(t, want, toygpt(t, line+name+"-broken -resume"), "with nothing left to do")
	}
}

func TestFailuresOverwriteNothing(t *testing.T) {
	taught(t)
	const again = "sft -out sft -batch 16 -rate 5e-3 " + small
	write(t, "other.jsonl", strings.Replace(sums(), "0+0", "0-0", 1))
	weights, metrics := read(t, "sft/model.safetensors"), read(t, "sft/"+metricsName)
	for line, want := range map[string]string{
		again + "sums.jsonl":                        "already holds model.safetensors: add -resume",
		again + "sums.jsonl -resume -seed 2":        `-seed was "1", and is now "2"`,
		again + "other.jsonl -resume":               "the digest of the training data was",
		again + "sums.jsonl -resume -steps 10":      "at step 120, beyond -steps 10",
		"rl -model sft -out sft -resume sums.jsonl": `was "toygpt sft", and is now "toygpt rl"`,
	} {
		_, _, err := try(t, line)
		assert.ErrorContains(t, err, want)
	}
	require.True(t, weights == read(t, "sft/model.safetensors"), "the checkpoint has changed")
	require.Equal(t, metrics, read(t, "sft/"+metricsName))

	for _, command := range []string{"sft", "rl"} {
		_, _, err := try(t, command+" -model sft -out diverged -rate 1e30 -decay 1e30 sums.jsonl")
		require.ErrorContains(t, err, "NaN")
		_, _, err = try(t, command+" -model sft -out diverged -rate 1e30 sums.jsonl")
		require.ErrorContains(t, err, "collapsed")
		require.NoFileExists(t, "diverged/model.safetensors")
	}

	require.NoError(t, os.Truncate("sft/model.safetensors", int64(len(weights)-1)))
	_, _, err := try(t, again+"sums.jsonl -resume -steps 300")
	require.ErrorContains(t, err, "model.safetensors: it is truncated")
	require.Equal(t, metrics, read(t, "sft/"+metricsName))
}
