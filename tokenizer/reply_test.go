package tokenizer_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/tokenizer"
)

func TestParseReply(t *testing.T) {
	const (
		call  = `{"name": "f", "arguments": {"z": "1", "a": [true, 2.5]}}`
		calls = `"tool_calls":[{"type":"function","function":{"name":"f","arguments":{"z":"1","a":[true,2.5]}}}]`
		xml   = "<function=f>\n<parameter=z>\n1\n</parameter>\n<parameter=a>\n[True, 2.5]\n</parameter>\n</function>"
		tool  = `{"function": {"name": "f", "parameters": {"properties": {"z": {"type": ["string", "null"]}}}}}`
	)
	tok := fixture(t, byteLevel)
	parse := func(tok *tokenizer.Tokenizer, prompt, text string) string {
		o := options{Tools: []json.RawMessage{[]byte(tool)}}
		m := tok.ParseReply(encode(t, tok, prompt), encode(t, tok, text), o)
		data, err := json.Marshal(m)
		require.NoError(t, err)
		return strings.TrimSuffix(strings.TrimPrefix(string(data), `{"role":"assistant","content":`), "}")
	}
	for text, want := range map[string]string{
		" Hi<|im_end|>":               `"Hi"`,
		"<think>\nHm\n</think>\n\nHi": `"Hi","reasoning_content":"Hm"`,
		"<think>cut off":              `"","reasoning_content":"cut off"`,
		"Hi\n<tool_call>\n" + call + "\n</tool_call><|endoftext|>": `"Hi",` + calls,
		"<tool_call>\n" + xml + "\n</tool_call>":                   `"",` + calls,
		"[TOOL_CALLS] [" + call + "]":                              `"",` + calls,
		`[TOOL_CALLS]f[ARGS]{"z": "1", "a": [true, 2.5]}`:          `"",` + calls,
		"<|tool_call|>[" + call + "]<|/tool_call|>":                `"",` + calls,

		`<|tool_call_start|>[f(z='1', a=[True, 2.5])]<|tool_call_end|>`: `"",` + calls,
		`<function_calls>f(z="1", a=[true, 2.5])</function_calls>`:      `"",` + calls,
	} {
		assert.Equal(t, want, parse(tok, "a", text), text)
	}
	assert.Equal(t, `"Hi","reasoning_content":"Hm"`, parse(tok, "a<think>\n", "Hm</think>Hi"))
	llama := load(t, withTemplate(t, byteLevel, `{"name": "{{ name }}", "parameters": {{ arguments }}}`))
	assert.Equal(t, `"",`+calls, parse(llama, "a", strings.Replace(call, "arguments", "parameters", 1)))

	for _, text := range []string{
		call, "<tool_call>" + call, "<tool_call></tool_call>", `<tool_call>{"name": "f"</tool_call>`,
		`<tool_call>{"name": "f", "arguments": 1}</tool_call>`, "<tool_call><function=f>a</function></tool_call>",
		"<function_calls>f(1)</function_calls>", "[TOOL_CALLS]f[ARGS]{} and more",
	} {
		m := tok.ParseReply(nil, encode(t, tok, text+"<tool_call>"+call+"</tool_call>"), options{})
		assert.Equal(t, text, m.Content)
		assert.Len(t, m.ToolCalls(), 1)
	}
	thought := encode(t, tok, "<think><tool_call>"+call+"</tool_call>")
	assert.Empty(t, tok.ParseReply(nil, thought, options{}).ToolCalls())
}

func TestAnArgumentStaysTextIfAnyOfItsTypesIsString(t *testing.T) {
	const xml = "<tool_call><function=f><parameter=zip>\n10115\n</parameter></function></tool_call>"
	tok := fixture(t, byteLevel)
	for schema, want := range map[string]string{
		`{"anyOf": [{"type": "string"}, {"type": "null"}]}`:  `{"zip":"10115"}`,
		`{"oneOf": [{"type": "null"}, {"type": "string"}]}`:  `{"zip":"10115"}`,
		`{"anyOf": [{"type": "integer"}, {"type": "null"}]}`: `{"zip":10115}`,
	} {
		tool := `{"name": "f", "parameters": {"properties": {"zip": ` + schema + `}}}`
		calls := tok.ParseReply(nil, encode(t, tok, xml), options{Tools: []json.RawMessage{[]byte(tool)}}).ToolCalls()
		require.Len(t, calls, 1)
		assert.JSONEq(t, want, string(calls[0].Arguments), schema)
	}
}

// FuzzParseReply requires a message that a template can take, whatever a model writes.
func FuzzParseReply(f *testing.F) {
	tok := fixture(f, byteLevel)
	f.Add(`<think>a</think><function_calls>f(a={'b': (1, "\x41")})</function_calls>`)
	f.Add("<tool_call><function=f><parameter=a>array([1], dtype=object)</parameter></function></tool_call>")
	f.Fuzz(func(t *testing.T, text string) {
		m := tok.ParseReply(nil, encode(t, tok, strings.ToValidUTF8(text, "")), options{})
		_, err := json.Marshal(m)
		require.NoError(t, err)
		require.Equal(t, m.Extra["tool_calls"] != nil, len(m.ToolCalls()) > 0)
	})
}
