package reward

import (
	"errors"
	"strings"
)

const hashes, boxed = "####", `\boxed{`

var latexMarks = strings.NewReplacer(`\$`, "", `$`, "", `{,}`, ",", `\!`, "", `\,`, "", `\left(`, "(", `\right)`, ")", `\dfrac`, `\frac`, `\tfrac`, `\frac`)

// finalAnswer returns what the last mark of a worked solution holds: the rest of the
// line after "####", or the inside of \boxed{}. Without a mark it is the whole text.
func finalAnswer(solution string) string {
	answer := solution
	switch h, b := strings.LastIndex(solution, hashes), strings.LastIndex(solution, boxed); {
	case h > b:
		answer, _, _ = strings.Cut(strings.TrimSpace(solution[h+len(hashes):]), "\n")
	case b >= 0:
		answer = beforeClosingBrace(solution[b+len(boxed):])
	}
	return strings.TrimSpace(latexMarks.Replace(answer))
}

// beforeClosingBrace returns "" if the brace that was opened before text is never closed.
func beforeClosingBrace(text string) string {
	depth := 1
	for i := 0; i < len(text); i++ {
		switch text[i] {
		case '\\':
			i++ // \{ and \} open and close nothing
		case '{':
			depth++
		case '}':
			if depth--; depth == 0 {
				return text[:i]
			}
		}
	}
	return ""
}

func sameFinalAnswer(completion, solution string) bool {
	got, want := finalAnswer(completion), finalAnswer(solution)
	if _, isNumber := parseNumber(want); isNumber {
		return sameNumber(got, want)
	}
	return strings.Join(strings.Fields(got), "") == strings.Join(strings.Fields(want), "")
}

func checkFinalAnswer(solution string) error {
	if finalAnswer(solution) == "" {
		return errors.New(`its final answer is empty, or its \boxed{ is not closed`)
	}
	return nil
}
