package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
)

func TestPretrainedModelContinuesItsText(t *testing.T) {
	workspace(t)
	stdout, stderr, err := try(t, "pretrain text.txt -out run -steps 120 -rate 1e-2 -eval-every 50 "+small)
	require.NoError(t, err)
	before, after := lastChange(t, "validation loss", stdout)
	require.Greater(t, before, 5.0)
	require.Less(t, after, 0.3)
	require.Regexp(t,
		`pretrain 50/120  loss [\d.]+  [1-9]\d* tokens/s  \w+ left  eval_loss [\d.]+  eval_bits_per_byte [\d.]+\n`, stderr)
	require.Len(t, metricsOf(t, "run"), 120)

	require.Equal(t, "one two three\n", toygpt(t, "sample -model run -temperature 0 -max-tokens 8", "one t"))
	require.Equal(t, "one two\none two\n", toygpt(t, "sample -model run -temperature 0 -max-tokens 2 -count 2", "one t"))
	require.Equal(t, strings.Repeat(`{"ids":[102,111,117,114]}`+"\n", 300),
		toygpt(t, "sample -model run -ids 102,111 -top-k 1 -max-tokens 2 -count 300"))
}

func TestTheTokenBudgetAndRecomputationChangeNoSupervisedStep(t *testing.T) {
	workspace(t)
	for _, command := range []string{"sft sums.jsonl", "pretrain text.txt"} {
		name := strings.Fields(command)[0]
		toygpt(t, command+" -steps 3 "+small+"-out whole-"+name)
		toygpt(t, command+" -steps 3 "+small+"-token-budget 20 -recompute -out parts-"+name)
		requireSameSteps(t, "whole-"+name, "parts-"+name)
	}
}

func TestOnlyTheStepsThatDrawALongTaskPayForIt(t *testing.T) {
	workspace(t)
	write(t, "mixed.jsonl", sums()+fmt.Sprintf(`{"prompt": %q, "answer": 1}`, strings.Repeat("x", 1000)))
	toygpt(t, "sft -out run -steps 20 -batch 2 -layers 1 -hidden 8 -heads 1 -context 1024 mixed.jsonl")
	short := 0
	for _, m := range metricsOf(t, "run") {
		if m["tokens"] < 1000 {
			require.LessOrEqual(t, m["tokens"], 14.0)
			short++
		}
	}
	require.Greater(t, short, 12)
	require.Less(t, short, 20)
}

func TestAModelWithItsOwnVocabularyCanChat(t *testing.T) {
	workspace(t)
	toygpt(t, "vocabulary -size 270 -out words text.txt")
	toygpt(t, "pretrain -tokenizer words -family nanochat -optimizer muon -schedule wsd -steps 5 -out base "+
		small+"-context 32 text.txt")
	write(t, "chat.jsonl", `{"prompt": "one", "answer": "two"}`)
	toygpt(t, "sft -model base -chat -steps 60 -rate 1e-2 -out chat chat.jsonl")
	require.Equal(t, "two\n", toygpt(t, "sample -model chat -chat -temperature 0 one"))
	require.Equal(t, read(t, "words/tokenizer.json"), read(t, "chat/tokenizer.json"))
	require.NotContains(t, read(t, "base/model.safetensors"), "words", "the weights name no path")
}

func TestGPT2Tokens(t *testing.T) {
	workspace(t)
	write(t, "text.txt", strings.Repeat("one<|endoftext|>", 20))
	_, stderr, err := try(t, "pretrain -tokenizer gpt2 -out run -steps 1 -batch 1 -layers 1 -hidden 4 -heads 1 "+
		"-context 4 -save-bfloat16 text.txt")
	require.NoError(t, err)
	require.Contains(t, stderr, "the corpus has 41 tokens")

	write(t, "texts.jsonl", `{"text": "Hello world<|endoftext|>"}`)
	ids := toygpt(t, "tokenize -model run texts.jsonl")
	require.Equal(t, `{"ids":[15496,995,50256]}`+"\n", ids)
	write(t, "ids.jsonl", ids)
	require.Regexp(t, `^{"logprobs":\[-10\.\d+,-10\.\d+\]}\n$`, toygpt(t, "score -model run texts.jsonl"))
	require.Equal(t, toygpt(t, "score -model run texts.jsonl"), toygpt(t, "score -model run ids.jsonl"))
	require.True(t, strings.HasPrefix(toygpt(t, "sample -model run", "Hello world"), "Hello world"))

	requireWarnsOnce(t, "ends in a space", "sample -model run", "Hello ")
	write(t, "spaces.jsonl", `{"prompt": "a ", "answer": "b"} {"prompt": "b ", "answer": "c"}`)
	requireWarnsOnce(t, "ends in a space", "sft -model run -out sft -steps 1 -batch 1 spaces.jsonl")
}

type scored struct{ LogProbs []float64 }

func TestScoreNeedsNoTokenizerForIDs(t *testing.T) {
	workspace(t)
	model, err := nn.New(nn.Config{Vocab: 9, Hidden: 8, FeedForward: 8, Layers: 1, Heads: 2, Context: 7}, ops.Device{}, 1)
	require.NoError(t, err)
	require.NoError(t, model.Save("model", nn.SaveConfig{}))
	generator, err := nn.NewGenerator(model, nn.GeneratorConfig{MaxTokens: 6, Temperature: 1})
	require.NoError(t, err)
	drawn, err := generator.Generate([]nn.Request{{Prompt: []int{4}, Seeds: []int64{1}}})
	require.NoError(t, err)

	var lines strings.Builder
	for length := range 7 {
		require.NoError(t, writeLine(&lines, map[string][]int{"ids": append([]int{4}, drawn[0].Tokens[:length]...)}))
	}
	write(t, "ids.jsonl", lines.String())
	stdout := toygpt(t, "score -model model ids.jsonl")
	require.True(t, strings.HasPrefix(stdout, `{"logprobs":[]}`+"\n"), stdout)
	got := decodeLines[scored](t, stdout)
	require.Len(t, got, 7)
	for length, line := range got {
		require.Len(t, line.LogProbs, length)
		require.InDeltaSlice(t, drawn[0].LogProbs[:length], line.LogProbs, 2e-5)
	}

	write(t, "text.jsonl", `{"text": "hello"}`)
	_, _, err = try(t, "score -model model text.jsonl")
	require.ErrorContains(t, err, "line 1: there is no tokenizer")
}
