package tokenizer

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/dlclark/regexp2/v2"

	"github.com/logitless/logitless/internal/checkpoint"
)

// behavior says what becomes of the matches by which a text is cut.
type behavior int

const (
	isolated behavior = iota + 1
	removed
	contiguous
	mergedWithPrevious
	mergedWithNext
)

var behaviors = map[string]behavior{
	"Isolated": isolated, "Removed": removed, "Contiguous": contiguous,
	"MergedWithPrevious": mergedWithPrevious, "MergedWithNext": mergedWithNext,
}

// joins reports whether two neighbouring spans stay together, given whether each is a match.
func (b behavior) joins(left, right bool) bool {
	switch b {
	case contiguous:
		return left == right
	case mergedWithPrevious:
		return !left && right
	case mergedWithNext:
		return left && !right
	}
	return false
}

// finder returns the start and the end of each match in text, in bytes.
type finder func(text string) ([][]int, error)

// splitter cuts text at the matches of a pattern.
type splitter struct {
	find     finder
	behavior behavior
	invert   bool // what lies between the matches counts as the matches
}

// span is a match, or the text between two.
type span struct {
	end   int
	match bool
}

func (s splitter) split(p piece, next func(piece) error) error {
	spans, err := s.spans(p.text)
	if err != nil {
		return err
	}
	start := 0
	for i, this := range spans {
		if i+1 < len(spans) && s.behavior.joins(this.match, spans[i+1].match) {
			continue
		}
		if s.behavior != removed || !this.match {
			if err := next(p.slice(start, this.end)); err != nil {
				return err
			}
		}
		start = this.end
	}
	return nil
}

// spans covers text with spans.
func (s splitter) spans(text string) ([]span, error) {
	matches, err := s.find(text)
	spans := make([]span, 0, len(matches)+1)
	done := 0
	for _, m := range matches {
		if m[0] > done {
			spans = append(spans, span{m[0], s.invert})
		}
		done = m[1]
		spans = append(spans, span{done, !s.invert})
	}
	if done < len(text) {
		spans = append(spans, span{len(text), s.invert})
	}
	return spans, err
}

func findString(s string) finder {
	return func(text string) (matches [][]int, err error) {
		for end := 0; ; {
			i := strings.Index(text[end:], s)
			if i < 0 {
				return matches, nil
			}
			end += i + len(s)
			matches = append(matches, []int{end - len(s), end})
		}
	}
}

func findDigits(text string) (matches [][]int, err error) {
	for i, r := range text {
		if unicode.IsNumber(r) {
			matches = append(matches, []int{i, i + utf8.RuneLen(r)})
		}
	}
	return matches, nil
}

// Published patterns have at most a few hundred bytes, and find a word in a microsecond.
const maxPatternBytes = 1 << 14

var matchTimeout = 10 * time.Second

// ambiguous finds the syntax that means one thing to regexp2 and another to Oniguruma, which the tokenizers library
// uses.
var ambiguous = regexp.MustCompile(`\\[wWbB]|\[:\^?[a-z]+:\]|&&`)

// findRegexp compiles a pattern. Package regexp lacks the look-ahead that published ones use.
func findRegexp(pattern string) (finder, error) {
	if pattern == "" || len(pattern) > maxPatternBytes {
		return nil, fmt.Errorf("a Split pattern has %d bytes, want 1 to %d", len(pattern), maxPatternBytes)
	}
	if syntax := ambiguous.FindString(strings.ReplaceAll(pattern, `\\`, "")); syntax != "" {
		return nil, unsupported("Split pattern with", syntax)
	}
	re, err := regexp2.Compile(withoutPossessives(pattern), regexp2.Multiline)
	if err != nil {
		return nil, fmt.Errorf("a Split pattern is not supported: %w", err)
	}
	re.MatchTimeout = matchTimeout
	return func(text string) ([][]int, error) {
		matches, err := re.FindAllStringIndex(text, -1)
		if err != nil { // the time limit also runs while the process is suspended, as by Ctrl-Z
			matches, err = re.FindAllStringIndex(text, -1)
		}
		if err != nil && !errors.Is(err, regexp2.ErrBacktrackingStackLimit) {
			err = fmt.Errorf("no match within %v", re.MatchTimeout) // the library's message quotes the whole text
		}
		if err != nil {
			return nil, fmt.Errorf("the pattern %.100q of %s: %w", pattern, checkpoint.TokenizerFile, err)
		}
		return matches, nil
	}, nil
}
