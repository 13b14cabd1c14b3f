package tokenizer

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// normalizer rewrites text before it is cut into words.
type normalizer func(piece) string

func newNormalizer(p *part) (normalizer, error) {
	switch p.Type {
	case "NFC":
		return func(in piece) string { return nfc(in.text) }, nil
	case "Prepend":
		return func(in piece) string {
			if in.text == "" || in.place == midPiece {
				return in.text
			}
			return p.Prepend + in.text
		}, nil
	case "Replace":
		replace := func(in piece) string { return strings.ReplaceAll(in.text, p.Pattern.String, p.Content) }
		return replace, checkReplace(p)
	}
	return nil, unsupported("normalizer", p.Type)
}

func checkReplace(p *part) error {
	if p.Pattern.String == "" {
		return errors.New(`"Replace" is supported only with a pattern of the kind "String"`)
	}
	return nil
}

func normalize(normalizers []normalizer, p piece) string {
	for _, n := range normalizers {
		p.text = n(p)
	}
	return p.text
}

// nfc returns text in Unicode's normal form C.
func nfc(text string) string {
	// Package norm interrupts a run of more than 30 combining marks with a joiner, which the tokenizers library does
	// not.
	normal := norm.NFC.String(text)
	if strings.Count(normal, norm.GraphemeJoiner) == strings.Count(text, norm.GraphemeJoiner) {
		return normal
	}
	return compose(decompose(text))
}

// combiningClass orders the marks on a character. It is 0 for a starter, on which marks sit.
func combiningClass(r rune) uint8 { return norm.NFD.PropertiesString(string(r)).CCC() }

// decompose returns text in normal form D, however long its runs of marks are.
func decompose(text string) []rune {
	var runes []rune
	for _, r := range text {
		runes = append(runes, []rune(norm.NFD.String(string(r)))...)
	}
	for start, end := 0, 0; start < len(runes); start = end + 1 {
		for end = start; end < len(runes) && combiningClass(runes[end]) != 0; {
			end++
		}
		slices.SortStableFunc(runes[start:end], func(a, b rune) int {
			return cmp.Compare(combiningClass(a), combiningClass(b))
		})
	}
	return runes
}

// compose takes normal form D to C: a character joins the last starter, unless one of its own class lies between them.
func compose(runes []rune) string {
	var out []rune
	starter := -1
	for _, r := range runes {
		if last := len(out) - 1; starter >= 0 && (last == starter || combiningClass(out[last]) < combiningClass(r)) {
			both := norm.NFC.String(string([]rune{out[starter], r}))
			if joined, size := utf8.DecodeRuneInString(both); size == len(both) {
				out[starter] = joined
				continue
			}
		}
		if combiningClass(r) == 0 {
			starter = len(out)
		}
		out = append(out, r)
	}
	return string(out)
}
