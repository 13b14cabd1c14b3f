package rl

import "github.com/logitless/logitless/tokenizer"

// DefaultMaxTokens returns a length that leaves a model room to answer: 256 tokens, or 1,024 if its
// tokenizer has a chat template, or 4,096 if it also has a token that opens reasoning. tok may be nil.
func DefaultMaxTokens(tok *tokenizer.Tokenizer) int {
	if tok == nil || !tok.HasChatTemplate() {
		return 256
	}
	if ids, err := tok.Encode("<think>", tokenizer.Bare); err == nil && len(ids) == 1 {
		return 4096
	}
	return 1024
}

// maxTokens returns the most tokens of a turn. The default grows for a task with a long answer.
func (a *actor) maxTokens(task Task) int {
	switch {
	case task.MaxTokens > 0:
		return task.MaxTokens
	case len(task.Candidates) > 0:
		return 1
	case !a.defaultLength || a.cfg.Tokenizer == nil || 2*len(task.Answer) <= a.cfg.Sampling.MaxTokens:
		return a.cfg.Sampling.MaxTokens
	}
	answer, _ := a.cfg.Tokenizer.Encode(task.Answer, tokenizer.Bare) // what cannot be encoded needs no room
	return max(a.cfg.Sampling.MaxTokens, 2*len(answer))
}
