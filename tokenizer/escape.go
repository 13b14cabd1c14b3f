package tokenizer

import (
	"strings"
	"unicode"
)

// A template mixes its own special tokens with the messages' text. To tell them apart afterwards, the name of a
// special token in a message gets a breaker after its first character, which is taken out again just before the text is
// cut into words. The marks consist of noncharacters, which Unicode sets aside for a program's own use.
const (
	mark        = "\uFDD0"
	markItself  = mark + "\uFDD1" // stands for a mark in the text
	breaker     = mark + "\uFDD2"
	placeholder = mark + "\uFDD3" // stands for the assistant's reply
)

var unescape = strings.NewReplacer(markItself, mark, breaker, "").Replace

// escapeMarks is for text whose special tokens count.
func escapeMarks(text string) string { return strings.ReplaceAll(text, mark, markItself) }

// escape breaks the names of special tokens in text.
func (t *Tokenizer) escape(text string) string { return t.escapeMarkup(text, "") }

// escapeMarkup also breaks the tags that a template's source writes, such as <tool_call>, which are often not marked
// as special. People and the model write those on purpose, but a tool's reply must not forge them.
func (t *Tokenizer) escapeMarkup(text, source string) string {
	text = escapeMarks(text)
	end := len(strings.TrimRightFunc(text, unicode.IsSpace)) // a template may trim it
	var escaped strings.Builder
	for i, r := range text {
		escaped.WriteRune(r)
		special, _ := t.specialTokens.longest(text[i:])
		unfinished := i < end && !inWord(r) && t.specialTokens.hasPrefix(text[i:end]) // what follows might finish it
		if special != nil || unfinished || source != "" && t.startsWithTag(text[i:], source) {
			escaped.WriteString(breaker)
		}
	}
	return escaped.String()
}

func (t *Tokenizer) startsWithTag(text, source string) bool {
	token, _ := t.rawTokens.longest(text)
	if token == nil {
		token, _ = t.normalizedTokens.longest(text)
	}
	return token != nil && strings.ContainsAny(token.Content[:1], "<[") && strings.Contains(source, token.Content)
}
