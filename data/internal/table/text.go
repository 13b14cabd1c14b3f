package table

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"iter"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// PieceBytes is the most text that [File.Pieces] gives at once.
const PieceBytes = 64 << 10

var errNotText = errors.New("not UTF-8 text: it is binary, or must be saved as UTF-8")

// newTextReader gives UTF-8 without a byte-order mark and with plain newlines. Its errors name the file.
func newTextReader(name string, r io.Reader) *bufio.Reader {
	decoded := transform.NewReader(r, unicode.BOMOverride(transform.Nop))
	text := &textReader{name: name, line: 1}
	text.source = transform.NewReader(decoded, text)
	return bufio.NewReaderSize(text, PieceBytes)
}

type textReader struct {
	transform.NopResetter
	name    string
	source  io.Reader
	line    int
	afterCR bool
}

func (t *textReader) Read(p []byte) (int, error) {
	n, err := t.source.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = fmt.Errorf("%s: %w", lineOf(t.name, t.line), err)
	}
	return n, err
}

func (t *textReader) Transform(dst, src []byte, atEOF bool) (written, read int, err error) {
	for read < len(src) {
		r, size := utf8.DecodeRune(src[read:])
		switch {
		case written+size > len(dst):
			return written, read, transform.ErrShortDst
		case r == utf8.RuneError && !atEOF && !utf8.FullRune(src[read:]):
			return written, read, transform.ErrShortSrc
		case r == utf8.RuneError && size == 1, r == 0:
			return written, read, errNotText
		case r == '\n' && t.afterCR:
		case r == '\n', r == '\r':
			dst[written] = '\n'
			written++
			t.line++
		default:
			written += utf8.EncodeRune(dst[written:], r)
		}
		t.afterCR = r == '\r'
		read += size
	}
	return written, read, nil
}

// Pieces returns the text of a file that is no table, cut where a tokenizer would cut it too.
func (f *File) Pieces() iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		for {
			text, err := f.text.Peek(PieceBytes)
			if errors.Is(err, io.EOF) {
				yield(string(text), nil)
				return
			}
			if err != nil {
				yield("", err)
				return
			}
			piece := string(text[:Cut(text)])
			if !yield(piece, nil) {
				return
			}
			_, _ = f.text.Discard(len(piece)) // it is in the buffer
		}
	}
}

// Cut returns a late place to cut text that no token spans: before the first space after a word or, in a script
// without spaces, after a single newline. Failing both, it lies between two characters.
func Cut(text []byte) int {
	for at := len(text) - 2; at > len(text)/2; at-- {
		if text[at] == ' ' && text[at-1] > ' ' || text[at-1] == '\n' && text[at-2] > ' ' && text[at] > ' ' {
			return at
		}
	}
	at := len(text) - 1
	for at > 1 && !utf8.RuneStart(text[at]) {
		at--
	}
	return at
}
