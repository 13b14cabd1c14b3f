package data_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/data"
)

func TestTasks(t *testing.T) {
	e := encoderOf(t, byteLevel, brief)
	cases := []struct{ row, prompt, answer string }{
		{`{"prompt":"1+1=","answer":2.0,"more":[1.50]}`, "1+1=", "2"},
		{`{"prompt":"1+1=","answer":[{"for":"a reward program"}]}`, "1+1=", ""},
		{`{"messages":[` + hi + `,` + yes + `]}`, "u:Hi<|im_end|>a:", "Yes"},
		{`{"messages":[` + hi + `,` + yes + `],"answer":"Yes"}`, "u:Hi<|im_end|>a:", "Yes"},
		{`{"prompt":[` + hi + `,` + yes + `],"answer":"5"}`, "u:Hi<|im_end|>a:Yes", "5"},
		{`{"prompt":[` + hi + `],"completion":[` + yes + `],"tools":[1]}`, "[1]u:Hi<|im_end|>a:", "Yes"},
		{`{"prompt":[` + hi + `],"reward_model":{"ground_truth":"5"}}`, "u:Hi<|im_end|>a:", "5"},
	}
	var rows []string
	for _, c := range cases {
		rows = append(rows, c.row)
	}
	tasks, err := e.Tasks(rowsOf(rows...))
	require.NoError(t, err)
	require.Len(t, tasks, len(cases))
	for i, task := range tasks {
		assert.Equal(t, i+1, task.ID)
		assert.Equal(t, cases[i].prompt, e.Tokenizer.Decode(task.Prompt))
		assert.Equal(t, cases[i].answer, task.Answer)
		assert.Equal(t, cases[i].row, string(task.Fields))
		require.Equal(t, i >= 2, task.Chat != nil)
		if task.Chat != nil {
			again, err := e.Tokenizer.EncodeChat(task.Chat.Messages, task.Chat.Options)
			require.NoError(t, err)
			assert.Equal(t, task.Prompt, again)
		}
	}
}

func TestASolutionIsDroppedOnlyOnRequest(t *testing.T) {
	e := encoderOf(t, byteLevel, brief)
	rows := rowsOf(`{"messages": [` + hi + `, ` + yes + `], "answer": "5"}`)
	_, err := e.Tasks(rows)
	assert.ErrorContains(t, err, "rows, row 1: the chat ends with a message from the assistant")
	e.HasSolutions = true
	tasks, err := e.Tasks(rows)
	require.NoError(t, err)
	assert.Equal(t, "u:Hi<|im_end|>a:", e.Tokenizer.Decode(tasks[0].Prompt))
	assert.Equal(t, "5", tasks[0].Answer)
}

func TestAToolCallIsNoAnswerToCompareWith(t *testing.T) {
	const call = `{"role": "assistant", "content": null, "tool_calls": [{"name": "f", "arguments": {}}]}`
	for _, row := range []string{
		`{"messages": [` + hi + `, ` + call + `]}`,
		`{"prompt": [` + hi + `], "completion": [` + call + `]}`,
	} {
		e := encoderOf(t, byteLevel, brief)
		_, err := e.Tasks(rowsOf(row))
		require.NoError(t, err, "a program can score it")
		e.CheckAnswer = func(string) error { return nil }
		_, err = e.Tasks(rowsOf(row))
		assert.ErrorContains(t, err, "rows, row 1: the answer is a tool call")
	}
}

func TestChoicesBecomeCandidates(t *testing.T) {
	e := encoderOf(t, sentencePiece, "")
	tasks, err := e.Tasks(data.Read(write(t, "a.csv", "prompt,choices\n<s>a,\"['the', 7]\"\nb,\n")))
	require.NoError(t, err)
	the, _ := e.Tokenizer.ID("▁the")
	seven, _ := e.Tokenizer.ID("7")
	assert.Equal(t, []int{the, seven}, tasks[0].Candidates)
	assert.Empty(t, tasks[1].Candidates)
	assert.Equal(t, "<s> a", e.Tokenizer.Decode(tasks[0].Prompt))
}

func TestBadTasksAreRefused(t *testing.T) {
	e := encoderOf(t, byteLevel, brief)
	e.CheckAnswer = func(answer string) error {
		if answer == "" {
			return errors.New("the answer is empty")
		}
		return nil
	}
	for row, want := range map[string]string{
		`{"prompt": "a"}`:               `"answer" is missing`,
		`{"prompt": "a", "answer": ""}`: "the answer is empty",

		`{"prompt": "a", "answer": "A", "choices": ["A", "B7"]}`:    `the choice "B7" has 2 tokens, want one`,
		`{"prompt": "a", "answer": "A", "choices": ["A", "A"]}`:     `the choice "A" is there twice`,
		`{"prompt": "a", "answer": 0, "choices": ["A", "B"]}`:       `the answer "0" is none of the choices`,
		`{"answer": 1, "prompt": ` + strings.Repeat("1", 300) + `}`: "the prompt has 300 tokens, which leaves no room",
	} {
		_, err := e.Tasks(rowsOf(`{"prompt": "a", "answer": 1}`, row))
		assert.ErrorContains(t, err, "rows, row 2: "+want)
	}
}

func TestASpaceAtAPromptsEndIsWarnedOf(t *testing.T) {
	e := encoderOf(t, byteLevel, "")
	var warnings []string
	e.Warn = func(message string) { warnings = append(warnings, message) }
	_, err := e.Tasks(rowsOf(`{"prompt": "a"}`, `{"prompt": "b "}`, `{"prompt": "c "}`))
	require.NoError(t, err)
	require.Len(t, warnings, 1)
	assert.Contains(t, warnings[0], "rows, row 2: the prompt ends in a space")
}

func TestIDs(t *testing.T) {
	e := encoderOf(t, byteLevel, brief)
	ids, err := e.IDs(rowsOf(`{"ids": [64, "65"], "text": "x"}`, `{"text": "a<|im_end|>"}`, chatOf(hi, yes)))
	require.NoError(t, err)
	assert.Equal(t, []int{64, 65}, ids[0])
	assert.Equal(t, []int{64, 442}, ids[1])
	assert.Equal(t, "u:Hi<|im_end|>a:Yes<|im_end|>a:", e.Tokenizer.Decode(ids[2]))
	for row, want := range map[string]string{
		`{"tokens": [1]}`:   `it has none of "ids", "text" and "messages"`,
		`{"ids": "1,2"}`:    `"ids" is "1,2", want a list`,
		`{"ids": []}`:       "it has no tokens",
		`{"ids": [1, 447]}`: "id 447 at position 1 is outside the vocabulary of 447",
		`{"ids": [1, 2.5]}`: `id "2.5" at position 1 is not a whole number`,

		`{"text": ` + strings.Repeat("1", 301) + `}`: "it has 301 tokens, but the model's context is 300",
		`{"text": "a", "messages": [` + hi + `]}`:    `it has both "text" and "messages"`,
	} {
		_, err := e.IDs(rowsOf(row))
		assert.ErrorContains(t, err, "rows, row 1: "+want)
	}
	_, err = data.Encoder{}.IDs(rowsOf(`{"ids": [1]}`, `{"text": "a"}`))
	assert.ErrorIs(t, err, data.ErrNoTokenizer)
	assert.ErrorContains(t, err, "row 2")
}

func TestATaskKnowsThatItsPromptOpensReasoning(t *testing.T) {
	for opening, want := range map[string]bool{"": false, "<think>\n": true, "<think></think>": false} {
		e := encoderOf(t, byteLevel, brief+"{% if add_generation_prompt %}"+opening+"{% endif %}")
		tasks, err := e.Tasks(rowsOf(`{"messages":[{"role":"user","content":"Use <think>"}],"answer":"5"}`))
		require.NoError(t, err)
		assert.Equal(t, want, tasks[0].InReasoning, opening)
	}
}
