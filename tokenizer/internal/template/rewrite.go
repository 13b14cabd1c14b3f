package template

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// maxBlocks bounds how deep blocks nest in the source.
const maxBlocks = 64

// rewriter writes tags as the source for the library, each on its own line of the original, which the library's
// errors name.
type rewriter struct {
	out  []string
	line int
	open []block
}

// block is a statement whose end has not come yet.
type block struct {
	keyword string
	at      int      // the index in out of its opening tag
	locals  []string // the names that a loop sets in each turn
}

func rewrite(tags []tag) (string, error) {
	r := rewriter{line: 1}
	for _, t := range tags {
		if t.line > r.line {
			r.write("{#%s#}", strings.Repeat("\n", t.line-r.line))
			r.line = t.line
		}
		if err := r.tag(t); err != nil {
			return "", fmt.Errorf("line %d: %w", t.line, err)
		}
	}
	return strings.Join(r.out, ""), nil
}

func (r *rewriter) write(format string, args ...any) {
	r.out = append(r.out, fmt.Sprintf(format, args...))
}

func (r *rewriter) tag(t tag) error {
	if i := slices.IndexFunc(t.tokens, func(token string) bool { return strings.HasPrefix(token, "__") }); i >= 0 {
		return fmt.Errorf("the name %.50s is not allowed", t.tokens[i]) // such names are ours
	}
	redirect(t.tokens)
	t.tokens = convertOperands(t.tokens)
	code := strings.Join(t.tokens, " ")
	if !t.statement {
		r.write("{{ __print((%s)) }}", code)
		return nil
	}
	keyword, rest := t.tokens[0], t.tokens[1:]
	opens := slices.Contains([]string{"if", "for", "macro", "call", "filter", "generation"}, keyword)
	if opens || keyword == "set" && !slices.Contains(rest, "=") {
		r.open = append(r.open, block{keyword: keyword, at: len(r.out)})
		if len(r.open) > maxBlocks {
			return fmt.Errorf("blocks are nested more than %d deep", maxBlocks)
		}
	}
	switch {
	case keyword == "for":
		r.open[len(r.open)-1].locals = rest[:max(slices.Index(rest, "in"), 0)]
		r.write("{%% %s %%}{{ __turn() }}", code)
	case keyword == "macro" || keyword == "call":
		return r.macro(code, t.tokens)
	case keyword == "set" && len(rest) > 0:
		return r.set(rest)
	case strings.HasPrefix(keyword, "end"):
		return r.end(keyword)
	default:
		r.write("{%% %s %%}", code)
	}
	return nil
}

// macro makes a macro or a call block report each call, with the arguments, since those can grow from call to call.
func (r *rewriter) macro(code string, tokens []string) error {
	var parameters []string
	for i := 2; i < len(tokens) && tokens[0] == "macro"; i++ {
		if tokens[i] == "(" && i > 2 { // a default value could call the macro before it is entered
			return errors.New("a call in the parameters of a macro is not supported")
		}
		if (tokens[i-1] == "(" || tokens[i-1] == ",") && tokens[i] != ")" {
			parameters = append(parameters, tokens[i])
		}
	}
	r.write("{%% %s %%}{{ __enter(%s) }}", code, strings.Join(parameters, ","))
	return nil
}

// set has the variable checked after each assignment.
func (r *rewriter) set(tokens []string) error {
	equals := slices.Index(tokens, "=")
	target := tokens
	if equals >= 0 {
		target = tokens[:equals]
	}
	inNamespace := equals == 3 && target[1] == "."
	if len(target) != 1 && !inNamespace {
		return errors.New("set is supported for one name or one attribute")
	}
	if !inNamespace {
		r.resetInEachTurn(target[0])
	}
	r.write("{%% set %s %s %%}", strings.Join(target, ""), strings.Join(tokens[len(target):], " "))
	if equals >= 0 {
		r.write("{{ __check(%s, %s) }}", quote(target[0]), target[0])
	}
	return nil
}

// resetInEachTurn makes each turn of the enclosing loop start from the value that name had before the loop.
// The library would carry it over from the turn before.
func (r *rewriter) resetInEachTurn(name string) {
	for i, b := range slices.Backward(r.open) {
		if b.keyword == "macro" || b.keyword == "call" || slices.Contains(b.locals, name) {
			return
		}
		if b.keyword == "for" {
			r.open[i].locals = append(slices.Clip(b.locals), name)
			const reset = "{%% set __outer_%[1]s = %[1]s %%}%[2]s{%% set %[1]s = __outer_%[1]s %%}"
			r.out[b.at] = fmt.Sprintf(reset, name, r.out[b.at])
			return
		}
	}
}

func (r *rewriter) end(keyword string) error {
	last := len(r.open) - 1
	if last < 0 || keyword != "end"+r.open[last].keyword {
		return fmt.Errorf("%.50s ends no open block", keyword)
	}
	r.open = r.open[:last]
	if keyword == "endmacro" || keyword == "endcall" {
		r.write("{{ __leave() }}")
	}
	r.write("{%% %s %%}", keyword)
	return nil
}
