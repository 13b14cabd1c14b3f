package formula

import (
	"slices"
	"strings"
)

// parser descends from a list, through relations, to the arithmetic of expression.go.
// After a failure it sees no more tokens, so that every rule soon returns.
type parser struct {
	tokens []token
	failed bool

	depth  int
	bars   int // how many |…| are open
	angles int // how many arguments of functions are open, within which ° is no mere unit
}

// parse returns nil if the tokens are no answer that it knows.
func parse(tokens []token) *node {
	p := parser{tokens: slices.Clone(tokens)}
	p.dropBracesOfSet()
	tree := p.list()
	if p.failed || len(p.tokens) > 0 {
		return nil
	}
	return tree
}

// dropBracesOfSet reads {1, 2}, which is how plain text writes a set, as 1, 2.
func (p *parser) dropBracesOfSet() {
	closing := slices.IndexFunc(p.tokens, func(t token) bool { return t.text == "}" })
	if p.at("{") && closing == len(p.tokens)-1 && strings.Contains(spelling(p.tokens), ",") {
		p.tokens = p.tokens[1:closing]
	}
}

func (p *parser) peekAt(i int) token {
	if i >= len(p.tokens) {
		return token{}
	}
	return p.tokens[i]
}

func (p *parser) peek() token         { return p.peekAt(0) }
func (p *parser) at(text string) bool { return p.peek().text == text }

func (p *parser) next() token {
	t := p.peek()
	p.tokens = p.tokens[min(1, len(p.tokens)):]
	return t
}

func (p *parser) accept(text string) bool {
	if !p.at(text) {
		return false
	}
	p.next()
	return true
}

func (p *parser) expect(text string) {
	if !p.accept(text) {
		p.fail()
	}
}

func (p *parser) fail() *node {
	p.failed = true
	p.tokens = nil
	return words("")
}

func (p *parser) atSeparator() bool { return p.at(",") || p.at("and") || p.at("or") }

// list reads items in any order. Inequalities that "or" joins are a union.
func (p *parser) list() *node {
	items := p.listItem()
	op := opList
	for p.atSeparator() {
		p.accept(",")
		if !p.accept("and") && p.accept("or") && items[0].interval() != nil {
			op = opUnion
		}
		items = append(items, p.listItem()...)
	}
	return several(op, items)
}

// listItem reads one item, or the two that one with a ± stands for.
func (p *parser) listItem() []*node {
	n := p.relation()
	switch {
	case !n.has(func(part *node) bool { return part.op == opPlusMinus }):
		return []*node{n}
	case n.has(func(part *node) bool { return part.op == opList }): // each level would double the tree
		return []*node{p.fail()}
	}
	return []*node{n.withSign(opSum), n.withSign(opNegative)}
}

var (
	relationSigns = strings.Fields(`= \approx \in \ne < \le > \ge`)
	reversed      = map[string]string{">": "<", `\ge`: `\le`}
)

// relation reads a chain of equations or inequalities. The latter are turned to ascend.
func (p *parser) relation() *node {
	p.accept(`\approx`)
	n := apply(opRelation, p.union())
	for slices.Contains(relationSigns, p.peek().text) {
		sign := p.next().text
		side := p.union()
		if sign == `\approx` {
			if len(n.args) > 1 || !n.args[0].isName() {
				continue // the exact value has been given
			}
			sign = "="
		}
		n.signs = append(n.signs, sign)
		n.args = append(n.args, side)
	}
	switch {
	case len(n.signs) == 0:
		return n.args[0]
	case n.isEquation():
		return equation(n.args)
	case !slices.ContainsFunc(n.signs, func(sign string) bool { return reversed[sign] == "" }):
		for i, sign := range n.signs {
			n.signs[i] = reversed[sign]
		}
		slices.Reverse(n.signs)
		slices.Reverse(n.args)
	}
	return n
}

// equation drops the steps of a calculation, as in "2 + 3 = 5" and "x = 2 + 3 = 5".
func equation(sides []*node) *node {
	first, last := sides[0], sides[len(sides)-1]
	switch {
	case first.isConstant() && !first.isName() && last.isConstant():
		return last
	case first.isConstant() && last.isName():
		sides = []*node{last, first}
	case len(sides) > 2 && first.isName() && !sides[1].isName():
		sides = []*node{first, last}
	}
	return &node{op: opRelation, args: sides, signs: slices.Repeat([]string{"="}, len(sides)-1)}
}

func (p *parser) union() *node { return p.joined(`\cup`, opUnion, p.ratio) }
func (p *parser) ratio() *node { return p.joined(":", opRatio, p.quantity) }

func (p *parser) joined(sign, op string, item func() *node) *node {
	items := []*node{item()}
	for p.accept(sign) {
		items = append(items, item())
	}
	return several(op, items)
}

// quantity reads arithmetic with its unit, or words.
func (p *parser) quantity() *node {
	if t := p.peek(); t.kind == wordToken && len(t.text) > 1 {
		return p.phrase()
	}
	n := p.sum()
	if scale := scales[p.peek().folded()]; scale != 0 {
		p.next()
		n = apply(opProduct, n, integer(scale))
	}
	if p.atLetterUnit(n) {
		p.tokens[0].kind = wordToken
	}
	if p.atUnit() {
		if !n.isConstant() && p.peek().kind == wordToken && !isUnit(p.peek().text) {
			return p.fail() // "A cat" and "x apples" are not the letter alone
		}
		n.unit = p.unit()
	}
	return n
}

func (p *parser) phrase() *node {
	var texts []string
	for p.peek().kind >= letterToken && !p.atSeparator() {
		texts = append(texts, p.next().folded())
	}
	if len(texts) == 0 {
		return p.fail()
	}
	return words(strings.Join(texts, " "))
}

// bracketed reads a tuple, an interval, or arithmetic in brackets.
func (p *parser) bracketed(open string) *node {
	items := []*node{p.relation()}
	for p.accept(",") {
		items = append(items, p.relation())
	}
	brackets := open + p.next().text
	matched := brackets == "()" || brackets == "[]"
	switch {
	case len(items) == 2 && (matched || brackets == "(]" || brackets == "[)"):
		return tuple(brackets, items...)
	case !matched:
		return p.fail()
	case len(items) == 1:
		return items[0]
	}
	return tuple("()", items...)
}

func (p *parser) set() *node {
	if p.accept(`\}`) {
		return apply(opList)
	}
	if p.peek().kind == letterToken && (p.peekAt(1).text == "|" || p.peekAt(1).text == ":") {
		p.tokens = p.tokens[2:] // {x | x > 0} is its condition
	}
	n := p.list()
	p.expect(`\}`)
	return n
}

// matrix reads what follows \begin.
func (p *parser) matrix() *node {
	switch p.label() {
	case "matrix", "pmatrix", "bmatrix":
	case "array":
		p.label() // the alignment of its columns
	default:
		return p.fail()
	}
	n := apply(opMatrix)
	for !p.failed && !p.accept(`\end`) {
		row := tuple("()", p.sum())
		for p.accept("&") {
			row.args = append(row.args, p.sum())
		}
		n.args = append(n.args, row)
		if !p.at(`\end`) {
			p.expect(`\\`)
		}
	}
	p.label()
	return n
}

// label reads one token, or those in braces, as mere text.
func (p *parser) label() string {
	if !p.accept("{") {
		return p.next().text
	}
	var text strings.Builder
	for len(p.tokens) > 0 && !p.at("}") {
		text.WriteString(p.next().text)
	}
	p.expect("}")
	return text.String()
}
