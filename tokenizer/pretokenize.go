package tokenizer

import (
	"cmp"
	"slices"
	"strings"
	"unicode/utf8"
)

// preTokenizer cuts a piece into smaller ones, or rewrites it, and passes each result to next. No token spans two
// pieces.
type preTokenizer func(p piece, next func(piece) error) error

// gpt2Words is the pattern by which a ByteLevel part cuts text.
const gpt2Words = `'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`

// newPreTokenizers returns the steps that one part consists of.
func newPreTokenizers(p *part) ([]preTokenizer, error) {
	switch p.Type {
	case "Split":
		return splitSteps(p)
	case "Digits":
		behavior := contiguous
		if p.IndividualDigits {
			behavior = isolated
		}
		return []preTokenizer{splitter{find: findDigits, behavior: behavior}.split}, nil
	case "ByteLevel":
		return byteLevelSteps(p)
	case "Metaspace":
		return metaspaceSteps(p)
	}
	return nil, unsupported("pre_tokenizer", p.Type)
}

func splitSteps(p *part) (steps []preTokenizer, err error) {
	s := splitter{find: findString(p.Pattern.String), invert: p.Invert}
	s.behavior = behaviors[p.Behavior]
	if s.behavior == 0 {
		return nil, unsupported("Split behavior", p.Behavior)
	}
	if p.Pattern.String == "" {
		s.find, err = findRegexp(p.Pattern.Regex)
	}
	return []preTokenizer{s.split}, err
}

func byteLevelSteps(p *part) ([]preTokenizer, error) {
	var steps []preTokenizer
	if unlessFalse(p.AddPrefixSpace) {
		steps = append(steps, ensurePrefix(" ", pieceStart))
	}
	if unlessFalse(p.UseRegex) {
		find, err := findRegexp(gpt2Words)
		if err != nil {
			return nil, err
		}
		steps = append(steps, splitter{find: find, behavior: isolated}.split)
	}
	return append(steps, rewrite(spellBytes)), nil
}

// metaspaceSteps write each space as a visible character, as SentencePiece does.
func metaspaceSteps(p *part) ([]preTokenizer, error) {
	if err := checkMetaspace(p); err != nil {
		return nil, err
	}
	steps := []preTokenizer{rewrite(strings.NewReplacer(" ", p.Replacement).Replace)}
	switch p.prependScheme() {
	case "always":
		steps = append(steps, ensurePrefix(p.Replacement, pieceStart))
	case "first":
		steps = append(steps, ensurePrefix(p.Replacement, textStart))
	}
	if unlessFalse(p.Split) {
		steps = append(steps, splitter{find: findString(p.Replacement), behavior: mergedWithNext}.split)
	}
	return steps, nil
}

func checkMetaspace(p *part) error {
	if utf8.RuneCountInString(p.Replacement) != 1 {
		return unsupported("Metaspace replacement", p.Replacement)
	}
	if !slices.Contains([]string{"always", "first", "never"}, p.prependScheme()) {
		return unsupported("Metaspace prepend_scheme", p.PrependScheme)
	}
	return nil
}

// prependScheme says before which pieces a Metaspace part puts a space. Older files have only add_prefix_space.
func (p *part) prependScheme() string {
	if !unlessFalse(p.AddPrefixSpace) {
		return "never"
	}
	return cmp.Or(p.PrependScheme, "always")
}

func rewrite(f func(string) string) preTokenizer {
	return func(p piece, next func(piece) error) error { return next(piece{f(p.text), p.place}) }
}

// ensurePrefix makes the pieces at the start of the text, and at where, begin with prefix.
func ensurePrefix(prefix string, where place) preTokenizer {
	return func(p piece, next func(piece) error) error {
		if (p.place == textStart || p.place == where) && !strings.HasPrefix(p.text, prefix) {
			p.text = prefix + p.text
		}
		return next(p)
	}
}
