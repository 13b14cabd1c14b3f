package tokenizer

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

// addedToken is a token that is looked for in the text as a whole, before the rest is cut into words.
type addedToken struct {
	Content    string `json:"content"`
	Special    bool   `json:"special"`
	Normalized bool   `json:"normalized"`  // it is looked for in the normalised text
	SingleWord bool   `json:"single_word"` // it does not count inside a word
	LStrip     bool   `json:"lstrip"`      // it swallows the white space before it
	RStrip     bool   `json:"rstrip"`      // and after it

	id int
}

// cutAtTokens appends the added tokens in p, and passes the text around them to next.
func (e *encoder) cutAtTokens(tokens *trie, p piece, next func(piece) error) error {
	done := 0
	for end := 0; end < len(p.text); {
		start := end
		token, length := tokens.longest(p.text[start:])
		end += max(length, 1)
		if token == nil || !e.recognizes(token, p.text[:start], p.text[end:]) {
			continue
		}
		if token.LStrip && start > done {
			start = done + len(strings.TrimRightFunc(p.text[done:start], unicode.IsSpace))
		}
		if start > done {
			if err := next(p.slice(done, start)); err != nil {
				return err
			}
		}
		e.ids = append(e.ids, token.id)
		done = end
		if token.RStrip {
			done = len(p.text) - len(strings.TrimLeftFunc(p.text[end:], unicode.IsSpace))
		}
	}
	if done == len(p.text) {
		return nil
	}
	return next(p.slice(done, len(p.text)))
}

// recognizes reports whether a token's text stands for the token, between before and after.
func (e *encoder) recognizes(token *addedToken, before, after string) bool {
	broken := e.specials == unbrokenSpecials && strings.HasPrefix(after, breaker)
	if token.Special && (e.specials == noSpecials || broken) {
		return false
	}
	last, _ := utf8.DecodeLastRuneInString(before)
	first, _ := utf8.DecodeRuneInString(after)
	return !token.SingleWord || !inWord(last) && !inWord(first)
}

// inWord is Unicode's \w.
func inWord(r rune) bool {
	return unicode.In(r, unicode.L, unicode.M, unicode.Nd, unicode.Nl, unicode.Pc,
		unicode.Other_Alphabetic, unicode.Join_Control)
}
