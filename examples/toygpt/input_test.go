package main

import (
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
)

func TestFilesAsPeopleSaveThemGiveTheSameRun(t *testing.T) {
	workspace(t)
	const line = "sft -steps 2 " + small + "-out "
	toygpt(t, line+"clean sums.jsonl")
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(sums())
	require.NoError(t, err)
	answer := regexp.MustCompile(`"(\d+)"}`)
	for name, text := range map[string]string{
		"crlf":        strings.ReplaceAll(sums(), "\n", "\r\n"),
		"bom":         "\uFEFF" + sums(),
		"utf16":       utf16,
		"blank-lines": "\n" + strings.ReplaceAll(sums(), "\n", "\n \t\n"),
		"no-last-end": strings.TrimSpace(sums()),
		"extra":       strings.ReplaceAll(sums(), "{", `{"id": [1, {"answer": 2}], `),
		"integers":    answer.ReplaceAllString(sums(), "$1}"),
		"floats":      answer.ReplaceAllString(sums(), "$1.0}"),
	} {
		write(t, name+".jsonl", text)
		toygpt(t, line+name, name+".jsonl")
		requireSameRun(t, "clean", name)
	}

	write(t, "windows.txt", "\uFEFF"+strings.ReplaceAll(read(t, "text.txt"), "\n", "\r\n"))
	toygpt(t, "pretrain -steps 2 "+small+"-out unix text.txt")
	toygpt(t, "pretrain -steps 2 "+small+"-out windows windows.txt")
	requireSameRun(t, "unix", "windows")
}

func TestBadLinesAreNamed(t *testing.T) {
	workspace(t)
	toygpt(t, "sft -steps 1 -out model "+small+"sums.jsonl")
	const sft, rl, score = "sft -model model -out run", "rl -model model -out run", "score -model model"
	for _, c := range []struct{ command, line, want string }{
		{sft, `{"prompt": "1+1="`, "unexpected end of JSON"},
		{sft, `["1+1=", "2"]`, "want one JSON object"},
		{sft, `{"prompt": "1+1="}`, `"answer" is missing`},
		{sft, `{"prompt": "1+1=", "answer": [2]}`, `"answer" is [2], want a string or a number`},
		{sft, `{"prompt": "", "answer": 2}`, "the prompt is empty"},
		{sft, "{\"prompt\": \"caf\xe9\", \"answer\": 2}", "encoding: invalid UTF-8"},
		{sft, `{"prompt": "1+1=", "answer": "two, of course"}`, "the prompt and answer have 19 tokens"},
		{rl, `{"prompt": "what is 1 plus 1?", "answer": 2}`, "the prompt has 17 tokens, which leaves no room in the model's context of 16"},
		{rl + " sums.jsonl -eval", `{"question": "1+1="}`, `"prompt" is missing`},
		{score, `{"tokens": [1]}`, `it has neither "ids" nor "text"`},
		{score, `{"ids": "1,2"}`, `"ids" is "1,2", want a list`},
		{score, `{"ids": []}`, "it has no tokens"},
		{score, `{"ids": [1, 257]}`, "id 257 at position 1 is outside the vocabulary of 257"},
		{score, `{"ids": [1, 2.5]}`, `id "2.5" at position 1 is not a whole number`},
		{score, `{"text": "what is 1 plus 1?"}`, "it has 17 tokens, but the model's context is 16"},
	} {
		write(t, "bad.jsonl", `{"prompt": "1", "answer": 1, "text": "1"}`+"\n\n"+c.line)
		stdout, _, err := try(t, c.command, "bad.jsonl")
		assert.ErrorContains(t, err, "bad.jsonl, line 3: "+c.want)
		assert.Empty(t, stdout)
	}
	require.NoDirExists(t, "run")
}

func TestBadCommandLinesAreExplained(t *testing.T) {
	workspace(t)
	write(t, "empty.txt", "\n")
	for line, want := range map[string]string{
		"train":                                  `no command "train", only plot, pretrain, rl, sample, score, sft`,
		"-objective ppo":                         "want one of cispo, dapo, drgrpo, grpo, gspo, sapo",
		"-group 1":                               `-group is "1", want 2 to 1024`,
		"-rate NaN":                              "-rate is",
		"-temperature 0":                         "want more than 0",
		"-resume":                                "want -out beside it",
		"-device tpu":                            "want cpu, cuda or cuda:N",
		"-precision bfloat16":                    "float32 only",
		"-fast":                                  "not defined: -fast; see toygpt -h",
		"pretrain text.txt":                      `-out is "", want a folder`,
		"pretrain -out run":                      "a file is missing",
		"pretrain -out run text.txt sums.jsonl":  `"sums.jsonl" is one too many`,
		"pretrain -out run empty.txt":            "need at least 20",
		"pretrain -out run -kv-heads 3 text.txt": "3 key-value heads do not divide",
		"sft -out run empty.txt":                 "empty.txt is empty",
		"sft -out run -model m -layers 2 x":      "whose checkpoint decides it",
		"rl -out run -model m -reference r x":    "want none while -beta is 0",
		"plot -out sums.jsonl run":               "want a name that ends in .png",
		"sample -model nowhere":                  "config.json",
	} {
		_, _, err := try(t, line)
		assert.ErrorContains(t, err, want)
	}
	for name := range commands {
		help := toygpt(t, name+" -h")
		assert.True(t, strings.HasPrefix(help, "Usage: toygpt "+name), help)
		assert.Contains(t, help, "Flags:\n  -")
	}
}

func logProbsOf(t *testing.T, stdout string) (all [][]float64) {
	for line := range strings.Lines(stdout) {
		var scored struct{ LogProbs []float64 }
		require.NoError(t, json.Unmarshal([]byte(line), &scored))
		all = append(all, scored.LogProbs)
	}
	return all
}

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
		require.NoError(t, json.NewEncoder(&lines).Encode(map[string][]int{"ids": append([]int{4}, drawn[0].Tokens[:length]...)}))
	}
	write(t, "ids.jsonl", lines.String())
	stdout := toygpt(t, "score -model model ids.jsonl")
	require.True(t, strings.HasPrefix(stdout, `{"logprobs":[]}`+"\n"), stdout)
	scored := logProbsOf(t, stdout)
	require.Len(t, scored, 7)
	for length, logProbs := range scored {
		require.Len(t, logProbs, length)
		require.InDeltaSlice(t, drawn[0].LogProbs[:length], logProbs, 2e-5)
	}

	write(t, "text.jsonl", `{"text": "hello"}`)
	_, _, err = try(t, "score -model model text.jsonl")
	require.ErrorContains(t, err, "line 1: the checkpoint records no tokenizer")
}

func TestScoreMatchesTransformersOnStories(t *testing.T) {
	root := os.Getenv("LOGITLESS_DATA")
	if root == "" {
		t.Skip("LOGITLESS_DATA is not set")
	}
	dir, file := filepath.Join(root, "stories260K"), filepath.Join(t.TempDir(), "ids.jsonl")
	var want struct {
		IDs      []json.RawMessage
		LogProbs [][]float64
	}
	require.NoError(t, json.Unmarshal([]byte(read(t, filepath.Join(dir, "expected.json"))), &want))
	var lines string
	for _, ids := range want.IDs {
		lines += `{"ids": ` + string(ids) + "}\n"
	}
	write(t, file, lines)
	got := logProbsOf(t, toygpt(t, "score -model", dir, file))
	require.Len(t, got, len(want.LogProbs))
	for i := range got {
		require.InDeltaSlice(t, want.LogProbs[i], got[i], 1e-4)
	}
}

func TestRewards(t *testing.T) {
	half := task{answer: "0.5"}
	for completion, want := range map[string][3]float64{" 0.5\n": {1, 1, 1}, "0.50": {0, 1, 1}, "is 0.5": {0, 1, 0}, ".5": {0, 0, 1}, "": {0, 0, 0}} {
		got := [3]float64{rewards["exact"](half, completion), rewards["contains"](half, completion), rewards["number"](half, completion)}
		assert.Equal(t, want, got, completion)
	}
	assert.True(t, math.IsNaN(rewards["number"](task{answer: "half"}, "0.5")))
}

// FuzzTasks requires every task that is accepted to fit the context and to decode to its own text.
func FuzzTasks(f *testing.F) {
	f.Add(sums())
	f.Add("\uFEFF{\"prompt\": 1e2, \"answer\": -0.50}\r\n\r\n")
	path, tokens := filepath.Join(f.TempDir(), "tasks.jsonl"), tokenizers["bytes"]
	f.Fuzz(func(t *testing.T, text string) {
		write(t, path, text)
		tasks, err := readTasks(path, tokens, 16, true)
		if err != nil {
			require.ErrorContains(t, err, path)
			return
		}
		require.NotEmpty(t, tasks)
		for _, task := range tasks {
			require.NotEmpty(t, task.promptIDs)
			require.LessOrEqual(t, len(task.promptIDs)+len(task.answerIDs), 16)
			require.Equal(t, task.answer, tokens.decode(task.answerIDs))
		}
	})
}
