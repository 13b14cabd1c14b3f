package formula

import (
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

type tokenKind int

const (
	symbolToken tokenKind = iota // an operator, a bracket, or a command with its backslash
	numberToken
	letterToken // a variable
	wordToken
)

type token struct {
	kind   tokenKind
	text   string
	spaced bool // space precedes it
}

// folded drops the case of a word. That of two letters stays, as in the genotypes Aa and AA.
func (t token) folded() string {
	if t.kind == wordToken && (len(t.text) > 2 || strings.EqualFold(t.text, "no")) {
		return strings.ToLower(t.text)
	}
	return t.text
}

// plain spells what LaTeX, Unicode and programs write in several ways in one of them.
var plain = strings.NewReplacer(
	"−", "-", "–", "-", "×", "*", "·", "*", "⋅", "*", "÷", "/", "⁄", "/", "**", "^", "，", ",", "：", ":",
	"≤", `\le `, "<=", `\le `, "≥", `\ge `, ">=", `\ge `, "≠", `\ne `, "!=", `\ne `, "≈", `\approx `, "∈", `\in `,
	"π", `\pi `, "θ", `\theta `, "α", `\alpha `, "β", `\beta `, "√", `\sqrt `, "∞", `\infty `,
	"±", `\pm `, "+/-", `\pm `, "∪", `\cup `, "∅", `\emptyset `, "ℝ", `\mathbb{R}`,
	`^{\circ}`, "°", `^\circ`, "°", "⁻¹", "^{-1}", "²", "^2 ", "³", "^3 ", "⁴", "^4 ",
	"½", `\frac12 `, "⅓", `\frac13 `, "⅔", `\frac23 `, "¼", `\frac14 `, "¾", `\frac34 `,
	"a.m.", " am", "p.m.", " pm", "A.M.", " am", "P.M.", " pm",
)

// synonyms gives the one name of a command or symbol. It is " " for space, and "" for mere formatting.
var synonyms = table(map[string]string{
	"": `$ \$ € £ ¥ ₹ \! \( \) \[ \] \left \right \big \Big \bigl \bigr \Bigl \Bigr \bigg \Bigg ` +
		`⟦ ⟧ " “ ” \displaystyle \textstyle \rm \bf \angle ` + "`",
	" ":      `~ \, \; \: \quad \qquad`,
	"*":      `\cdot \times \ast`,
	"/":      `\div`,
	"%":      `\%`,
	"°":      `\degree`,
	"|":      `\lvert \rvert \vert \mid`,
	":":      `\colon`,
	"(":      `\langle ⟨`,
	")":      `\rangle ⟩`,
	"<":      `\lt`,
	">":      `\gt`,
	",":      `;`,
	`\{`:     `\lbrace`,
	`\}`:     `\rbrace`,
	`\le`:    `\leq \leqslant`,
	`\ge`:    `\geq \geqslant`,
	`\ne`:    `\neq`,
	`\frac`:  `\dfrac \tfrac \cfrac`,
	`\binom`: `\dbinom \tbinom`,
	`\infty`: `\inf \infinity`,

	`\emptyset`: `\varnothing`,
	`\overline`: `\bar`,
})

// table maps each of the words, which spaces separate, to its key.
func table(groups map[string]string) map[string]string {
	keys := map[string]string{}
	for key, words := range groups {
		for word := range strings.FieldsSeq(words) {
			keys[word] = key
		}
	}
	return keys
}

// Commands whose braces hold words, and those whose braces hold mathematics in another type.
var (
	textCommands  = strings.Fields(`\text \textbf \textit \textrm \textnormal \mbox \mathrm \operatorname`)
	styleCommands = strings.Fields(`\mathbf \mathit \boldsymbol \bm \underline \boxed \fbox`)
)

var (
	plainNumber = regexp.MustCompile(`^(?:\d+(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d{1,3}\b)?`)
	repeating   = regexp.MustCompile(`^\d*\.\d*\\(?:overline|bar)(?:\{\d+\}|\d)`)
	thousands   = regexp.MustCompile(`^[1-9]\d{0,2}(?:(?:,|\{,\}|,\\! ?|\\[, ]| )\d{3})+(?:\.\d+)?`)
	command     = regexp.MustCompile(`(?s)^\\(?:[a-zA-Z]+|.)`)
)

type lexer struct {
	rest   string
	tokens []token
	spaced bool

	brackets int      // that are open; within them a comma parts the elements
	braces   []string // for each that is open, the command of type or text that it belongs to, if any
}

func lex(text string) []token {
	l := lexer{rest: plain.Replace(text)}
	for l.rest != "" {
		r, size := utf8.DecodeRuneInString(l.rest)
		switch {
		case unicode.IsSpace(r):
			l.take(size)
			l.spaced = true
		case unicode.IsLetter(r):
			l.letters()
		case isDigit(r) || r == '.' && (plainNumber.MatchString(l.rest) || repeating.MatchString(l.rest)):
			l.number()
		case r == '\\':
			l.symbol(l.take(max(1, len(command.FindString(l.rest)))))
		default:
			l.symbol(l.take(size))
		}
	}
	for n := len(l.tokens); n > 0 && (l.tokens[n-1].text == "." || l.tokens[n-1].text == "。"); n-- {
		l.tokens = l.tokens[:n-1]
	}
	return l.tokens
}

func isDigit(r rune) bool { return '0' <= r && r <= '9' }

func (l *lexer) take(n int) string {
	text := l.rest[:n]
	l.rest = l.rest[n:]
	return text
}

func (l *lexer) emit(kind tokenKind, text string) {
	l.tokens = append(l.tokens, token{kind, text, l.spaced})
	l.spaced = false
}

func (l *lexer) symbol(text string) {
	if synonym, ok := synonyms[text]; ok {
		text = synonym
	}
	switch text {
	case "":
		return
	case " ", `\ `:
		l.spaced = true
		return
	case "(", "[", `\{`:
		l.brackets++
	case ")", "]", `\}`:
		l.brackets--
	case "{":
		l.braces = append(l.braces, "")
	case "}":
		if l.closeBrace() != "" {
			return
		}
	}
	if slices.Contains(textCommands, text) || slices.Contains(styleCommands, text) {
		if rest, ok := strings.CutPrefix(strings.TrimLeft(l.rest, " "), "{"); ok {
			l.rest = rest
			l.braces = append(l.braces, text)
		}
		return
	}
	l.emit(symbolToken, text)
}

func (l *lexer) closeBrace() (owner string) {
	if n := len(l.braces); n > 0 {
		owner = l.braces[n-1]
		l.braces = l.braces[:n-1]
	}
	return owner
}

func (l *lexer) number() {
	ahead := l.rest[:min(len(l.rest), 80)] // a search takes time for all the text that it is given
	if text := repeating.FindString(ahead); text != "" {
		l.emit(numberToken, l.take(len(text)))
		return
	}
	if text := thousands.FindString(ahead); text != "" && l.isOneNumber(text) {
		digits := strings.Map(func(r rune) rune {
			if isDigit(r) || r == '.' {
				return r
			}
			return -1
		}, l.take(len(text)))
		l.emit(numberToken, digits)
		return
	}
	l.emit(numberToken, l.take(len(plainNumber.FindString(l.rest))))
}

var continuesNumber = regexp.MustCompile(`^,?\d`)

// isOneNumber tells 1,200 from the pair (1,200) and from a part of the list 5,100,200,30.
func (l *lexer) isOneNumber(text string) bool {
	after := l.rest[len(text):]
	switch {
	case continuesNumber.MatchString(after):
		return false
	case strings.ContainsAny(text, `{\`):
		return true
	case strings.Contains(text, " "):
		return !strings.HasPrefix(after, "/") // 1 100/101 is a mixed number
	}
	afterComma := len(l.tokens) > 0 && l.tokens[len(l.tokens)-1].text == "," && !l.spaced
	return l.brackets <= 0 && !afterComma
}

// letters reads a run of letters as a function, as a word, or as a product of variables.
func (l *lexer) letters() {
	run := l.take(len(l.rest) - len(strings.TrimLeftFunc(l.rest, unicode.IsLetter)))
	inText := len(l.braces) > 0 && slices.Contains(textCommands, l.braces[len(l.braces)-1])
	switch name := `\` + run; {
	case run == "sec": // seconds, more often than the secant
		l.emit(wordToken, run)
	case isFunction(name) || name == `\sqrt` || name == `\pi` || synonyms[name] == `\infty`:
		l.symbol(name)
	case inText && (len(run) > 1 || isUnit(run)) || l.isWord(run):
		l.emit(wordToken, run)
	default:
		for _, r := range run {
			l.emit(letterToken, string(r))
		}
	}
}

var shortWords = strings.Fields("no or is in on of to as at an it so we if up us my be do go he")

func (l *lexer) isWord(run string) bool {
	switch {
	case utf8.RuneCountInString(run) == 1 || strings.Contains("abcd xyz", run):
		return false
	case len(run) > 3 || isUnit(run) || run == strings.ToUpper(run):
		return true
	case len(l.tokens) == 0 && l.rest == "": // alone, "ten" is not "net"
		return run != "xy"
	case len(l.tokens) > 0 && !l.spaced && l.tokens[len(l.tokens)-1].text != ",":
		return false
	case len(run) == 3:
		return strings.ContainsAny(run, "aeiouAEIOU")
	}
	return slices.Contains(shortWords, strings.ToLower(run))
}
