package tokenizer

import (
	"strings"
	"unicode"
)

// A template mixes its own special tokens with the messages' text. To tell them apart afterwards, the name of a special token
// in a message gets a breaker after its first character, which is taken out again just before the text is cut into words.
// The marks consist of noncharacters, which Unicode sets aside for a program's own use.
const (
	mark        = "\uFDD0"
	markItself  = mark + "\uFDD1" // stands for a mark in the text
	breaker     = mark + "\uFDD2"
	placeholder = mark + "\uFDD3" // stands for the assistant's reply
)

var unescape = strings.NewReplacer(markItself, mark, breaker, "").Replace

// escapeMarks is for text whose special tokens count.
func escapeMarks(text string) string { return strings.ReplaceAll(text, mark, markItself) }

// escape breaks the names of special tokens in text. It also breaks an unfinished one at the end, which what follows might finish.
func (t *Tokenizer) escape(text string) string {
	text = escapeMarks(text)
	end := len(strings.TrimRightFunc(text, unicode.IsSpace)) // a template may trim it
	var escaped strings.Builder
	for i, r := range text {
		escaped.WriteRune(r)
		token, _ := t.specialTokens.longest(text[i:])
		if token != nil || i < end && !inWord(r) && t.specialTokens.hasPrefix(text[i:end]) {
			escaped.WriteString(breaker)
		}
	}
	return escaped.String()
}
