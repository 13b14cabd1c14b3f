package formula

import (
	"math/big"
	"regexp"
	"slices"
	"strings"
)

var greek = strings.Fields(`\alpha \beta \gamma \delta \epsilon \varepsilon \zeta \eta \theta \kappa \lambda \mu \nu
	\xi \pi \rho \sigma \tau \phi \varphi \chi \psi \omega \Gamma \Delta \Theta \Lambda \Sigma \Phi \Omega \ell \hbar`)

func (p *parser) sum() *node {
	terms := []*node{p.term()}
	for p.at("+") || p.at("-") || p.at(`\pm`) || p.at(`\mp`) {
		terms = append(terms, p.term())
	}
	return several(opSum, terms)
}

func (p *parser) term() *node { return p.withSign(p.product) }

// signed reads one factor, as after * or ^.
func (p *parser) signed() *node { return p.withSign(p.power) }

func (p *parser) withSign(operand func() *node) *node {
	p.depth++
	defer func() { p.depth-- }()
	if p.depth > maxDepth {
		return p.fail()
	}
	switch {
	case p.accept("-"):
		return negative(operand())
	case p.accept(`\pm`):
		return apply(opPlusMinus, operand())
	case p.accept(`\mp`):
		return negative(apply(opPlusMinus, operand()))
	}
	p.accept("+")
	return operand()
}

func (p *parser) product() *node {
	factors := []*node{p.signed()}
	for {
		switch {
		case p.accept("*"):
			factors = append(factors, p.signed())
		case p.accept("/"):
			factors = append(factors, apply(opInverse, p.signed()))
		case p.atFactor() && (len(factors) > 1 || !p.atLetterUnit(factors[0])):
			factors = append(factors, p.power())
		default:
			return several(opProduct, factors)
		}
	}
}

// atFactor reports whether a factor follows without a sign of multiplication. A number cannot: "7 2" is not 14.
func (p *parser) atFactor() bool {
	switch t := p.peek(); t.text {
	case "(", "[", "{", `\frac`, `\sqrt`, `\binom`, `\lfloor`, `\lceil`:
		return true
	case "|":
		return p.bars == 0
	default:
		factorial := t.kind == numberToken && p.peekAt(1).text == "!" // as in 2!2!
		return factorial || t.kind == letterToken || slices.Contains(greek, t.text) || isFunction(t.text)
	}
}

func (p *parser) power() *node {
	n := p.mixedNumber(p.atom())
	if p.accept("!") {
		n = apply(opFactorial, n)
	}
	if p.accept("^") {
		n = apply(opPower, n, p.signed())
	}
	if p.angles > 0 && p.accept("°") {
		n = apply(opDegrees, n)
	}
	return n
}

var fractionAhead = regexp.MustCompile(`^(?:\\frac \d+ \d+|\\frac \d\d|\d+ / \d+)(?: |$)`)

// mixedNumber adds the proper fraction that follows an integer, as in 1 1/2 and 1\frac{1}{2}.
func (p *parser) mixedNumber(whole *node) *node {
	if !whole.isInteger() || !p.at(`\frac`) && p.peek().kind != numberToken {
		return whole
	}
	if !fractionAhead.MatchString(spelling(p.tokens[:min(7, len(p.tokens))])) {
		return whole
	}
	var top, bottom *node
	if p.accept(`\frac`) {
		top = p.argument()
		bottom = p.argument()
	} else {
		top = p.atom()
		p.expect("/")
		bottom = p.atom()
	}
	if !top.isInteger() || !bottom.isInteger() || top.value.Cmp(bottom.value) >= 0 {
		return p.fail() // it could be a sum or a product
	}
	return apply(opSum, whole, quotient(top, bottom))
}

func (p *parser) atom() *node {
	t := p.next()
	switch {
	case t.kind == numberToken:
		return p.number(t.text)
	case t.kind == letterToken || t.kind == wordToken && len(t.text) == 1 || slices.Contains(greek, t.text):
		return p.variable(t.text)
	case isFunction(t.text):
		return p.function(t.text)
	}
	switch t.text {
	case "(", "[":
		return p.bracketed(t.text)
	case "{":
		return p.braced()
	case `\{`:
		return p.set()
	case `\begin`:
		return p.matrix()
	case "|":
		p.bars++
		defer func() { p.bars-- }()
		return apply(`\abs`, p.until("|"))
	case `\lfloor`:
		return apply(`\floor`, p.until(`\rfloor`))
	case `\lceil`:
		return apply(`\ceil`, p.until(`\rceil`))
	case `\frac`:
		return quotient(p.argument(), p.argument())
	case `\binom`:
		return apply(opBinomial, p.argument(), p.argument())
	case `\sqrt`:
		return p.root()
	case `\infty`:
		return words("∞")
	case `\emptyset`:
		return apply(opList)
	case `\mathbb`:
		if p.label() == "R" {
			return tuple("()", words("-∞"), words("∞"))
		}
	}
	return p.fail()
}

func (p *parser) braced() *node {
	n := p.sum()
	switch {
	case p.accept(`\over`):
		return quotient(n, p.until("}"))
	case p.accept(`\choose`):
		return apply(opBinomial, n, p.until("}"))
	}
	p.expect("}")
	return apply(opSum, n) // so that {2}\frac12 is no mixed number
}

func (p *parser) until(closing string) *node {
	n := p.sum()
	p.expect(closing)
	return n
}

// argument reads that of a command, which without braces is one digit: \frac12.
func (p *parser) argument() *node {
	t := p.peek()
	switch {
	case p.accept("{"):
		return p.until("}")
	case t.kind == numberToken && isDigit(rune(t.text[0])) && len(t.text) > 1:
		p.tokens[0].text = t.text[1:]
		return p.number(t.text[:1])
	case t.kind == symbolToken && !slices.Contains(greek, t.text):
		return p.fail()
	case t.kind == numberToken:
		return p.number(p.next().text)
	}
	return p.variable(p.next().text)
}

func (p *parser) root() *node {
	degree := integer(2)
	if p.accept("[") {
		degree = p.until("]")
	}
	if p.at(`\sqrt`) || p.at("-") {
		return apply(opRoot, p.signed(), degree)
	}
	return apply(opRoot, p.atom(), degree)
}

func (p *parser) number(text string) *node {
	if p.accept("_") { // digits in another base
		return words(text + "_" + p.label())
	}
	fixed, period, repeats := strings.Cut(text, `\`)
	if repeats {
		fixed = "0" + fixed + "0"
	}
	value, ok := new(big.Rat).SetString(fixed)
	if !ok {
		return p.fail()
	}
	if !repeats {
		return constant(value)
	}
	// 0.1\overline{23} is 0.1 + 23/990.
	period = strings.TrimFunc(period, func(r rune) bool { return !isDigit(r) })
	decimals := len(fixed) - strings.Index(fixed, ".") - 2
	denominator := strings.Repeat("9", len(period)) + strings.Repeat("0", decimals)
	return apply(opSum, constant(value), quotient(p.number(period), p.number(denominator)))
}

func (p *parser) variable(name string) *node {
	if p.accept("_") {
		name += "_" + p.label()
	}
	for p.accept("'") {
		name += "'"
	}
	// In f(x) and P(3) the letter is no factor.
	if p.at("(") && p.peekAt(2).text == ")" && !slices.Contains(greek, name) {
		p.next()
		name += "(" + p.next().text + p.next().text
	}
	return &node{op: opVariable, text: name}
}

// function reads what follows a function's name: \sin^2 x, \log_2(8) or \cos 2x.
func (p *parser) function(name string) *node {
	var base, exponent *node
	if name == `\log` {
		name = `\ln`
		base = integer(10)
		if p.accept("_") {
			base = p.argument()
		}
	}
	if p.accept("^") {
		exponent = p.argument()
	}
	if exponent != nil && exponent.op == opNegative { // \sin^{-1} is the inverse
		one := exponent.args[0]
		name = `\arc` + name[1:]
		if !isFunction(name) || !one.isInteger() || one.value.Cmp(big.NewRat(1, 1)) != 0 {
			return p.fail()
		}
		exponent = nil
	}

	n := apply(name, p.operand())
	if base != nil {
		n = quotient(n, apply(`\ln`, base))
	}
	if exponent != nil {
		n = apply(opPower, n, exponent)
	}
	return n
}

// operand reads a function's argument. Without brackets it reaches to the next sign or function.
func (p *parser) operand() *node {
	p.angles++
	defer func() { p.angles-- }()
	if p.at("(") || p.at("{") {
		return p.atom()
	}
	factors := []*node{p.signed()}
	for p.peek().kind == letterToken || slices.Contains(greek, p.peek().text) {
		factors = append(factors, p.power())
	}
	return several(opProduct, factors)
}
