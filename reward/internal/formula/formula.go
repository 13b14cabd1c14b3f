// Package formula tells whether two short answers, in LaTeX or plain text, mean the same.
//
// An answer is cut into tokens (lex.go) and parsed into a tree (parse.go, expression.go). Trees are
// compared by their shape (compare.go) down to the arithmetic in them, which is compared by its value
// at a few points (evaluate.go, number.go). What cannot be read or computed equals only its own text.
package formula

import (
	"regexp"
	"strings"
)

// The limits are far above what an answer needs, and bound the time that any text takes.
const (
	maxLength = 2048    // bytes of an answer
	maxDepth  = 64      // of its nesting
	maxBits   = 1 << 14 // of a numerator and its denominator together
	maxWork   = 60_000  // of a comparison, in units of about 0.1 µs
)

// Same reports whether the answer a means the same as the right answer b. When in doubt, it does not.
func Same(a, b string) bool {
	if len(a) > maxLength || len(b) > maxLength {
		return a == b
	}
	letterA, tokensA := cutChoice(lex(a))
	letterB, tokensB := cutChoice(lex(b))
	if letterA != "" && letterB != "" {
		return letterA == letterB
	}
	if text := spelling(tokensA); text == spelling(tokensB) {
		return text != ""
	}
	treeA, treeB := parse(tokensA), parse(tokensB)
	if treeA == nil || treeB == nil || treeA.leavesUndone() && !treeB.has((*node).isUndone) {
		return false
	}
	// "m + n = 73" answers a question that asks for m + n. The other way round, "1" is not "2x + y = 1".
	if treeA.isEquation() && hasSeveralVariables(treeA) && treeB.isArithmetic() && treeB.isConstant() {
		treeA = treeA.args[len(treeA.args)-1]
	}
	c := newComparison()
	return c.same(treeA, treeB) && c.work <= maxWork
}

// SameText reports whether two answers differ at most in space, formatting and the case of words.
func SameText(a, b string) bool {
	if len(a) > maxLength || len(b) > maxLength {
		return a == b
	}
	text := spelling(lex(a))
	return text != "" && text == spelling(lex(b))
}

// Parses reports whether the whole text is an answer: mathematics, a choice, or words alone.
// "So, 18" is a sentence, though it could be a list.
func Parses(text string) bool {
	if len(text) > maxLength {
		return false
	}
	letter, tokens := cutChoice(lex(text))
	if letter != "" {
		return true
	}
	tree := parse(tokens)
	if tree == nil {
		return false
	}
	isSentence := tree.has((*node).isWords) && tree.has((*node).isArithmetic)
	return !isSentence
}

// Empty reports whether a text holds nothing but space and formatting.
func Empty(text string) bool { return len(text) <= maxLength && len(lex(text)) == 0 }

var (
	bareChoice     = regexp.MustCompile(`^(?i:(?:option |choice )?(?:\( )?([A-J])(?: \))?)$`)
	labelledChoice = regexp.MustCompile(`^(?:option |choice )?(?:\( )?([A-J]) [.:)] `)
	anotherChoice  = regexp.MustCompile(`(?:^|[(,/] |or |and )[A-J]\b|\b[A-J] [.:)]|^(?:or|and|is|,) `)
)

// cutChoice splits "(B) 12" into the letter of a choice and what it stands for. A letter alone stands for itself.
func cutChoice(tokens []token) (letter string, rest []token) {
	text := spelling(tokens)
	if m := bareChoice.FindStringSubmatch(text); m != nil {
		return strings.ToUpper(m[1]), tokens
	}
	m := labelledChoice.FindStringSubmatch(text)
	if m == nil || anotherChoice.MatchString(text[len(m[0]):]) {
		return "", tokens
	}
	return m[1], tokens[strings.Count(m[0], " "):]
}

// spelling is the same for tokens that differ only in space, in braces around one token, or in the case of words.
func spelling(tokens []token) string {
	var texts []string
	for _, t := range tokens {
		if n := len(texts); t.text == "}" && n >= 2 && texts[n-2] == "{" {
			texts = append(texts[:n-2], texts[n-1])
			continue
		}
		texts = append(texts, t.folded())
	}
	return strings.Join(texts, " ")
}
