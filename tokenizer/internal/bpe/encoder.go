package bpe

import (
	"slices"
	"strings"
	"unicode/utf8"
)

// The limits of an encoder's cache, which come to a few megabytes.
const (
	maxCachedWords = 1 << 16
	maxCachedBytes = 64
)

// Encoder encodes words one after another. It reuses its memory, remembers short words, and serves one goroutine.
type Encoder struct {
	*Model
	cache  map[string][]int
	chars  []int32 // the word before any merge
	tokens []token // the word after them
	nodes  []node
	queue  queue
}

// NewEncoder returns an encoder for m.
func (m *Model) NewEncoder() *Encoder { return &Encoder{Model: m, cache: map[string][]int{}} }

// Append appends the tokens of word, which must be UTF-8, to ids.
func (e *Encoder) Append(ids []int, word string) []int {
	if e.wholeWords {
		if id := e.id(word); id != none {
			return append(ids, int(id))
		}
	}
	for word != "" {
		n := len(word)
		if e.cutsAtSpaces {
			n = untilNextWord(word)
		}
		ids = e.appendMerged(ids, word[:n])
		word = word[n:]
	}
	return ids
}

// untilNextWord returns the length of text up to the first space that follows something else.
func untilNextWord(text string) int {
	rest := strings.TrimLeft(text, space)
	if i := strings.Index(rest, space); i >= 0 {
		return len(text) - len(rest) + i
	}
	return len(text)
}

func (e *Encoder) appendMerged(ids []int, word string) []int {
	if cached, ok := e.cache[word]; ok {
		return append(ids, cached...)
	}
	start := len(ids)
	e.spell(word)
	e.mergeWord()
	for _, t := range e.tokens {
		ids = append(ids, int(t.id))
	}
	if len(word) <= maxCachedBytes {
		if len(e.cache) == maxCachedWords {
			clear(e.cache)
		}
		e.cache[strings.Clone(word)] = slices.Clone(ids[start:])
	}
	return ids
}

// spell sets e.chars to the tokens of the single characters of word.
func (e *Encoder) spell(word string) {
	e.chars = e.chars[:0]
	afterUnknown := false
	for i, r := range word {
		known := e.appendChar(r, word[i:i+utf8.RuneLen(r)])
		if !known && e.unknown != none && (!afterUnknown || !e.fuseUnknown) {
			e.chars = append(e.chars, e.unknown)
		}
		afterUnknown = !known
	}
}

// appendChar appends the token of a character, or else those of its bytes, and reports whether it could.
func (e *Encoder) appendChar(r rune, char string) bool {
	var id int32
	if int(r) < len(e.shortChars) {
		id = e.shortChars[r]
	} else {
		id = e.id(char)
	}
	if id != none {
		e.chars = append(e.chars, id)
		return true
	}
	for i := range len(char) {
		if e.bytes[char[i]] == none {
			e.chars = e.chars[:len(e.chars)-i]
			return false
		}
		e.chars = append(e.chars, e.bytes[char[i]])
	}
	return true
}
