package rl

import (
	"math"
	"slices"
)

// loggedSample is a line of samples.jsonl. It has text or, without Config.Decode, ids.
type loggedSample struct {
	numbered
	Task          int                 `json:"task"`
	Prompt        string              `json:"prompt,omitempty"`
	Completion    *string             `json:"completion,omitempty"`
	PromptIDs     []int               `json:"prompt_ids,omitempty"`
	CompletionIDs []int               `json:"completion_ids,omitempty"`
	Answer        string              `json:"answer,omitempty"`
	Truncated     bool                `json:"truncated"`
	Reward        *float64            `json:"reward"`
	Rewards       map[string]*float64 `json:"rewards"`
}

// logSamples writes the best and the worst sample of the step's first group with
// signal, which show what is being learnt; failing that, the first two of the step.
func (r *run) logSamples() error {
	samples := r.groups[0][:2]
	if i := slices.IndexFunc(r.groups, hasSignal); i >= 0 {
		lowest, highest := extremes(r.groups[i])
		samples = []Sample{r.groups[i][highest], r.groups[i][lowest]}
	}
	for _, s := range samples {
		line := loggedSample{
			numbered: numbered{r.loop.done}, Task: s.Task.ID, Answer: s.Task.Answer, Truncated: s.Truncated,
			Reward: nullIfNaN(s.Reward), Rewards: map[string]*float64{},
		}
		if decode := r.trainer.cfg.Decode; decode != nil {
			line.Prompt, line.Completion = decode(s.Task.Prompt), &s.Text
		} else {
			line.PromptIDs, line.CompletionIDs = s.Task.Prompt, s.Tokens
		}
		for i, reward := range r.Rewards {
			line.Rewards[reward.Name] = nullIfNaN(s.Rewards[i])
		}
		if err := appendLine(&r.loop.folder.samples, line); err != nil {
			return err
		}
	}
	return nil
}

func nullIfNaN(x float64) *float64 {
	if math.IsNaN(x) {
		return nil
	}
	return &x
}
