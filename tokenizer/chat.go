package tokenizer

import (
	"encoding/json"
	"slices"
	"strings"
	"time"
)

// ChatOptions changes how a chat is laid out. The zero value asks for the assistant's next turn.
type ChatOptions struct {
	// NoGenerationPrompt leaves out the opening of the assistant's turn at the end.
	NoGenerationPrompt bool
	// Continue ends the text with the last message's content, which is then the start of the model's reply.
	Continue bool
	// TrustMessages makes the name of a special token in a message, a tool or a variable become that token,
	// as transformers does by default. Without it, such a name stays text.
	TrustMessages bool
	// Tools are the JSON schemas of the tools that the assistant may call.
	Tools []json.RawMessage
	// Variables are further settings that the template reads, such as Qwen3's enable_thinking. It sees their JSON.
	Variables map[string]any
	// Date is the time that the template takes for now, so that a run can be repeated. Zero means the clock's.
	Date time.Time
}

// HasChatTemplate reports whether the tokenizer can lay out a chat.
func (t *Tokenizer) HasChatTemplate() bool { return len(t.templates.byName) > 0 }

// RenderChat returns the text in which the model's chat template lays out messages.
// Use EncodeChat for the ids: in this text, a message's words cannot be told from the template's.
func (t *Tokenizer) RenderChat(messages []Message, o ChatOptions) (string, error) {
	o.TrustMessages = true
	text, err := t.render(messages, o)
	return unescape(text), err
}

// EncodeChat returns the ids of messages, laid out by the model's chat template.
func (t *Tokenizer) EncodeChat(messages []Message, o ChatOptions) ([]int, error) {
	text, err := t.render(messages, o)
	if err != nil {
		return nil, err
	}
	return t.encode(piece{text, textStart}, unbrokenSpecials)
}

func (t *Tokenizer) render(messages []Message, o ChatOptions) (string, error) {
	l, err := t.newLayout(messages, o)
	if err != nil {
		return "", err
	}
	if !o.Continue {
		return l.render(len(messages), !o.NoGenerationPrompt)
	}
	before, _, err := l.around(len(messages)-1, len(messages), false)
	return before, err
}

// EncodeAfterReply continues a chat without encoding any of it again. reply holds the ids that the model generated
// after history, with its end token unless it was cut off. The result is what to append to them: what is missing of
// the end of that turn, the messages in next, and the opening of the assistant's next turn. It is an error if the
// template leaves out one of next, as some do with a tool's reply.
func (t *Tokenizer) EncodeAfterReply(history []Message, reply []int, next []Message, o ChatOptions) ([]int, error) {
	if last := len(history) - 1; o.Continue && last >= 0 && history[last].Role == assistant {
		history = history[:last]
	}
	messages := slices.Concat(history, []Message{{Role: assistant}}, next)
	l, err := t.newLayout(messages, o)
	if err != nil {
		return nil, err
	}
	_, after, err := l.around(len(history), len(messages), !o.NoGenerationPrompt)
	if err != nil {
		return nil, err
	}
	if err := l.checkWritten(next, !o.NoGenerationPrompt); err != nil {
		return nil, err
	}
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
