package tokenizer

import (
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
)

// DecodeOption changes how ids are decoded.
type DecodeOption int

// SkipSpecial leaves special tokens out of the text.
const SkipSpecial DecodeOption = 1

// Decode returns the text of ids. Bytes that are not UTF-8 become U+FFFD, and an id without a token gives no text.
func (t *Tokenizer) Decode(ids []int, opts ...DecodeOption) string {
	return t.DecodeAfter(nil, ids, opts...)
}

// DecodeAfter returns the text that ids add to prompt. Decode would take them for the start of a text,
// where a tokenizer of the SentencePiece kind drops a space.
func (t *Tokenizer) DecodeAfter(prompt, ids []int, opts ...DecodeOption) string {
	var text strings.Builder
	s := t.NewStream(prompt, opts...)
	for _, id := range ids {
		text.WriteString(s.Next(id))
	}
	text.WriteString(s.Flush())
	return text.String()
}

// Stream decodes ids one by one, as a model generates them. Its results add up to DecodeAfter's. It serves one
// goroutine.
type Stream struct {
	tokens      []entry
	decoder     decoder
	skipSpecial bool
	started     bool   // a token has been decoded
	pending     []byte // the bytes whose text is not certain yet
}

// NewStream returns a stream for the ids that follow prompt, which may be empty.
func (t *Tokenizer) NewStream(prompt []int, opts ...DecodeOption) *Stream {
	s := &Stream{tokens: t.tokens, decoder: t.decoder, skipSpecial: slices.Contains(opts, SkipSpecial)}
	for _, id := range prompt {
		s.Next(id)
	}
	s.release(wholeCharacters(s.pending))
	return s
}

// Next takes the next id, and returns the text that is now certain. That is never a part of a character, and may be
// empty.
func (s *Stream) Next(id int) string {
	if id < 0 || id >= len(s.tokens) || s.tokens[id].text == "" || s.skipSpecial && s.tokens[id].special {
		return ""
	}
	token := s.decoder.replace(s.tokens[id].text, !s.started)
	s.started = true
	if s.decoder.byteLevel {
		s.pending = appendSpeltBytes(s.pending, token)
		return s.release(wholeCharacters(s.pending))
	}
	if b, ok := s.decoder.fallbackByte(token); ok {
		s.pending = append(s.pending, b) // one bad byte spoils the whole run, so its text has to wait
		return ""
	}
	return s.Flush() + s.strip(token)
}

// Flush returns the text that Next has held back. Call it after the last id.
func (s *Stream) Flush() string { return s.release(len(s.pending)) }

// release returns the text of the first n pending bytes, and drops them.
func (s *Stream) release(n int) string {
	text := string(s.pending[:n])
	s.pending = slices.Delete(s.pending, 0, n)
	switch {
	case utf8.ValidString(text):
	case s.decoder.byteFallback:
		text = strings.Repeat(string(utf8.RuneError), n)
	default:
		text, _ = unicode.UTF8.NewDecoder().String(text) // it replaces what is not UTF-8, and never fails
	}
	return s.strip(text)
}

// strip drops what encoding put before the text.
func (s *Stream) strip(text string) string {
	for d := &s.decoder; d.stripCount > 0 && text != ""; d.stripCount-- {
		var found bool
		text, found = strings.CutPrefix(text, d.strip)
		if !found {
			d.stripCount = 0
		}
	}
	return text
}

// wholeCharacters returns the length of bytes without a last character that is still incomplete.
func wholeCharacters(bytes []byte) int {
	for i := max(len(bytes)-utf8.UTFMax+1, 0); i < len(bytes); i++ {
		if !utf8.FullRune(bytes[i:]) {
			return i
		}
	}
	return len(bytes)
}
