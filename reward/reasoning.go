package reward

import "strings"

// reasoningMarks open and close a reasoning block, as the families of models write them.
var reasoningMarks = []struct{ open, close string }{
	{"<think>", "</think>"},
	{"<thinking>", "</thinking>"},
	{"<thought>", "</thought>"},
	{"<reasoning>", "</reasoning>"},
	{"[THINK]", "[/THINK]"},
	{"<|begin_of_thought|>", "<|end_of_thought|>"},
}

// afterReasoning returns what follows the last reasoning block, unless that is never closed.
// A block needs no opening mark, since many chat templates end the prompt with it.
func afterReasoning(text string) (rest string, closed bool) {
	for _, marks := range reasoningMarks {
		for strings.Contains(text, marks.close) { // forwards, which is many times as fast as LastIndex
			_, text, _ = strings.Cut(text, marks.close)
			text = strings.TrimSpace(text)
		}
	}
	for _, marks := range reasoningMarks {
		if strings.Contains(text, marks.open) {
			return "", false
		}
	}
	return text, true
}

// outsideReasoning reports whether right holds for what follows the reasoning of both texts.
func outsideReasoning(right func(completion, answer string) bool, completion, answer string) bool {
	completion, completionClosed := afterReasoning(completion)
	answer, answerClosed := afterReasoning(answer)
	return completionClosed && answerClosed && right(completion, answer)
}
