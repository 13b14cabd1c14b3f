package template

import (
	"errors"
	"fmt"
	"strings"
	"unicode"

	"github.com/ardanlabs/jinja"
)

// maxRange bounds the items of a range, as in transformers.
const maxRange = 100_000

// builtins replace the library's functions and filters where those differ from transformers'.
var builtins = map[string]function{
	"range": boundedRange, "raise_exception": raise,
	"__tojson": toJSON, "__trim": textFilter(trim), "__join": textFilter(join),
	"__string": textFilter(func(args []Value, _ map[string]Value) string { return str(args[0]) }),
	"__mutate": refuse("it may not change a list or a dictionary in place"), // nor may it in transformers
	"__map":    refuse("map is supported only with attribute="),             // the library ignores a filter's name
}

// redirect points the tokens of a tag at builtins.
func redirect(tokens []string) {
	for i := 1; i < len(tokens); i++ {
		following := strings.Join(tokens[i+1:min(i+3, len(tokens))], "")
		switch tokens[i-1] + tokens[i] {
		case "|tojson", "|trim", "|string", "|join":
			tokens[i] = "__" + tokens[i]
		case "|map":
			if strings.HasPrefix(following, `("`) {
				tokens[i] = "__map"
			}
		case ".append", ".insert", ".pop", ".update":
			if strings.HasPrefix(following, "(") {
				tokens[i-1], tokens[i] = "|", "__mutate"
			}
		}
	}
}

func refuse(reason string) function {
	return func([]Value, map[string]Value) (Value, error) { return nothing, errors.New(reason) }
}

func textFilter(f func(args []Value, named map[string]Value) string) function {
	return func(args []Value, named map[string]Value) (Value, error) { return Text(f(args, named)), nil }
}

func raise(args []Value, _ map[string]Value) (Value, error) {
	if len(args) == 0 {
		return nothing, errors.New("it raised an exception")
	}
	return nothing, fmt.Errorf("it raised: %s", str(args[0]))
}

func boundedRange(args []Value, _ map[string]Value) (Value, error) {
	if len(args) == 1 {
		args = []Value{jinja.NewInt(0), args[0]}
	}
	if len(args) == 2 {
		args = []Value{args[0], args[1], jinja.NewInt(1)}
	}
	if len(args) != 3 || !args[0].IsInt() || !args[1].IsInt() || !args[2].IsInt() || args[2].AsInt() == 0 {
		return nothing, fmt.Errorf("range wants integers and a step other than 0, not %v", args)
	}
	var items []Value
	stop, step := args[1].AsInt(), args[2].AsInt()
	for i := args[0].AsInt(); step > 0 && i < stop || step < 0 && i > stop; i += step {
		items = append(items, jinja.NewInt(i))
		if len(items) > maxRange {
			return nothing, fmt.Errorf("a range has more than %d items", maxRange)
		}
	}
	return jinja.NewList(items), nil
}

// trim is the filter. To Python, the four ASCII separators are white space too.
func trim(args []Value, _ map[string]Value) string {
	if len(args) > 1 {
		return strings.Trim(str(args[0]), str(args[1]))
	}
	return strings.TrimFunc(str(args[0]), func(r rune) bool { return unicode.IsSpace(r) || 0x1C <= r && r <= 0x1F })
}
