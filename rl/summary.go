package rl

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
)

// Summary returns a line of text for each figure of some evaluations of the same tasks, such as those
// from before and after a run, with arrows between them. The last is the mean reward of any samples.
func Summary(evaluations ...Evaluation) string {
	if len(evaluations) == 0 {
		return ""
	}
	var text string
	line := func(label, format string, pick func(Evaluation) Estimate) {
		var figures []string
		for _, e := range evaluations {
			figures = append(figures, pick(e).format(format))
		}
		text += label + ": " + strings.Join(figures, " -> ") + "\n"
	}
	last := evaluations[len(evaluations)-1]
	for _, name := range slices.Sorted(maps.Keys(last.Rewards)) {
		suffix := ""
		if len(last.Rewards) > 1 {
			suffix = " of " + name
			line("greedy"+suffix, "%.3f", func(e Evaluation) Estimate { return e.Rewards[name].Greedy })
		}
		k := len(last.Rewards[name].Pass)
		if k > 1 && !slices.ContainsFunc(evaluations, func(e Evaluation) bool { return len(e.Rewards[name].Pass) < k }) {
			line(fmt.Sprint("pass@", k, suffix), "%.3f", func(e Evaluation) Estimate { return e.Rewards[name].Pass[k-1] })
		}
	}
	line("standard error of greedy", "%.3f", func(e Evaluation) Estimate { return Estimate{Value: e.Greedy.StdErr} })
	greedy := fmt.Sprintf("greedy, on %d held-out prompts", last.Tasks)
	line(greedy, "%.3f", func(e Evaluation) Estimate { return e.Greedy })
	if sampled := !math.IsNaN(last.Mean.Value) || last.Mean.Unscored > 0; sampled {
		line("held-out reward", "%.2f", func(e Evaluation) Estimate { return e.Mean })
	}
	return text
}

// String gives the value with its standard error, and any unscored share.
func (e Estimate) String() string { return e.format(fmt.Sprintf("%%.3f ± %.3f", e.StdErr)) }

func (e Estimate) format(value string) string {
	switch {
	case math.IsNaN(e.Value):
		return "unscored"
	case e.Unscored > 0:
		return fmt.Sprintf(value+" (%.3g%% unscored)", e.Value, 100*e.Unscored)
	}
	return fmt.Sprintf(value, e.Value)
}

// Result is a completion with its reward, as a line of JSON.
type Result struct {
	Task       int      `json:"task,omitempty"` // its ID
	Completion string   `json:"completion"`
	Truncated  bool     `json:"truncated"`
	Reward     *float64 `json:"reward"` // nil if unscored
	Samples    []Result `json:"samples,omitempty"`
}

// Results returns the greedy completion of each task, with its samples.
func (a Attempts) Results() (results []Result) {
	resultOf := func(s Sample) Result {
		return Result{Completion: s.Text, Truncated: s.Truncated, Reward: nullIfNaN(s.Reward)}
	}
	for _, greedy := range a.Greedy {
		result := resultOf(greedy)
		result.Task = greedy.Task.ID
		results = append(results, result)
	}
	for i, group := range a.Samples {
		for _, s := range group {
			results[i].Samples = append(results[i].Samples, resultOf(s))
		}
	}
	return results
}
