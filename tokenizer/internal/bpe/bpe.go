// Package bpe encodes words by byte-pair encoding.
//
// A word starts as one token for each character. A merge joins two neighbouring tokens into a longer one, and has a rank.
// The merge of lowest rank is applied, at its leftmost place, until none applies.
package bpe

import (
	"fmt"
	"unicode/utf8"
)

// Config describes a model.
type Config struct {
	Vocab        map[string]int32
	Merges       [][2]string // in the order of rank
	Unknown      string      // the token of a character that has none; if empty, such a character is dropped
	FuseUnknown  bool        // several such characters in a row give one token
	ByteFallback bool        // such a character is first tried as its bytes, the tokens <0x00> to <0xFF>
	WholeWords   bool        // a word that is in the vocabulary is one token, whatever the merges would give
}

// none stands for a token or a position that does not exist.
const none = -1

// Model is a vocabulary with its merges. It is safe for concurrent use.
type Model struct {
	vocab       map[string]int32
	merges      map[pair]merge
	shortChars  [0x800]int32 // the tokens of the characters of one or two bytes, which saves most look-ups in vocab
	bytes       [256]int32
	unknown     int32
	fuseUnknown bool
	wholeWords  bool
}

type pair struct{ left, right int32 }

type merge struct{ rank, result int32 }

// New checks c and returns its model, which keeps c.Vocab.
func New(c Config) (*Model, error) {
	m := &Model{
		vocab: c.Vocab, merges: make(map[pair]merge, len(c.Merges)),
		unknown: none, fuseUnknown: c.FuseUnknown, wholeWords: c.WholeWords,
	}
	for rank, tokens := range c.Merges {
		left, right, result := m.id(tokens[0]), m.id(tokens[1]), m.id(tokens[0]+tokens[1])
		if left == none || right == none || result == none {
			return nil, fmt.Errorf("merge %d joins %.50q and %.50q, but the vocabulary lacks one of them or the result", rank, tokens[0], tokens[1])
		}
		m.merges[pair{left, right}] = merge{int32(rank), result}
	}
	if c.Unknown != "" {
		if m.unknown = m.id(c.Unknown); m.unknown == none {
			return nil, fmt.Errorf("the vocabulary lacks the unknown token %.50q", c.Unknown)
		}
	}
	for r := range m.shortChars {
		m.shortChars[r] = m.id(string(rune(r)))
	}
	for b := range m.bytes {
		m.bytes[b] = none
		if c.ByteFallback {
			m.bytes[b] = m.id(fmt.Sprintf("<0x%02X>", b))
		}
	}
	return m, nil
}

func (m *Model) id(token string) int32 {
	if id, ok := m.vocab[token]; ok {
		return id
	}
	return none
}

// Encoder encodes words one after another, and reuses its memory. It serves one goroutine.
type Encoder struct {
	*Model
	chars  []int32 // the word before any merge
	tokens []token // the word after them
	nodes  []node
	queue  queue
}

// NewEncoder returns an encoder for m.
func (m *Model) NewEncoder() *Encoder { return &Encoder{Model: m} }

// Append appends the tokens of word, which must be UTF-8, to ids.
func (e *Encoder) Append(ids []int, word string) []int {
	if e.wholeWords {
		if id := e.id(word); id != none {
			return append(ids, int(id))
		}
	}
	e.spell(word)
	e.mergeWord()
	for _, t := range e.tokens {
		ids = append(ids, int(t.id))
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
