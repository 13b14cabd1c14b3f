package reward

import (
	"errors"
	"fmt"
	"regexp"

	"github.com/logitless/logitless/reward/internal/formula"
)

// maxText is the size of the longest completion or solution that SameAnswer reads: some 250,000 tokens.
const maxText = 1 << 20

// SameAnswer reports whether a completion's final answer is the right one. The answer may
// be bare, as "3/4", or a worked solution. Both may be in LaTeX or in plain text.
//
// A final answer follows any reasoning block. It is in the last \boxed, \fbox or <answer> tag,
// or after "####"; else after "the answer is"; else it is the last number or formula.
// Rational numbers are compared exactly, and other expressions by their values at a few points.
// Arithmetic that is left undone, as "70 + 6" for 76, is no answer.
// When in doubt the result is false. The work is bounded, so that any text takes only milliseconds.
func SameAnswer(completion, answer string) bool {
	return max(len(completion), len(answer)) <= maxText && outsideReasoning(sameFinalAnswer, completion, answer)
}

func sameFinalAnswer(completion, solution string) bool {
	if max(len(completion), len(solution)) > maxText {
		return false
	}
	want := rightAnswer(solution)
	s := findStatement(completion)
	if s.isAnswer() {
		return formula.Same(s.text, want)
	}
	// The right answer may be no formula either, as "Route 66".
	return formula.SameText(s.text, want) || formula.Same(s.formula(), want)
}

// worked tells a solution, which has lines or three words in a row, from a name or a date with a number in it.
var worked = regexp.MustCompile(`\n|\pL,? \pL+,? \pL`)

func rightAnswer(solution string) string {
	s := findStatement(solution)
	if s.isAnswer() || !worked.MatchString(s.text) {
		return s.text
	}
	if found := s.formula(); found != "" {
		return found
	}
	return s.text
}

func checkFinalAnswer(solution string) error {
	if len(solution) > maxText {
		return fmt.Errorf("it has %d bytes, beyond the limit of %d", len(solution), maxText)
	}
	if formula.Empty(rightAnswer(solution)) {
		return errors.New(`its final answer is empty, or its \boxed{ is not closed`)
	}
	return nil
}
