package template

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf16"

	"github.com/ardanlabs/jinja"
)

// jsonWriter writes as Python's json.dumps does. The library's tojson sorts the keys when it indents,
// and writes 1.0 as 1.
type jsonWriter struct {
	strings.Builder
	ascii, sortKeys bool
	comma, colon    string
	indent          string
}

// toJSON is transformers' filter.
func toJSON(args []Value, named map[string]Value) (Value, error) {
	option := func(position int, name string) Value {
		if position < len(args) {
			return args[position]
		}
		return named[name]
	}
	w := jsonWriter{comma: ", ", colon: ": "}
	w.ascii = option(1, "ensure_ascii").IsTruthy()
	w.sortKeys = option(4, "sort_keys").IsTruthy()
	newline := ""
	if indent := option(2, "indent"); indent.IsInt() {
		newline = "\n"
		w.comma = ","
		w.indent = strings.Repeat(" ", int(min(max(indent.AsInt(), 0), 100)))
	}
	if separators := members(option(3, "separators")); len(separators) == 2 {
		w.comma, w.colon = str(separators[0]), str(separators[1])
	}
	err := w.value(args[0], newline)
	return jinja.NewString(w.String()), err
}

// value writes v. newline starts a line at v's own depth, or is empty if all goes on one line.
func (w *jsonWriter) value(v Value, newline string) error {
	switch {
	case v.IsNone():
		w.WriteString("null")
	case v.IsBool() || v.IsNumber():
		w.WriteString(strings.ToLower(str(v)))
	case v.IsString():
		w.quote(v.AsString())
	case v.IsList():
		items := v.AsList().Items
		return w.collection("[]", len(items), newline, func(i int) Value { return items[i] })
	case v.IsDict():
		keys := v.AsDict().OrderedKeys()
		if w.sortKeys {
			slices.Sort(keys)
		}
		return w.collection("{}", len(keys), newline, func(i int) Value {
			w.quote(keys[i])
			w.WriteString(w.colon)
			return v.AsDict().Data[keys[i]]
		})
	default:
		return errors.New("tojson is given an undefined value")
	}
	return nil
}

// collection writes n items between brackets. item writes any key, and returns the value.
func (w *jsonWriter) collection(brackets string, n int, newline string, item func(int) Value) error {
	w.WriteByte(brackets[0])
	for i := range n {
		w.WriteString(newline + w.indent)
		if err := w.value(item(i), newline+w.indent); err != nil {
			return err
		}
		if i < n-1 {
			w.WriteString(w.comma)
		} else {
			w.WriteString(newline)
		}
	}
	return w.WriteByte(brackets[1])
}

func (w *jsonWriter) quote(text string) {
	w.WriteByte('"')
	for _, r := range text {
		escaped := r < ' ' || w.ascii && r > '~' && !isMark(r)
		if i := strings.IndexRune("\"\\\b\f\n\r\t", r); i >= 0 {
			w.WriteString(`\` + `"\bfnrt`[i:i+1])
		} else if escaped {
			for _, unit := range utf16.AppendRune(nil, r) {
				fmt.Fprintf(&w.Builder, `\u%04x`, unit)
			}
		} else {
			w.WriteRune(r)
		}
	}
	w.WriteByte('"')
}
