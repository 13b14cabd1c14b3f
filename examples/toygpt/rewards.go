package main

import (
	"math"
	"strconv"
	"strings"
)

// A reward scores a completion of a task's prompt. Only differences between the
// completions of one prompt matter. NaN leaves a completion unscored.
type reward func(t task, completion string) float64

// rewards are the values of -reward. Add yours here.
var rewards = map[string]reward{
	"exact": func(t task, completion string) float64 {
		return oneIf(strings.TrimSpace(completion) == strings.TrimSpace(t.answer))
	},
	"contains": func(t task, completion string) float64 {
		return oneIf(strings.Contains(completion, t.answer))
	},
	"number": func(t task, completion string) float64 {
		got, gotErr := strconv.ParseFloat(strings.TrimSpace(completion), 64)
		want, wantErr := strconv.ParseFloat(strings.TrimSpace(t.answer), 64)
		if wantErr != nil {
			return math.NaN()
		}
		return oneIf(gotErr == nil && got == want)
	},
}

func oneIf(right bool) float64 {
	if right {
		return 1
	}
	return 0
}

// sumScored returns the sum and the number of the rewards that are not NaN.
func sumScored(rewards []float64) (sum, scored float64) {
	for _, r := range rewards {
		if !math.IsNaN(r) {
			sum, scored = sum+r, scored+1
		}
	}
	return sum, scored
}
