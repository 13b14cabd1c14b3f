package reward

import (
	"regexp"
	"slices"
	"strings"

	"github.com/logitless/logitless/reward/internal/formula"
)

// proseReach is how many bytes from its end a text without marks is read.
const proseReach = 2048

var (
	// emphasis matches Markdown's bold but not the power 2**3, and the calculations of GSM8K's solutions.
	emphasis = regexp.MustCompile(`(\w\*\*\w|\)\*\*[\w(])|\*\*|<<[^<>]*>>`)

	announcement = regexp.MustCompile(`(?i)\b(?:answers?(?: to [a-z ]{1,30}?)?|correct (?:choice|option))` +
		`(?: (?:is|are|would be|should be)\b:?| ?:)`)
	sentenceEnd = regexp.MustCompile(`\.\s|\n|,? (?:because|since|which)\b`)
	displayed   = regexp.MustCompile(`(?s)^(?:\$\$.*?\$\$|\\\[.*?\\\])`)
)

// findInProse returns the sentence that follows the last "the answer is", or else the whole text.
func findInProse(text string) statement {
	text = strings.TrimSpace(emphasis.ReplaceAllString(tail(text, proseReach), "$1"))
	announcements := announcement.FindAllStringIndex(text, -1)
	if announcements == nil {
		return statement{text: text}
	}
	text = strings.TrimSpace(text[announcements[len(announcements)-1][1]:])
	if block := displayed.FindString(text); block != "" {
		return statement{text: block, boxed: true}
	}
	if end := sentenceEnd.FindStringIndex(text); end != nil {
		text = text[:end[0]]
	}
	return statement{text: text, leads: true}
}

// formula returns the number or formula that counts, among the words of a statement.
func (s statement) formula() string {
	found := formulas(s.text)
	if len(found) == 0 {
		return ""
	}
	text := found[len(found)-1]
	if s.leads {
		text = found[0]
	}
	if i := strings.LastIndex(text, "="); i >= 0 && !formula.Parses(text) {
		return text[i+1:] // of "3 eggs * 2 = 6"
	}
	return text
}

var (
	// piece matches LaTeX between its delimiters, the start of a line with any bullet, a phrase
	// that changes a number, or else a word. Two dollar signs before digits are no delimiters.
	piece = regexp.MustCompile(`⟦[^⟦⟧]+⟧|\$\$[^$]+\$\$|\$[^$\n]*[^$\s]\$\B|\$ [^$\n]+ \$\B|` +
		`\n(?:\s*[-*•] )?|and a half|or (?:more|less|fewer)\b|\$?[^\s$⟦]+`)

	// delimiters become one character each, which piece can stop at.
	delimiters = strings.NewReplacer(`\[`, "⟦", `\(`, "⟦", `\]`, "⟧", `\)`, "⟧")

	mathematics = regexp.MustCompile(`^\$[^$]+\$$|^\$\$|^⟦|^or .|^and .|[\d\\π√∞½⅓⅔¼¾]|^\(?[A-J]\)$|\pL[+^=]\pL`)
	operator    = regexp.MustCompile(`^(?:[-+*/^=<>×÷−≤≥≈±%]|[<>]=)$`)
	variable    = regexp.MustCompile(`^[$⟦] ?[a-z] ?[$⟧]$`)
	letter      = regexp.MustCompile(`^[(\[]?-?\pL[)\]]?$`)
)

// denial matches the words before a number that is not the answer.
var denial = regexp.MustCompile(`(?i)(?:\b(?:not|cannot|never|than|nor|negative|minus)|n['’]t)` +
	`(?: (?:be|equal|to|exactly))*$`)

// formulas returns the stretches of mathematics in a text. Those that commas, "and" or "or" join are one.
func formulas(text string) (found []string) {
	pieces := piece.FindAllString(delimiters.Replace(text), -1)
	for start := 0; start < len(pieces); start++ {
		if !isMathematics(pieces, start) {
			continue
		}
		end := formulaEnd(pieces, start)
		stretch := balance(strings.TrimRight(strings.Join(pieces[start:end], " "), punctuation))
		denied := denial.MatchString(strings.Join(pieces[max(0, start-4):start], " "))
		mention := len(found) > 0 && variable.MatchString(stretch) // "8 for this $n$"
		if !denied && !mention && !operator.MatchString(stretch) {
			found = append(found, stretch)
		}
		start = end - 1
	}
	return found
}

const punctuation = `.,;:!?"' `

func isMathematics(pieces []string, i int) bool {
	if i >= len(pieces) {
		return false
	}
	word := strings.TrimRight(pieces[i], punctuation)
	if operator.MatchString(word) || mathematics.MatchString(word) {
		return true
	}
	neighbours := pieces[max(i-1, 0):min(i+2, len(pieces))]
	return letter.MatchString(word) && slices.ContainsFunc(neighbours, operator.MatchString)
}

func formulaEnd(pieces []string, start int) int {
	for i := start + 1; i < len(pieces); i++ {
		word := strings.TrimRight(pieces[i], punctuation)
		joins := slices.Contains([]string{",", "and", "or", "(or", "to"}, pieces[i]) && isMathematics(pieces, i+1)
		switch {
		case strings.HasSuffix(pieces[i-1], ".") || strings.HasSuffix(pieces[i-1], ":"):
			return i
		case !joins && !isMathematics(pieces, i) && !formula.Qualifies(word):
			return i
		}
	}
	return len(pieces)
}

// balance drops a bracket that belongs to the sentence, as in "(she has 5)".
func balance(text string) string {
	opened := strings.Count(text, "(") + strings.Count(text, "[")
	closed := strings.Count(text, ")") + strings.Count(text, "]")
	switch {
	case closed > opened:
		return strings.TrimSuffix(text, ")")
	case opened > closed:
		return strings.TrimPrefix(text, "(")
	}
	return text
}
