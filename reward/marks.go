package reward

import (
	"regexp"
	"slices"
	"strings"

	"github.com/logitless/logitless/reward/internal/formula"
)

// How many bytes from the end of a text its marks are looked for, and how many of them at most.
const (
	markReach = 64 << 10
	maxMarks  = 100
)

// statement is the part of a text that gives its final answer.
type statement struct {
	text  string
	boxed bool // all of it is the answer
	leads bool // it follows "the answer is", so that its first formula counts and not its last
}

func (s statement) isAnswer() bool {
	return s.boxed || !strings.Contains(s.text, "\n") && formula.Parses(s.text)
}

// findStatement gives a statement without text if the last mark is empty or not closed.
func findStatement(text string) statement {
	text = tail(text, markReach)
	box := lastBox(text)
	tag := strings.LastIndex(text, "<answer>")
	hashes, line := lastHashes(text, max(box, tag))
	switch {
	case hashes >= 0:
		return findInProse(line)
	case tag > box:
		inside, _, closed := strings.Cut(text[tag+len("<answer>"):], "</answer>")
		if !closed {
			return statement{}
		}
		return findInProse(inside)
	case box >= 0:
		return statement{text: joinBoxes(text, box), boxed: true}
	}
	return findInProse(text)
}

// tail returns the last n bytes of a text, less any word that they would cut in two.
func tail(text string, n int) string {
	if len(text) <= n {
		return text
	}
	text = text[len(text)-n:]
	return text[strings.IndexAny(text, " \n")+1:]
}

func lastBox(text string) int {
	for i := len(text) - 1; i >= 0; i-- {
		if text[i] == '\\' && (strings.HasPrefix(text[i:], `\boxed`) || strings.HasPrefix(text[i:], `\fbox`)) {
			return i
		}
	}
	return -1
}

// heading matches what follows the #### of a Markdown heading: a word, perhaps after a number.
var heading = regexp.MustCompile(`^(?:#|[* ]*(?:\pL{2}|\d[\d.]*(?:[.):][* ]+\S| +\p{Lu}\p{Ll}{2})))`)

// lastHashes returns where the last "####" that gives an answer is, and the rest of its line.
// It must follow the other mark, which is at −1 if there is none.
func lastHashes(text string, other int) (at int, line string) {
	end := len(text)
	for range maxMarks {
		at = strings.LastIndex(text[other+1:end], "####")
		if at < 0 {
			break
		}
		at += other + 1
		line, more, _ := strings.Cut(strings.TrimSpace(text[at+len("####"):]), "\n")
		deeper := strings.HasSuffix(text[:at], "#")
		// "#### Paris" is an answer if it ends a text that has no other.
		if !deeper && (!heading.MatchString(line[:min(len(line), 40)]) || more == "" && other < 0) {
			return at, line
		}
		end = at
	}
	return -1, ""
}

var (
	// decoration is what may stand around the word or comma between two boxes.
	decoration = regexp.MustCompile(`\\(?:text\w*|q?quad|[][(), ;])|[\s${}*]|maybe|perhaps|possibly`)
	joint      = regexp.MustCompile(`^(?:[,;]|,?(?:and|or))$`)
	boxName    = regexp.MustCompile(`\b[a-zA-Z](?:_\{?\w\}?)? ?= ?$`)
)

// maxJoint is how many bytes may lie between boxes that are one list.
const maxJoint = 60

// joinBoxes returns what the box at the given place holds, in one list with those before it that
// commas, "and" or "or" join to it. Each keeps the name in "x = \boxed{1}, y = \boxed{2}".
func joinBoxes(text string, at int) string {
	last, _ := boxContent(text[at:])
	if last == "" {
		return ""
	}
	var items []string
	content := last
	for range maxMarks {
		name := boxName.FindString(tail(text[:at], maxJoint))
		if !slices.Contains(items, name+content) {
			items = append(items, name+content)
		}
		text = text[:at-len(name)]
		if at = lastBox(text); at < 0 {
			break
		}
		var between string
		content, between = boxContent(text[at:])
		if len(between) > maxJoint || !joint.MatchString(decoration.ReplaceAllString(between, "")) {
			break
		}
	}
	if len(items) == 1 {
		return last
	}
	slices.Reverse(items)
	return strings.Join(items, ", ")
}

// boxContent splits a text that starts with a box into what that holds, and what follows it.
// Both are empty if the box is not closed.
func boxContent(text string) (content, after string) {
	text = strings.TrimLeft(strings.TrimPrefix(strings.TrimPrefix(text, `\boxed`), `\fbox`), " ")
	if !strings.HasPrefix(text, "{") { // $\boxed 5$
		content, after, _ = strings.Cut(text, "$")
		return content, after
	}
	depth := 0
	for i := 0; i < len(text); i++ {
		switch text[i] {
		case '\\':
			i++ // \{ and \} open and close nothing
		case '{':
			depth++
		case '}':
			depth--
		}
		if depth == 0 {
			return text[1:i], text[i+1:]
		}
	}
	return "", ""
}
