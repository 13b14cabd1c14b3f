package data_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/data"
	"github.com/logitless/logitless/tokenizer"
)

const (
	hi       = `{"role": "user", "content": "Hi"}`
	yes      = `{"role": "assistant", "content": "Yes"}`
	hiYes    = "u:Hi|a:«Yes|»"
	callOfF  = `u:Hi|a:«<tool_call>{"name": "f", "arguments": {"z": 1, "a": null}}</tool_call>|»`
	function = `{"name": "f", "arguments": {"z": 1, "a": null}}`
	packed   = `{"name": "f", "arguments": "{\"z\":1,\"a\":null}"}`
)

func chatOf(messages ...string) string { return `{"messages": [` + strings.Join(messages, ", ") + `]}` }

func replyWith(keys string) string { return chatOf(hi, `{"role": "assistant", `+keys+`}`) }

func TestLayouts(t *testing.T) {
	e := encoderOf(t, byteLevel, brief)
	for row, want := range map[string]string{
		chatOf(hi, yes, hi, yes):                                    hiYes + hiYes,
		chatOf(hi, yes, hi):                                         hiYes,
		chatOf(yes, hi, yes):                                        "a:«Yes|»" + hiYes,
		`{"prompt": "1+1=", "answer": 2}`:                           "1+1=«2|»",
		`{"prompt": "1<2?", "answer": true}`:                        "1<2?«true|»",
		`{"prompt": "1+1=", "completion": "2"}`:                     "1+1=«2|»",
		`{"prompt": "[{'a': 1}]", "answer": "2"}`:                   "[{'a': 1}]«2|»",
		`{"prompt": [` + hi + `], "completion": [` + yes + `]}`:     hiYes,
		`{"prompt": "Hi", "completion": [` + yes + `]}`:             hiYes,
		`{"prompt": "Hi", "messages": [` + hi + `, ` + yes + `]}`:   hiYes,
		`{"messages": [` + hi + `], "answer": "Yes"}`:               hiYes,
		`{"messages": [` + hi + `, ` + yes + `], "answer": "y"}`:    hiYes,
		`{"prompt": [` + hi + `, ` + yes + `], "answer": "!"}`:      "u:Hi|a:«Yes!|»",
		`{"instruction": "Hi", "input": "", "output": "Yes"}`:       hiYes,
		`{"instruction": "Hi", "input": "you", "output": "Yes"}`:    "u:Hi\n\nyou|a:«Yes|»",
		chatOf(hi, `{"role": "Assistant", "content": "Yes"}`):       hiYes,
		chatOf(hi, yes[:len(yes)-1]+`, "weight": 0}`, hi, yes):      "u:Hi|a:Yes|" + hiYes,
		replyWith(`"content": 42, "tool_calls": null`):              "u:Hi|a:«42|»",
		replyWith(`"content": [{"type": "text", "text": "Yes"}]`):   hiYes,
		replyWith(`"content": "Yes", "reasoning_content": "Hm"`):    "u:Hi|a:«<think>Hm</think>Yes|»",
		replyWith(`"content": "Yes", "thinking": "Hm"`):             "u:Hi|a:«<think>Hm</think>Yes|»",
		replyWith(`"tool_calls": [` + function + `]`):               callOfF,
		replyWith(`"tool_calls": [{"function": ` + packed + `}]`):   callOfF,
		replyWith(`"content": null, "function_call": ` + function):  callOfF,
		`{"messages": [` + hi + `], "answer": "Yes", "tools": [1]}`: "[1]" + hiYes,

		`{"prompt": [` + hi + `], "reward_model": {"ground_truth": "Yes"}}`:                  hiYes,
		`{"messages": [` + hi + `], "answer": "Yes", "chat_template_kwargs": {"note": "N"}}`: "N" + hiYes,

		fmt.Sprintf(`{"system": "S", "tools": "[1]", "conversations": [{"from": "human", "value": "Hi"},
			{"from": "function_call", "value": %q}, {"from": "observation", "value": {"r": 1}},
			{"from": "gpt", "value": "Yes"}]}`, function): "[1]s:S|" + callOfF + `t:{"r": 1}|a:«Yes|»`,
	} {
		assert.Equal(t, want, taught(t, e, rowsOf(row)), row)
	}
}

func TestAToolsListOfRecordsIsKeptWhole(t *testing.T) {
	e := encoderOf(t, byteLevel, brief)
	for content, want := range map[string]string{
		`[{"text": "a", "by": "b"}]`:             `[{"text": "a", "by": "b"}]`,
		`[]`:                                     `[]`,
		`[{"text": "a", "image": null}]`:         "a",
		`[{"type": "text", "text": "a", "n":1}]`: "a",
	} {
		row := chatOf(hi, `{"role": "tool", "content": `+content+`}`, yes)
		assert.Equal(t, "u:Hi|t:"+want+"|a:«Yes|»", taught(t, e, rowsOf(row)))
	}
}

func TestChatsInCellsAndInParquet(t *testing.T) {
	e := encoderOf(t, byteLevel, brief)
	for _, cell := range []string{
		"[" + hi + ", " + yes + "]",
		`[{'role': 'user', 'content': 'Hi', 'name': None}, {'role': 'assistant', 'content': "Yes"}]`,
		"[{'content': 'Hi', 'role': 'user', 'tool_calls': array([], dtype=object)}\n" +
			" {'content': 'Yes', 'role': 'gpt'}]",
	} {
		for _, column := range []string{"messages", "prompt"} {
			path := write(t, "a.csv", column+",answer\n\""+strings.ReplaceAll(cell, `"`, `""`)+"\",\n")
			assert.Equal(t, hiYes, taught(t, e, data.Read(path)), cell)
		}
	}
	assert.Equal(t, `u:Hi|a:«<tool_call>{"name": "f", "arguments": {"z": "x", "a": 1.0}}</tool_call>|»`+"\n"+
		`u:Hi|a:«<tool_call>{"name": "f", "arguments": {"b": 2}}</tool_call>|»`,
		taught(t, e, data.Read("testdata/chats.parquet")))
}

func TestSettingsOfAnEncoder(t *testing.T) {
	e := encoderOf(t, byteLevel, brief)
	e.System, e.LastTurn = "S", true
	assert.Equal(t, "s:S|u:Hi|a:Yes|"+hiYes+"\ns:own|"+hiYes,
		taught(t, e, rowsOf(chatOf(hi, yes, hi, yes), chatOf(`{"role": "system", "content": "own"}`, hi, yes))))

	e = encoderOf(t, byteLevel, brief)
	e.Chat, e.PromptColumn, e.MessagesColumn, e.AnswerColumn = true, "q", "m", "a.b"
	assert.Equal(t, hiYes+"\n"+hiYes,
		taught(t, e, rowsOf(`{"q": "Hi", "a": {"b": "Yes"}}`, `{"m": [`+hi+`], "a": {"b": "Yes"}}`)))
}

func TestPlainPromptAndAnswerAreOneText(t *testing.T) {
	e := encoderOf(t, sentencePiece, "")
	for _, c := range []struct{ prompt, answer, want string }{
		{"It is", " the result", "<s> It is« the result</s>»"},
		{"It is t", "he result", "<s> It is« the result</s>»"},
		{"<s>[INST] a", "b.", "<s> [INST] a«b.</s>»"},
	} {
		row := fmt.Sprintf(`{"prompt": %q, "answer": %q}`, c.prompt, c.answer)
		assert.Equal(t, c.want, taught(t, e, rowsOf(row)))
		examples, err := e.Examples(rowsOf(row))
		require.NoError(t, err)
		item, err := examples.Item(0)
		require.NoError(t, err)
		want, err := e.Tokenizer.Encode(strings.TrimPrefix(c.prompt, "<s>") + c.answer + "</s>")
		require.NoError(t, err)
		assert.Equal(t, want, item[0].IDs)
	}
	examples, err := e.Examples(rowsOf(`{"prompt": "a", "answer": "</s>"}`))
	require.NoError(t, err)
	assert.Greater(t, examples.LongestReply(), 2, "the name of a token stays text in an answer")
}

func TestNothingIsDroppedInSilence(t *testing.T) {
	e := encoderOf(t, byteLevel, `{% for m in messages if m.role in ['user', 'assistant'] %}{{ m.role[0] }}:
		{{- m.content.split('</think>')[-1] }}<|im_end|>{% endfor %}{% if add_generation_prompt %}a:{% endif %}`)
	for row, part := range map[string]string{
		replyWith(`"content": "", "tool_calls": [` + function + `]`): "tool calls",
		chatOf(hi, yes, `{"role": "tool", "content": "1"}`, yes):     `messages with the role "tool"`,
		chatOf(`{"role": "system", "content": "1"}`, hi, yes):        `messages with the role "system"`,
	} {
		e.Warn = func(string) {}
		_, err := e.Examples(rowsOf(row))
		assert.ErrorContains(t, err, "the model's chat template leaves out "+part)
	}
	for row, part := range map[string]string{
		replyWith(`"content": "Yes", "reasoning": "Hm"`):            "the assistant's reasoning",
		replyWith(`"content": "<think>Hm</think>Yes"`):              "the assistant's reasoning",
		`{"messages": [` + hi + `], "answer": "Yes", "tools": [1]}`: "the row's tools",
	} {
		e.Warn = nil
		_, err := e.Examples(rowsOf(row))
		assert.ErrorContains(t, err, "leaves out "+part)

		var warnings []string
		e.Warn = func(message string) { warnings = append(warnings, message) }
		assert.Equal(t, hiYes+"\n"+hiYes, taught(t, e, rowsOf(row, row)))
		assert.Equal(t, []string{"rows, row 1: the model's chat template leaves out " + part}, warnings)
	}
}

func TestArgumentsUnderAnotherKeyAreRefused(t *testing.T) {
	e := encoderOf(t, byteLevel, brief)
	for _, key := range []string{"parameters", "args", "input"} {
		_, err := e.Examples(rowsOf(replyWith(`"tool_calls": [{"name": "f", "` + key + `": {"a": 1}}]`)))
		assert.ErrorContains(t, err, `has "`+key+`", want "arguments"`)
	}
}

func TestAnAnswerCannotContinueAToolCall(t *testing.T) {
	const call = `{"role": "assistant", "tool_calls": [{"name": "f", "arguments": {}}]}`
	_, err := encoderOf(t, byteLevel, brief).Examples(rowsOf(`{"prompt": [` + hi + `,` + call + `], "answer": "Yes"}`))
	require.ErrorContains(t, err, "row 1: the prompt ends with a tool call")
}

func TestTextThatATemplateDropsBesideACallIsNamed(t *testing.T) {
	e := encoderOf(t, byteLevel, strings.Replace(brief, "m.content or ''", "m.content if not m.tool_calls", 1))
	assert.Equal(t, callOfF, taught(t, e, rowsOf(replyWith(`"content": "", "tool_calls": [`+function+`]`))))
	_, err := e.Examples(rowsOf(replyWith(`"content": "Wait", "tool_calls": [` + function + `]`)))
	assert.ErrorContains(t, err, "leaves out the text beside a tool call")
}

func TestPackedArgumentsStayWhereTheTemplateWritesThem(t *testing.T) {
	e := encoderOf(t, byteLevel, strings.Replace(brief, "call.function | tojson",
		"call.function.name }}{{ call.function.arguments", 1))
	assert.Equal(t, `u:Hi|a:«<tool_call>f{"z":1,"a":null}</tool_call>|»`,
		taught(t, e, rowsOf(replyWith(`"tool_calls": [`+packed+`]`))))
}

func TestBadRowsAreRefusedWithTheirLine(t *testing.T) {
	e := encoderOf(t, byteLevel, brief)
	e.Model.Vocab = 443 // without <think>
	long := strings.Repeat("1", 300)
	for row, want := range map[string]string{
		`{"question": "a"}`:                         `"prompt" is missing; the fields are ["question"]`,
		`{"prompt": "a"}`:                           `"answer" is missing; the fields are ["prompt"]`,
		`{"prompt": {}, "answer": 1}`:               `"prompt" is {}, want a string`,
		`{"prompt": "", "answer": 1}`:               "the prompt is empty",
		`{"prompt": "a", "answer": [2]}`:            `"answer" is [2], want a string or a number`,
		`{"prompt": "a", "answer": "<think>"}`:      "id 443 at position 1 is outside the vocabulary of 443",
		`{"prompt": "a", "answer": ` + long + `}`:   "the prompt and answer have 302 tokens",
		`{"prompt": "a", "answer": [` + hi + `]}`:   `the last message in "answer" is from "user"`,
		`{"prompt": "[{'role': user}]"}`:            `"prompt" is "[{'role': user}]", want a list in JSON or as Python`,
		`{"messages": "Hi"}`:                        `"messages" is "Hi", want a list`,
		`{"instruction": "a", "history": [[1]]}`:    `a "history" beside an instruction`,
		chatOf():                                    `"messages" is empty`,
		chatOf(`"hi"`):                              `messages[0] is "hi", want {"role"`,
		chatOf(hi):                                  `the chat has no turn of the assistant to teach, and "answer"`,
		replyWith(`"content": null`):                `messages[1] is`,
		replyWith(`"content": [{"type": "image"}]`): `messages[1] is`,
		replyWith(`"tool_calls": [{}]`):             `message 1: the tool call {} has no "name"`,
	} {
		_, err := e.Examples(data.Read(write(t, "a.jsonl", chatOf(hi, yes)+"\n\n"+row+"\n{")))
		assert.ErrorContains(t, err, "a.jsonl, line 3: "+want)
	}
	_, err := encoderOf(t, byteLevel, "").Examples(rowsOf(replyWith(`"content": "Yes", "reasoning": "Hm"`)))
	assert.ErrorContains(t, err, "has no chat template")
	_, err = encoderOf(t, byteLevel, "{{ messages[0].content }}").Examples(rowsOf(chatOf(hi, yes)))
	assert.ErrorContains(t, err, "no turn of the assistant can be recognised")
}

func TestAMisspeltColumnIsRefusedEvenIfAnotherWouldDo(t *testing.T) {
	for i, kind := range []string{"prompt", "prompt", "answer"} {
		e := encoderOf(t, byteLevel, brief)
		*[]*string{&e.PromptColumn, &e.MessagesColumn, &e.AnswerColumn}[i] = "typo"
		_, err := e.Tasks(rowsOf(`{"prompt": "a", "messages": [` + hi + `], "answer": "2"}`))
		assert.ErrorContains(t, err, `rows, row 1: "typo" is missing; the fields are ["prompt" "messages" "answer"]`)
		var column *data.ColumnError
		require.ErrorAs(t, err, &column)
		assert.Equal(t, kind, column.Kind)
	}
}

func TestWhatExamplesKnow(t *testing.T) {
	e := encoderOf(t, byteLevel, strings.ReplaceAll(brief, "<|im_end|>", "<|endoftext|>"))
	rows := []string{`{"prompt": "1=", "answer": "111"}`, chatOf(hi, yes)}
	for i := range 50 {
		rows = append(rows, fmt.Sprintf(`{"prompt": "%02d", "answer": ""}`, i+50))
	}
	examples, err := e.Examples(rowsOf(rows...))
	require.NoError(t, err)
	var tokens, longest int
	for i := range examples.Len() {
		item, err := examples.Item(i)
		require.NoError(t, err)
		tokens += len(item[0].IDs)
		longest = max(longest, len(item[0].IDs))
		if i >= 2 {
			assert.Equal(t, fmt.Sprint(i+48), e.Tokenizer.Decode(item[0].IDs, tokenizer.SkipSpecial))
		}
	}
	assert.Equal(t, []int{52, tokens, longest, 4},
		[]int{examples.Len(), examples.Tokens(), examples.Longest(), examples.LongestReply()})
	assert.Equal(t, "<|im_end|><|endoftext|>", e.Tokenizer.Decode(examples.EndTokens()))

	heldOut, err := e.Tasks(rowsOf(`{"prompt": "1="}`, `{"prompt": "2="}`, chatOf(hi), chatOf(hi, yes, hi)))
	require.NoError(t, err)
	training, err := e.Tasks(rowsOf(rows...))
	require.NoError(t, err)
	assert.Equal(t, 2, examples.Repeated(heldOut))
	assert.Equal(t, 2, data.Repeated(heldOut, training))

	otherMask := slices.Concat([]string{`{"prompt": "1", "answer": "=111"}`}, rows[1:])
	for i, other := range [][]string{rows, rows[1:], otherMask} {
		again, err := e.Examples(rowsOf(other...))
		require.NoError(t, err)
		assert.Equal(t, i == 0, again.Digest() == examples.Digest())
	}
}
