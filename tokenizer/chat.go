package tokenizer

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/logitless/logitless/tokenizer/internal/template"
)

// ChatOptions changes how a chat is laid out. The zero value asks for the assistant's next turn.
type ChatOptions struct {
	// NoGenerationPrompt leaves out the opening of the assistant's turn at the end.
	NoGenerationPrompt bool
	// TrustMessages makes the name of a special token in a message, a tool or a variable become that token,
	// as transformers does by default. Without it, such a name stays text.
	TrustMessages bool
	// Tools are the JSON schemas of the tools that the assistant may call.
	Tools []json.RawMessage
	// Variables are further settings that the template reads, such as Qwen3's enable_thinking. It sees their JSON.
	Variables map[string]any
}

// HasChatTemplate reports whether the tokenizer can lay out a chat.
func (t *Tokenizer) HasChatTemplate() bool { return len(t.templates.byName) > 0 }

// RenderChat returns the text in which the model's chat template lays out messages.
// Use EncodeChat for the ids: in this text, a message's words cannot be told from the template's.
func (t *Tokenizer) RenderChat(messages []Message, o ChatOptions) (string, error) {
	o.TrustMessages = true
	text, err := t.render(messages, noReply, o)
	return unescape(text), err
}

// EncodeChat returns the ids of messages, laid out by the model's chat template.
func (t *Tokenizer) EncodeChat(messages []Message, o ChatOptions) ([]int, error) {
	text, err := t.render(messages, noReply, o)
	if err != nil {
		return nil, err
	}
	return t.encode(piece{text, textStart}, unbrokenSpecials)
}

// EncodeAfterReply continues a chat without encoding any of it again. reply holds the ids that the model generated
// after history, with its end token unless it was cut off. The result is what to append to them: what is missing of
// the end of that turn, the messages in next, and the opening of the assistant's next turn.
func (t *Tokenizer) EncodeAfterReply(history []Message, reply []int, next []Message, o ChatOptions) ([]int, error) {
	text, err := t.render(slices.Concat(history, []Message{{Role: "assistant"}}, next), len(history), o)
	if err != nil {
		return nil, err
	}
	_, after, _ := strings.Cut(text, placeholder)
	ids, err := t.encode(piece{after, midPiece}, unbrokenSpecials)
	if err != nil || len(reply) == 0 {
		return ids, err
	}
	return t.withoutEndToken(ids, reply[len(reply)-1]), nil
}

// withoutEndToken drops the start of ids, if that is the added token last, perhaps after white space.
func (t *Tokenizer) withoutEndToken(ids []int, last int) []int {
	i := slices.Index(ids, last)
	if i < 0 || !t.tokens[last].added || strings.TrimSpace(t.Decode(ids[:i])) != "" {
		return ids
	}
	return ids[i+1:]
}

const noReply = -1

// render returns the escaped text of a chat. The message with the index reply gets the placeholder as its content.
func (t *Tokenizer) render(messages []Message, reply int, o ChatOptions) (string, error) {
	chosen, noTemplate := t.templates.choose(len(o.Tools) > 0)
	variables, badChat := t.chatVariables(messages, o)
	if err := cmp.Or(noTemplate, badChat); err != nil {
		return "", fmt.Errorf("tokenizer: %w", err)
	}
	if reply != noReply {
		variables["messages"].AsList().Get(reply).AsDict().Set("content", template.Text(placeholder))
	}
	text, err := chosen.render(variables)
	if n := strings.Count(text, placeholder); err == nil && reply != noReply && n != 1 {
		err = fmt.Errorf("it writes the assistant's reply %d times, want once", n)
	}
	if err != nil {
		return "", fmt.Errorf("tokenizer: the chat template in %s: %w", chosen.path, err)
	}
	return text, nil
}

// chatVariables returns the variables that transformers gives a template.
func (t *Tokenizer) chatVariables(messages []Message, o ChatOptions) (variables map[string]template.Value, err error) {
	if len(messages) == 0 {
		return nil, errors.New("the chat has no messages")
	}
	for i, m := range messages {
		if err := m.check(); err != nil {
			return nil, fmt.Errorf("message %d: %w", i, err)
		}
	}
	given := map[string]any{"documents": nil}
	maps.Copy(given, o.Variables)
	given["messages"], given["add_generation_prompt"], given["tools"] = messages, !o.NoGenerationPrompt, nil
	if len(o.Tools) > 0 {
		given["tools"] = o.Tools
	}
	escape := t.escape
	if o.TrustMessages {
		escape = escapeMarks
	}
	variables = map[string]template.Value{}
	for role, token := range t.roles {
		variables[role] = template.Text(token)
	}
	for name, value := range given {
		if variables[name], err = template.ValueOf(value, escape); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
	}
	return variables, nil
}
