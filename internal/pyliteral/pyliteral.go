// Package pyliteral turns values that are written as in Python into JSON: the cells that pandas writes, and the
// tool calls of some models. It evaluates nothing.
package pyliteral

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/logitless/logitless/internal/ordered"
)

const maxDepth = 64

var (
	number   = regexp.MustCompile(`^-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][-+]?\d+)?`)
	name     = regexp.MustCompile(`^[\pL_][\pL\pN_.-]*`)
	constant = map[string]string{
		"None": "null", "True": "true", "False": "false", "nan": "null",
		"null": "null", "true": "true", "false": "false", // templates mix JSON in
	}
)

// Value returns the JSON of a string, number, constant, list, tuple or dictionary.
func Value(text string) (json.RawMessage, error) {
	p := parser{rest: text}
	value, err := p.value()
	if err == nil && !p.atEnd() {
		return nil, p.unexpected()
	}
	return value, err
}

// Call is a function's name with its keyword arguments.
type Call struct {
	Name      string
	Arguments ordered.Object
}

// Calls reads calls such as add(x=1, y=2), which follow one another, perhaps in a list.
func Calls(text string) (calls []Call, err error) {
	p := parser{rest: text}
	if !p.take("[") {
		p.rest += "]"
	}
	err = p.items("]", func() error {
		call, err := p.call()
		calls = append(calls, call)
		return err
	})
	if err == nil && !p.atEnd() {
		return nil, p.unexpected()
	}
	return calls, err
}

type parser struct {
	rest  string
	depth int
}

func (p *parser) skipSpace() { p.rest = strings.TrimLeft(p.rest, " \t\r\n") }

func (p *parser) atEnd() bool {
	p.skipSpace()
	return p.rest == ""
}

func (p *parser) take(text string) (found bool) {
	p.skipSpace()
	p.rest, found = strings.CutPrefix(p.rest, text)
	return found
}

func (p *parser) match(pattern *regexp.Regexp) string {
	p.skipSpace()
	found := pattern.FindString(p.rest)
	p.rest = p.rest[len(found):]
	return found
}

func (p *parser) unexpected() error { return fmt.Errorf("not a Python value, at %.20q", p.rest) }

// items calls item until closing. Commas may be missing, as they are where NumPy prints an array.
func (p *parser) items(closing string, item func() error) error {
	if p.depth == maxDepth {
		return fmt.Errorf("values are nested more than %d deep", maxDepth)
	}
	p.depth++
	for !p.take(closing) {
		if err := item(); err != nil {
			return err
		}
		p.take(",")
	}
	p.depth--
	return nil
}

func (p *parser) call() (call Call, err error) {
	call.Name = p.match(name)
	if call.Name == "" || !p.take("(") {
		return call, p.unexpected()
	}
	err = p.items(")", func() error {
		key := p.match(name)
		if key == "" || !p.take("=") {
			return p.unexpected()
		}
		value, err := p.value()
		call.Arguments = append(call.Arguments, ordered.Member{Key: key, Value: value})
		return err
	})
	return call, err
}

func (p *parser) value() (json.RawMessage, error) {
	switch {
	case p.take("["):
		return p.list("]")
	case p.take("("):
		return p.list(")")
	case p.take("{"):
		return p.dictionary()
	case p.take("array(["):
		return p.array()
	case strings.HasPrefix(p.rest, `'`), strings.HasPrefix(p.rest, `"`):
		text, err := p.text()
		return ordered.String(text), err
	}
	if digits := p.match(number); digits != "" {
		if strings.IndexAny(p.rest, "0123456789._+-") == 0 { // such as 007 or 1-2, which is not two numbers
			return nil, p.unexpected()
		}
		return json.RawMessage(digits), nil
	}
	if word := name.FindString(p.rest); constant[word] != "" {
		p.take(word)
		return json.RawMessage(constant[word]), nil
	}
	return nil, p.unexpected()
}

func (p *parser) list(closing string) (json.RawMessage, error) {
	var items []json.RawMessage
	err := p.items(closing, func() error {
		item, err := p.value()
		items = append(items, item)
		return err
	})
	return ordered.List(items), err
}

// array reads the rest of NumPy's array([…], dtype=object).
func (p *parser) array() (json.RawMessage, error) {
	list, err := p.list("]")
	if p.take(",") && p.take("dtype=") {
		p.match(name)
	}
	if err == nil && !p.take(")") {
		return nil, p.unexpected()
	}
	return list, err
}

func (p *parser) dictionary() (json.RawMessage, error) {
	var object ordered.Object
	err := p.items("}", func() error {
		key, err := p.text()
		if err != nil || !p.take(":") {
			return p.unexpected()
		}
		value, err := p.value()
		object = append(object, ordered.Member{Key: key, Value: value})
		return err
	})
	return object.JSON(), err
}

func (p *parser) text() (string, error) {
	quote := `"`
	if p.take(`'`) {
		quote = `'`
	} else if !p.take(quote) {
		return "", p.unexpected()
	}
	var text strings.Builder
	for {
		end := strings.IndexAny(p.rest, quote+`\`)
		if end < 0 {
			return "", p.unexpected()
		}
		text.WriteString(p.rest[:end])
		p.rest = p.rest[end:]
		if p.take(quote) {
			return text.String(), nil
		}
		text.WriteRune(p.escape())
	}
}

// escape reads what starts with a backslash. One that starts no escape stays, as in Python.
func (p *parser) escape() rune {
	quote := byte('"')
	if strings.HasPrefix(p.rest, `\'`) {
		quote = '\''
	}
	r, _, rest, err := strconv.UnquoteChar(p.rest, quote)
	if err != nil {
		p.rest = p.rest[1:]
		return '\\'
	}
	p.rest = rest
	return r
}
