// Package template renders chat templates as transformers does, within limits.
//
// The Jinja library that does the work cannot be stopped, and departs from Python's Jinja in a few ways. So a
// template is first rewritten: its white space is settled, and its loops, macros and output call the functions of a
// [guard].
package template

import (
	"fmt"
	"maps"

	"github.com/ardanlabs/jinja"
)

// MaxBytes bounds a template's source. Published ones have up to 30 KB.
const MaxBytes = 1 << 20

// Template is a compiled template. It is safe for concurrent use.
type Template struct{ compiled *jinja.Template }

// Compile parses a template.
func Compile(source string) (t *Template, err error) {
	if len(source) > MaxBytes {
		return nil, fmt.Errorf("it has %d bytes, but at most %d are allowed", len(source), MaxBytes)
	}
	tags, err := scan(source)
	if err != nil {
		return nil, err
	}
	if source, err = rewrite(tags); err != nil {
		return nil, err
	}
	defer catch(&err)
	compiled, err := jinja.Compile(source)
	if err != nil {
		return nil, err
	}
	return &Template{compiled}, nil
}

// Render returns the text of the template for the given variables.
func (t *Template) Render(variables map[string]Value) (text string, err error) {
	defer catch(&err)
	all := map[string]Value{}
	maps.Copy(all, variables)
	functions := newGuard().functions()
	maps.Copy(functions, builtins)
	for name, f := range functions {
		all[name] = jinja.NewCallable(name, f)
	}
	return t.compiled.RenderValues(all)
}

// catch turns a panic into an error. The library panics on some wrong arguments, such as a negative count.
func catch(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("jinja: %v", cause)
	}
}
