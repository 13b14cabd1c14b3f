package template

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode"
)

// maxTokens bounds a tag, and so the depth to which the library recurses in it.
const maxTokens = 1000

// tag is a statement, {% … %}, or an output, {{ … }}. Plain text is an output of one string.
type tag struct {
	statement bool
	tokens    []string // strings are quoted for the library
	line      int
}

var (
	newlines = strings.NewReplacer("\r\n", "\n", "\r", "\n")
	quoter   = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`) // the library knows few escapes

	opening = regexp.MustCompile(`\{([{%#])([-+]?)`)
	token   = regexp.MustCompile(`^(?s:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|` +
		`\d+\.\d+(?:[eE][-+]?\d+)?|\w+|[=!<>]=|\*\*|//|[-+*/%<>=,.:|~()[\]{}])`)
	escape     = regexp.MustCompile(`(?s)\\(x[[:xdigit:]]{2}|u[[:xdigit:]]{4}|U[[:xdigit:]]{8}|.)`)
	rawClosing = regexp.MustCompile(`\{%([-+]?)\s*endraw\s*([-+]?)%\}`)
	closings   = map[string]*regexp.Regexp{
		"{": regexp.MustCompile(`^(-?)\}\}`),
		"%": regexp.MustCompile(`^([-+]?)%\}`),
		"#": regexp.MustCompile(`([-+]?)#\}`),
	}
)

// scanner cuts a template into tags. It treats white space as Jinja does with trim_blocks and lstrip_blocks.
type scanner struct {
	rest      string
	line      int
	lineStart bool // rest starts a line
	tags      []tag
}

// Canonical returns a source as Jinja reads it: with one kind of line end, and without the last.
func Canonical(source string) string { return strings.TrimSuffix(newlines.Replace(source), "\n") }

func scan(source string) ([]tag, error) {
	s := scanner{rest: Canonical(source), line: 1, lineStart: true}
	for {
		at := opening.FindStringSubmatchIndex(s.rest)
		if at == nil {
			s.text(len(s.rest), "{", "")
			return s.tags, nil
		}
		kind, sign := s.rest[at[2]:at[3]], s.rest[at[4]:at[5]]
		s.text(at[0], kind, sign)
		s.skip(at[1] - at[0])
		line := s.line
		if err := s.tag(kind); err != nil {
			return nil, fmt.Errorf("line %d: %w", line, err)
		}
	}
}

func (s *scanner) skip(n int) {
	if n > 0 {
		s.line += strings.Count(s.rest[:n], "\n")
		s.rest, s.lineStart = s.rest[n:], s.rest[n-1] == '\n'
	}
}

func (s *scanner) skipSpace() {
	s.skip(len(s.rest) - len(strings.TrimLeftFunc(s.rest, unicode.IsSpace)))
}

// text takes n bytes of plain text, before a tag that opens with the given kind of bracket and sign.
func (s *scanner) text(n int, kind, sign string) {
	text := s.rest[:n]
	lastLine := strings.LastIndexByte(text, '\n') + 1
	indented := (lastLine > 0 || s.lineStart) && strings.TrimSpace(text[lastLine:]) == ""
	if sign == "-" {
		text = strings.TrimRightFunc(text, unicode.IsSpace)
	} else if sign == "" && kind != "{" && indented {
		text = text[:lastLine]
	}
	if text != "" {
		s.tags = append(s.tags, tag{tokens: []string{quote(text)}, line: s.line})
	}
	s.skip(n)
}

// close takes the n bytes that close a tag, and the white space that goes with them.
func (s *scanner) close(n int, kind, sign string) {
	s.skip(n)
	if sign == "-" {
		s.skipSpace()
	} else if sign == "" && kind != "{" && strings.HasPrefix(s.rest, "\n") {
		s.skip(1)
	}
}

// tag takes the rest of a tag that has been opened.
func (s *scanner) tag(kind string) (err error) {
	t := tag{statement: kind == "%", line: s.line}
	if kind != "#" {
		if t.tokens, err = s.tokens(closings[kind]); err != nil {
			return err
		}
	}
	at := closings[kind].FindStringSubmatchIndex(s.rest)
	if at == nil {
		return errors.New("the comment is not closed")
	}
	sign := s.rest[at[2]:at[3]]
	if t.statement && t.tokens[0] == "raw" {
		s.close(at[1], "{", sign) // the newline after {% raw %} stays
		return s.raw()
	}
	s.close(at[1], kind, sign)
	if kind != "#" {
		s.tags = append(s.tags, t)
	}
	return nil
}

func (s *scanner) raw() error {
	at := rawClosing.FindStringSubmatchIndex(s.rest)
	if at == nil {
		return errors.New("the raw block is not closed")
	}
	before, after := s.rest[at[2]:at[3]], s.rest[at[4]:at[5]]
	s.text(at[0], "%", before)
	s.close(at[1]-at[0], "%", after)
	return nil
}

// tokens takes the tokens of a tag, up to its closing.
func (s *scanner) tokens(closing *regexp.Regexp) (tokens []string, err error) {
	depth := 0
	for range maxTokens + 1 {
		s.skipSpace()
		if depth == 0 && len(tokens) > 0 && closing.MatchString(s.rest) {
			return tokens, nil
		}
		next := token.FindString(s.rest)
		depth += nesting(next)
		if next == "" || depth < 0 {
			return nil, fmt.Errorf("the tag is malformed or not closed, at %.20q", s.rest)
		}
		s.skip(len(next))
		tokens = appendToken(tokens, next)
	}
	return nil, fmt.Errorf("the tag has more than %d tokens", maxTokens)
}

// appendToken quotes a string for the library, and joins it to any string just before it, as Jinja does.
func appendToken(tokens []string, token string) []string {
	if token[0] != '"' && token[0] != '\'' {
		return append(tokens, token)
	}
	token = quote(escape.ReplaceAllStringFunc(token[1:len(token)-1], unescape))
	if last := len(tokens) - 1; last >= 0 && tokens[last][0] == '"' {
		return append(tokens[:last], strings.TrimSuffix(tokens[last], `"`)+token[1:])
	}
	return append(tokens, token)
}

// nesting returns by how much a token changes the depth of brackets.
func nesting(token string) int {
	switch token {
	case "(", "[", "{":
		return 1
	case ")", "]", "}":
		return -1
	}
	return 0
}

func quote(text string) string { return `"` + quoter.Replace(text) + `"` }

// unescape returns what an escape in a Python string stands for.
func unescape(sequence string) string {
	switch sequence {
	case `\'`, `\"`:
		return sequence[1:]
	case "\\\n":
		return ""
	}
	if r, _, _, err := strconv.UnquoteChar(sequence, 0); err == nil {
		return string(r)
	}
	return sequence
}
