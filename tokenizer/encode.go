package tokenizer

import (
	"fmt"

	"github.com/logitless/logitless/tokenizer/internal/bpe"
)

// piece is a part of a text on its way to becoming tokens.
type piece struct {
	text  string
	place place
}

// place is where a piece begins. Some tokenizers put a space before the text, and others before every piece.
type place int

const (
	textStart  place = iota // the start of the text
	pieceStart              // after an added token or another piece
	midPiece                // after text that was encoded earlier, so that no space is ever put before it
)

// slice returns the part of p between two byte offsets.
func (p piece) slice(start, end int) piece {
	if start > 0 {
		p.place = pieceStart
	}
	return piece{p.text[start:end], p.place}
}

// specials says which names of special tokens in a text become tokens.
type specials int

const (
	allSpecials specials = iota
	noSpecials
	unbrokenSpecials // the text is escaped
)

// encoder takes one text through the stages of a tokenizer.
type encoder struct {
	*Tokenizer
	specials specials
	words    *bpe.Encoder
	ids      []int
}

func (t *Tokenizer) encode(p piece, specials specials) ([]int, error) {
	e := encoder{t, specials, t.wordEncoders.Get().(*bpe.Encoder), make([]int, 0, len(p.text)/4)}
	defer t.wordEncoders.Put(e.words)
	if err := e.cutAtTokens(&t.rawTokens, p, e.encodeRaw); err != nil {
		return nil, fmt.Errorf("tokenizer: %w", err)
	}
	return e.ids, nil
}

func (e *encoder) encodeRaw(p piece) error {
	p.text = normalize(e.normalizers, p)
	return e.cutAtTokens(&e.normalizedTokens, p, e.encodeNormalized)
}

func (e *encoder) encodeNormalized(p piece) error {
	if e.specials == unbrokenSpecials {
		p.text = unescape(p.text)
	}
	return e.encodeWords(e.preTokenizers, p)
}

// encodeWords cuts p into words, by each of the stages in turn, and appends their tokens.
func (e *encoder) encodeWords(stages []preTokenizer, p piece) error {
	if p.text == "" {
		return nil
	}
	if len(stages) == 0 {
		e.ids = e.words.Append(e.ids, p.text)
		return nil
	}
	return stages[0](p, func(part piece) error { return e.encodeWords(stages[1:], part) })
}
