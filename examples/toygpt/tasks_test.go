package main

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEveryFormOfATaskFileGivesTheSameRun(t *testing.T) {
	workspace(t)
	const line = "sft -steps 2 " + small + "-out "
	toygpt(t, line+"clean sums.jsonl")
	task := regexp.MustCompile(`{"prompt": "(.*)", "answer": "(.*)"}`)
	for i, c := range []struct{ args, text string }{
		{"a.jsonl", "\uFEFF" + task.ReplaceAllString(sums(),
			"{\r\n\"prompt\": \"$1\",\r\n\"answer\": $2.0, \"Answer\": 0}\r\n")},
		{"a.json", "[" + strings.TrimSuffix(task.ReplaceAllString(sums(), "$0,"), ",\n") + "]"},
		{"a.csv", "prompt,answer\n" + task.ReplaceAllString(sums(), "$1,$2")},
		{"a.csv -prompt-column question -answer-column sum", "sum;question\n" + task.ReplaceAllString(sums(), "$2;$1")},
	} {
		write(t, strings.Fields(c.args)[0], c.text)
		toygpt(t, fmt.Sprint(line, i, " ", c.args))
		requireSameRun(t, "clean", fmt.Sprint(i))
	}

	write(t, "windows.txt", "\uFEFF"+strings.ReplaceAll(read(t, "text.txt"), "\n", "\r\n"))
	toygpt(t, "pretrain -steps 2 "+small+"-out unix text.txt")
	toygpt(t, "pretrain -steps 2 "+small+"-out windows windows.txt")
	requireSameRun(t, "unix", "windows")
}

func TestBadLinesAreNamedBeforeTraining(t *testing.T) {
	workspace(t)
	toygpt(t, "sft -steps 1 -out model "+small+"sums.jsonl")
	const sft, rl, score = "sft -model model -out run", "rl -model model -out run", "score -model model"
	for _, c := range []struct{ command, line, want string }{
		{sft, `{"prompt": "1+1="`, "unexpected end of JSON"},
		{sft, `["1+1=", "2"]`, "want one JSON object"},
		{sft, `{"prompt": "1+1="}`, `"answer" is missing; the fields are ["prompt"]; -answer-column names the field`},
		{sft, `{"prompt": "1+1=", "answer": [2]}`, `"answer" is [2], want a string or a number`},
		{sft, `{"prompt": "", "answer": 2}`, "the prompt is empty"},
		{sft, "{\"prompt\": \"caf\xe9\", \"answer\": 2}", "not UTF-8 text"},
		{sft, `{"prompt": "1+1=", "answer": "two, of course"}`, "the prompt and answer have 19 tokens"},
		{sft, `{"messages": [], "answer": 2}`, `"messages" is empty`},
		{sft, `{"messages": ["hi"], "answer": 2}`, `messages[0] is "hi", want {"role"`},
		{sft, `{"messages": [{"role": "user", "content": "hi"}], "answer": 2}`, "tokenizer: model has no chat template"},
		{"pretrain -out run", "\x00", "not UTF-8 text"},
		{rl, `{"prompt": "what is 1 plus 1?", "answer": 2}`,
			"the prompt has 17 tokens, which leaves no room in the model's context of 16"},
		{rl + " sums.jsonl -eval", `{"question": "1+1="}`, `"prompt" is missing`},
		{rl + " -reward number", `{"prompt": "1+1=", "answer": "two"}`, `the reward number cannot use the answer "two"`},
		{rl + " -reward contains", `{"prompt": "1+1=", "answer": ""}`, `the reward contains cannot use the answer ""`},
		{score, `{"tokens": [1]}`, `it has none of "ids", "text" and "messages"`},
		{score, `{"ids": "1,2"}`, `"ids" is "1,2", want a list`},
		{score, `{"ids": []}`, "it has no tokens"},
		{score, `{"ids": [1, 257]}`, "id 257 at position 1 is outside the vocabulary of 257"},
		{score, `{"ids": [1, 2.5]}`, `id "2.5" at position 1 is not a whole number`},
		{score, `{"text": "what is 1 plus 1?"}`, "it has 17 tokens, but the model's context is 16"},
		{"tokenize -model model", `{"question": "a"}`, `it has none of "ids", "text" and "messages"`},
	} {
		write(t, "bad.jsonl", `{"prompt": "1", "answer": 1, "text": "1"}`+"\n\n"+c.line)
		stdout, _, err := try(t, c.command, "bad.jsonl")
		assert.ErrorContains(t, err, "bad.jsonl, line 3: "+c.want)
		assert.Empty(t, stdout)
	}
	require.NoDirExists(t, "run")
}

func TestAMisspeltColumnIsRefusedEvenIfAnotherWouldDo(t *testing.T) {
	workspace(t)
	toygpt(t, "sft -steps 1 -out model "+small+"sums.jsonl")
	write(t, "both.jsonl", `{"prompt": "1+1=", "messages": [], "answer": "2"}`)
	for _, flag := range []string{"-prompt-column", "-messages-column", "-answer-column"} {
		_, _, err := try(t, "rl -model model -out run -max-tokens 2 -reward-command cat both.jsonl", flag, "typo")
		assert.ErrorContains(t, err,
			`both.jsonl, line 1: "typo" is missing; the fields are ["prompt" "messages" "answer"]`, flag)
	}
}
