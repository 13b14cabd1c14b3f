package template

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// str returns a value as Python prints it.
func str(v Value) string {
	switch {
	case v.IsUndefined():
		return ""
	case v.IsString():
		return v.AsString()
	}
	return repr(v)
}

// repr returns a value as Python prints it inside a list.
func repr(v Value) string {
	var items []string
	for _, member := range members(v) {
		items = append(items, repr(member))
	}
	switch {
	case v.IsString():
		return reprOfString(v.AsString())
	case v.IsFloat():
		return formatFloat(v.AsFloat())
	case v.IsList():
		return "[" + strings.Join(items, ", ") + "]"
	case v.IsDict():
		for i, key := range v.AsDict().Keys {
			items[i] = reprOfString(key) + ": " + items[i]
		}
		return "{" + strings.Join(items, ", ") + "}"
	}
	return v.String()
}

func reprOfString(text string) string {
	quote := '\''
	if strings.Contains(text, "'") && !strings.Contains(text, `"`) {
		quote = '"'
	}
	out := []byte{byte(quote)}
	for _, r := range text {
		switch i := strings.IndexRune("\\\n\r\t", r); {
		case r == quote:
			out = append(out, '\\', byte(quote))
		case i >= 0:
			out = append(out, '\\', `\nrt`[i])
		case unicode.IsPrint(r), isMark(r):
			out = append(out, string(r)...)
		case r <= 0xFF:
			out = fmt.Appendf(out, `\x%02x`, r)
		case r <= 0xFFFF:
			out = fmt.Appendf(out, `\u%04x`, r)
		default:
			out = fmt.Appendf(out, `\U%08x`, r)
		}
	}
	return string(append(out, byte(quote)))
}

// isMark reports whether r is a noncharacter. Those are the caller's own marks, which it has to find again.
func isMark(r rune) bool { return unicode.Is(unicode.Noncharacter_Code_Point, r) }

func formatFloat(x float64) string {
	if size := math.Abs(x); x != 0 && (size < 1e-4 || size >= 1e16) {
		return strconv.FormatFloat(x, 'e', -1, 64)
	}
	text := strconv.FormatFloat(x, 'f', -1, 64)
	if !strings.Contains(text, ".") {
		text += ".0"
	}
	return text
}

// join is the filter. The library's writes 1.0 as 1, and none as nothing.
func join(args []Value, named map[string]Value) string {
	separator, attribute := named["d"], named["attribute"]
	if len(args) > 1 {
		separator = args[1]
	}
	var items []string
	switch v := args[0]; {
	case v.IsString():
		items = strings.Split(v.AsString(), "")
	case v.IsDict():
		items = v.AsDict().Keys
	default:
		for _, item := range members(v) {
			if attribute.IsString() && item.IsDict() {
				item = item.AsDict().Data[attribute.AsString()]
			}
			items = append(items, str(item))
		}
	}
	return strings.Join(items, str(separator))
}

// looser are the tokens that end an operand of ~.
var looser = strings.Fields("~ + - == != < > <= >= = , : and or not in is if elif else")

// convertOperands passes the operands of each ~ through str, since the library's has the faults of its join.
func convertOperands(tokens []string) []string {
	converted := slices.Clone(tokens)
	for i := range tokens {
		if tokens[i] != "~" {
			continue
		}
		for _, step := range []int{-1, 1} {
			end := endOfOperand(tokens, i, step)
			first, last := min(i+step, end), max(i+step, end)
			if end != i && (first == 0 || tokens[first-1] != "-") { // a minus may belong to the operand
				converted[first] = "__string(" + converted[first]
				converted[last] += ")"
			}
		}
	}
	return converted
}

// endOfOperand returns the farthest token of the operand on one side of the operator at i, or i if there is none.
func endOfOperand(tokens []string, i, step int) int {
	for depth := 0; i+step >= 0 && i+step < len(tokens); i += step {
		next := tokens[i+step]
		depth += step * nesting(next)
		if depth < 0 || depth == 0 && slices.Contains(looser, next) {
			break
		}
	}
	return i
}
