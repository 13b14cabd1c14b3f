package tokenizer

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/logitless/logitless/internal/ordered"
)

const (
	openReasoning  = "<think>"
	closeReasoning = "</think>"
)

// tags are what a family writes around its tool calls.
type tags struct{ open, close string }

var callTags = []tags{
	{"<tool_call>", "</tool_call>"},              // Qwen, SmolLM
	{"<|tool_call_start|>", "<|tool_call_end|>"}, // LFM2
	{"<|tool_call|>", "<|/tool_call|>"},          // Phi-4-mini
	{"<function_calls>", "</function_calls>"},    // OLMo 3
	{"[TOOL_CALLS]", ""},                         // Mistral: up to the next call, or to the end
}

// ParseReply turns the ids that a model generated after prompt into the assistant's message. reply may hold its end
// token. A <think> block becomes the message's [Message.Reasoning], and calls in the syntax of any supported family
// become its [Message.ToolCalls]. A call that does not parse stays in the content. o is what prompt was encoded with:
// its tools give the types of arguments where the syntax has none.
func (t *Tokenizer) ParseReply(prompt, reply []int, o ChatOptions) Message {
	if last := len(reply) - 1; last >= 0 && t.endsReply(reply[last]) {
		reply = reply[:last]
	}
	const tokensOfOpening = 16 // enough for <think> and white space, byte by byte
	prompt = prompt[max(len(prompt)-tokensOfOpening, 0):]
	reasoning, content := cutReasoning(t.Decode(prompt), t.DecodeAfter(prompt, reply))
	content, calls := cutCalls(content, o.Tools)
	if len(calls) == 0 && t.writesBareCalls() {
		content, calls = cutBareCall(content)
	}
	m := Message{Role: assistant, Content: strings.TrimSpace(content)}
	if reasoning != "" || len(calls) > 0 {
		m.Extra = map[string]json.RawMessage{}
	}
	if reasoning != "" {
		m.Extra[reasoningKeys[0]] = ordered.String(reasoning)
	}
	if len(calls) > 0 {
		m.Extra["tool_calls"] = callsAsJSON(calls)
	}
	return m
}

// endsReply holds for any special token that is no part of the reply's own syntax, since models have several ends.
func (t *Tokenizer) endsReply(id int) bool {
	if id < 0 || id >= len(t.tokens) || !t.tokens[id].special {
		return false
	}
	name := t.tokens[id].text
	closesCall := slices.ContainsFunc(callTags, func(t tags) bool { return t.close == name })
	return !closesCall && name != closeReasoning
}

// cutReasoning splits a reply at the end of a block that it or its prompt opens. One that never closes takes it all.
func cutReasoning(prompt, reply string) (reasoning, content string) {
	inside, opened := strings.CutPrefix(strings.TrimSpace(reply), openReasoning)
	if !opened && !strings.HasSuffix(strings.TrimSpace(prompt), openReasoning) {
		return "", reply
	}
	reasoning, content, _ = strings.Cut(inside, closeReasoning)
	return strings.TrimSpace(reasoning), content
}

// cutCalls takes the calls that stand between tags out of text.
func cutCalls(text string, tools []json.RawMessage) (content string, calls []ToolCall) {
	for _, tags := range callTags {
		parts := strings.Split(text, tags.open)
		for i, part := range parts[1:] {
			body, after, closed := part, "", true
			if tags.close != "" {
				body, after, closed = strings.Cut(part, tags.close)
			}
			found := parseCalls(strings.TrimSpace(body), tools)
			if closed && len(found) > 0 {
				calls = append(calls, found...)
				parts[i+1] = after
			} else {
				parts[i+1] = tags.open + part
			}
		}
		text = strings.Join(parts, "")
	}
	return text, calls
}

// writesBareCalls reports whether the template is of Llama 3's kind, where a call is a reply of JSON without tags.
func (t *Tokenizer) writesBareCalls() bool {
	chosen, err := t.templates.choose(true)
	return err == nil && strings.Contains(chosen.source, `"parameters": `)
}

func cutBareCall(text string) (content string, calls []ToolCall) {
	body := strings.TrimPrefix(strings.TrimSpace(text), "<|python_tag|>")
	calls = parseJSONCalls(body)
	if len(calls) == 0 {
		return text, nil
	}
	return "", calls
}
