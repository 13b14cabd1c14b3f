package reward

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/logitless/logitless/rl"
)

// rule is a built-in reward. Its functions get the texts without their reasoning.
type rule struct {
	right func(completion, answer string) bool

	// check, if there is one, refuses an answer for which right would mean nothing.
	check func(answer string) error

	// paysTruncated is for open-ended text, which is always cut off. Elsewhere
	// "72." may have been on its way to "72.5".
	paysTruncated bool
}

var rules = map[string]rule{
	"exact":        {right: sameText},
	"number":       {right: sameNumber, check: checkNumber},
	"contains":     {right: contains, check: checkNotEmpty, paysTruncated: true},
	"final-answer": {right: sameFinalAnswer, check: checkFinalAnswer},
}

// Names returns the names of the built-in rewards, in alphabetical order.
func Names() []string { return slices.Sorted(maps.Keys(rules)) }

// Builtin returns the built-in reward of that name, with weight 1. It pays 1 or 0, by comparing
// Sample.Text, or an episode's last turn, with Task.Answer, and reads only what follows a reasoning block.
func Builtin(name string) (rl.Reward, error) {
	r, ok := rules[name]
	if !ok {
		return rl.Reward{}, fmt.Errorf("reward: unknown name %q, want one of %s", name, strings.Join(Names(), ", "))
	}
	return rl.NewReward(name, r.score), nil
}

func (r rule) score(s rl.Sample) float64 {
	if s.Truncated && !r.paysTruncated || !outsideReasoning(r.right, lastWords(s), s.Task.Answer) {
		return 0
	}
	return 1
}

// lastWords returns what the model answered: of an episode, the last turn, since earlier ones hold calls and guesses.
func lastWords(s rl.Sample) string {
	switch last := len(s.Messages) - 1; {
	case last > 0:
		return s.Messages[last].Content
	case s.Task.InReasoning:
		return reasoningMarks[0].open + s.Text
	}
	return s.Text
}

// Parse returns the rewards of a list such as "exact,contains=0.2", in which a name may have a weight.
// They are the built-in rewards that it names, followed by all the others, such as those of programs.
// The list may name one of the others to give it a weight, and may be empty if there are any.
func Parse(list string, others ...rl.Reward) ([]rl.Reward, error) {
	others = slices.Clone(others)
	if strings.TrimSpace(list) == "" && len(others) > 0 {
		return others, nil
	}
	var builtins []rl.Reward
	seen := map[string]bool{}
	for item := range strings.SplitSeq(list, ",") {
		name, weight, err := parseItem(item)
		if err != nil {
			return nil, err
		}
		if seen[name] {
			return nil, fmt.Errorf("reward: the list %q names %s twice", list, name)
		}
		seen[name] = true

		if i := slices.IndexFunc(others, func(r rl.Reward) bool { return r.Name == name }); i >= 0 {
			others[i].Weight = weight
			continue
		}
		builtin, err := Builtin(name)
		if err != nil {
			return nil, err
		}
		builtin.Weight = weight
		builtins = append(builtins, builtin)
	}
	return append(builtins, others...), nil
}

func parseItem(item string) (name string, weight float64, err error) {
	name, text, weighted := strings.Cut(item, "=")
	name = strings.TrimSpace(name)
	if !weighted {
		return name, 1, nil
	}
	weight, err = strconv.ParseFloat(strings.TrimSpace(text), 64)
	if err != nil || math.IsNaN(weight) || math.IsInf(weight, 0) {
		return "", 0, fmt.Errorf("reward: %s has the weight %q, want a finite number", name, text)
	}
	return name, weight, nil
}

// Check refuses an answer that no completion could match, or that every one would, under one of the
// built-in rewards. It knows them by their names, and passes over the other rewards.
func Check(answer string, rewards ...rl.Reward) error {
	for _, reward := range rewards {
		r, builtin := rules[reward.Name]
		if !builtin {
			continue
		}
		if err := r.checkAnswer(answer); err != nil {
			return fmt.Errorf("the reward %s cannot use the answer %.60q: %w", reward.Name, answer, err)
		}
	}
	return nil
}

func (r rule) checkAnswer(answer string) error {
	answer, closed := afterReasoning(answer)
	switch {
	case !closed:
		return errors.New("its reasoning block is not closed")
	case r.check == nil:
		return nil
	}
	return r.check(answer)
}

func sameText(a, b string) bool { return strings.TrimSpace(a) == strings.TrimSpace(b) }

func checkNumber(answer string) error {
	if _, ok := parseNumber(answer); !ok {
		return errors.New("it is not a number such as 7, -0.5 or $1,200")
	}
	return nil
}

func checkNotEmpty(answer string) error {
	if strings.TrimSpace(answer) == "" {
		return errors.New("it is empty, and every completion contains that")
	}
	return nil
}
