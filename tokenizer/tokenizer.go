package tokenizer

import (
	"fmt"
	"slices"
	"sync"
	"unicode/utf8"
)

// Tokenizer is a model's tokenizer. It never changes, and is safe for concurrent use.
type Tokenizer struct {
	*vocabulary
	files files // what it was made from

	// The stages of encoding, in their order.
	rawTokens        trie // the added tokens that are found before the text is normalised
	normalizers      []normalizer
	normalizedTokens trie // those that are found after
	preTokenizers    []preTokenizer
	wordEncoders     sync.Pool // of *bpe.Encoder
	frame            frame

	decoder       decoder
	specialTokens trie              // by their names, to escape them in messages
	roles         map[string]string // special tokens by their role, such as "eos_token"
	literal       bool              // Encode always acts as with Literal
	templates     chatTemplates
	turnEnds      turnEnds
	fingerprint   string
}

// Size returns the highest id plus one. A model may have more embeddings than that.
func (t *Tokenizer) Size() int { return len(t.tokens) }

// ID returns the id of a token, spelt as in tokenizer.json, and whether there is such a token.
func (t *Tokenizer) ID(token string) (int, bool) { return t.id(token) }

// BOS returns the token that begins a text, and whether the tokenizer names one.
func (t *Tokenizer) BOS() (int, bool) { return t.id(t.roles["bos_token"]) }

// EOS returns the token that ends a text or, in most chat models, a turn, and whether the tokenizer names one.
func (t *Tokenizer) EOS() (int, bool) { return t.id(t.roles["eos_token"]) }

// Fingerprint returns a SHA-256 digest, in hexadecimal, of all that decides the ids and the text, chat templates
// included. It depends neither on where the files lie nor on how their JSON is laid out, and stays the same in later
// releases.
func (t *Tokenizer) Fingerprint() string { return t.fingerprint }

// EncodeOption changes what Encode does.
type EncodeOption int

const (
	// Bare leaves out the tokens that the model wants around a text, such as a leading <s>.
	Bare EncodeOption = iota + 1
	// Literal encodes the name of a special token as ordinary text.
	Literal
	// Continued is for a later part of a text. It is Bare, and no space is put before it.
	Continued
)

// Encode returns the ids of text, which must be UTF-8, with the tokens that the model wants around a text.
// The name of a special token, such as <|endoftext|>, becomes that token.
func (t *Tokenizer) Encode(text string, opts ...EncodeOption) ([]int, error) {
	if err := checkUTF8(text); err != nil {
		return nil, fmt.Errorf("tokenizer: %w", err)
	}
	specials := allSpecials
	if t.literal || slices.Contains(opts, Literal) {
		specials = noSpecials
	}
	if slices.Contains(opts, Continued) {
		return t.encode(piece{text, midPiece}, specials)
	}
	ids, err := t.encode(piece{text, textStart}, specials)
	if err != nil || slices.Contains(opts, Bare) {
		return ids, err
	}
	return t.frame.around(ids), nil
}

func checkUTF8(text string) error {
	if utf8.ValidString(text) {
		return nil
	}
	at := 0
	for {
		r, size := utf8.DecodeRuneInString(text[at:])
		if r == utf8.RuneError && size == 1 {
			return fmt.Errorf("not UTF-8 text: byte %d is %#x", at, text[at])
		}
		at += size
	}
}
