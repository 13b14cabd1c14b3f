// Package reward scores completions: by a built-in rule that compares each with its
// task's answer, or by asking another program.
package reward

import (
	"errors"
	"fmt"
	"strings"
)

// Rule is a built-in reward.
type Rule struct {
	// Check refuses an answer for which Score would mean nothing.
	Check func(answer string) error

	// Score pays for a completion, which is truncated if it was cut off before its end token.
	Score func(completion, answer string, truncated bool) float64
}

// Rules are the values of -reward.
var Rules = map[string]Rule{
	"exact":        {anyAnswer, finished(sameText)},
	"number":       {numericAnswer, finished(sameNumber)},
	"final-answer": {solutionWithAnswer, finished(sameFinalAnswer)},

	// Open-ended text is always cut off, so this one pays all the same.
	"contains": {nonEmptyAnswer, func(completion, answer string, _ bool) float64 { return oneIf(contains(completion, answer)) }},
}

// finished pays nothing for a truncated completion: "72." may have been on its way to "72.5".
func finished(right func(completion, answer string) bool) func(string, string, bool) float64 {
	return func(completion, answer string, truncated bool) float64 {
		return oneIf(!truncated && right(completion, answer))
	}
}

func oneIf(right bool) float64 {
	if right {
		return 1
	}
	return 0
}

func sameText(a, b string) bool { return strings.TrimSpace(a) == strings.TrimSpace(b) }

func anyAnswer(string) error { return nil }

func numericAnswer(answer string) error {
	if _, ok := parseNumber(answer); !ok {
		return fmt.Errorf("the answer %.40q is not a number such as 7, -0.5 or $1,200", answer)
	}
	return nil
}

func solutionWithAnswer(solution string) error {
	if finalAnswer(solution) == "" {
		return fmt.Errorf(`the final answer of %.40q is empty, or its \boxed{ is not closed`, solution)
	}
	return nil
}

func nonEmptyAnswer(answer string) error {
	if strings.TrimSpace(answer) == "" {
		return errors.New("the answer is empty, and every completion contains that")
	}
	return nil
}
