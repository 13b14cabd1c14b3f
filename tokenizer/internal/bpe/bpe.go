// Package bpe encodes words by byte-pair encoding.
//
// A word starts as one token for each character. A merge joins two neighbouring tokens into a longer one, and has a
// rank. The merge of lowest rank is applied, at its leftmost place, until none applies.
package bpe

import (
	"fmt"
	"slices"
	"strings"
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

// space is how the SentencePiece kind spells a space.
const space = "▁"

// Model is a vocabulary with its merges. It is safe for concurrent use.
type Model struct {
	vocab       map[string]int32
	merges      map[pair]merge
	shortChars  [0x800]int32 // the tokens of the characters of one or two bytes, which saves most look-ups in vocab
	bytes       [256]int32
	unknown     int32
	fuseUnknown bool
	wholeWords  bool
	// The SentencePiece kind hands over a whole text as one word. If no merge reaches into the next real word,
	// those can be encoded, and cached, one by one.
	cutsAtSpaces bool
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
			return nil, fmt.Errorf("merge %d joins %.50q and %.50q, but the vocabulary lacks one of them or the result",
				rank, tokens[0], tokens[1])
		}
		m.merges[pair{left, right}] = merge{int32(rank), result}
	}
	if c.Unknown != "" {
		m.unknown = m.id(c.Unknown)
		if m.unknown == none {
			return nil, fmt.Errorf("the vocabulary lacks the unknown token %.50q", c.Unknown)
		}
	}
	m.cutsAtSpaces = m.unknown != none && m.id(space) != none && !slices.ContainsFunc(c.Merges, reachesNextWord)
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

func reachesNextWord(merge [2]string) bool {
	return strings.HasPrefix(merge[1], space) && !strings.HasSuffix(merge[0], space)
}

func (m *Model) id(token string) int32 {
	if id, ok := m.vocab[token]; ok {
		return id
	}
	return none
}
