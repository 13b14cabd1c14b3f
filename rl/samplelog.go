package rl

import (
	"bytes"
	"encoding/json"
	"math"
	"slices"
)

// loggedSample is a line of samples.jsonl. It has text or, without a way to decode, ids.
type loggedSample struct {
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

// samples returns the best and the worst sample of the step's first group with
// signal, which show what is being learnt; failing that, the first two of the step.
func (r *run) samples() (lines []json.RawMessage, err error) {
	shown := r.groups[0][:min(2, len(r.groups[0]))]
	if i := slices.IndexFunc(r.groups, hasSignal); i >= 0 {
		lowest, highest := extremes(r.groups[i])
		shown = []Sample{r.groups[i][highest], r.groups[i][lowest]}
	}
	for _, s := range shown {
		var line bytes.Buffer
		encoder := json.NewEncoder(&line)
		encoder.SetEscapeHTML(false)
		if err := encoder.Encode(r.logged(s)); err != nil {
			return nil, err
		}
		lines = append(lines, line.Bytes())
	}
	return lines, nil
}

func (r *run) logged(s Sample) loggedSample {
	line := loggedSample{
		Task: s.Task.ID, Answer: s.Task.Answer, Truncated: s.Truncated,
		Reward: nullIfNaN(s.Reward), Rewards: map[string]*float64{},
	}
	if decode := r.trainer.cfg.Decode; decode != nil {
		line.Prompt = decode(s.Task.Prompt)
		line.Completion = &s.Text
	} else {
		line.PromptIDs = s.Task.Prompt
		line.CompletionIDs = s.Tokens
	}
	for _, c := range columnsOf(r.Rewards, [][]Sample{{s}}) {
		line.Rewards[c.name] = nullIfNaN(c.of(s))
	}
	return line
}

func nullIfNaN(x float64) *float64 {
	if math.IsNaN(x) {
		return nil
	}
	return &x
}
