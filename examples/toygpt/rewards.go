package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/logitless/logitless/examples/toygpt/internal/records"
	"github.com/logitless/logitless/examples/toygpt/internal/reward"
	"github.com/logitless/logitless/rl"
)

// commandName stands for -reward-command, in -reward and in the logs.
const commandName = "command"

// rewardFlags says how completions are scored.
type rewardFlags struct {
	rules []rl.Reward // the built-in ones

	command       string
	commandWeight float64
	timeout       time.Duration
}

func newRewardFlags(in *invocation) *rewardFlags {
	f := &rewardFlags{commandWeight: 1}
	list := in.flags.String("reward", "exact", "how a completion is scored: "+names(reward.Rules)+"; or a weighted sum, such as exact,contains=0.2")
	in.flags.StringVar(&f.command, "reward-command", "", "a `program`, with its arguments, that scores completions; a -reward beside it is added")
	in.flags.DurationVar(&f.timeout, "reward-timeout", time.Minute, "how long that program may take for one answer, with a unit, such as 90s")
	in.check("reward-timeout", "more than 0", func() bool { return f.timeout > 0 })
	in.check("reward", "one of "+names(reward.Rules)+", or several with commas between, each with an optional =WEIGHT", func() bool {
		return f.command != "" && !in.given("reward") || f.parse(*list)
	})
	return f
}

func (f *rewardFlags) parse(list string) (ok bool) {
	for item := range strings.SplitSeq(list, ",") {
		name, text, weighted := strings.Cut(strings.TrimSpace(item), "=")
		if !weighted {
			text = "1"
		}
		weight, err := strconv.ParseFloat(text, 64)
		switch _, builtin := reward.Rules[name]; {
		case err != nil || math.IsNaN(weight) || math.IsInf(weight, 0):
			return false
		case builtin:
			f.rules = append(f.rules, builtinReward(name, weight))
		case name == commandName && f.command != "":
			f.commandWeight = weight
		default:
			return false
		}
	}
	return true
}

func builtinReward(name string, weight float64) rl.Reward {
	score := reward.Rules[name].Score
	r := rl.NewReward(name, func(s rl.Sample) float64 { return score(s.Text, s.Task.Answer, s.Truncated) })
	r.Weight = weight
	return r
}

// check refuses a task that one of the rewards cannot score.
func (f *rewardFlags) check(in *invocation, answer string, record records.Record) error {
	for _, rule := range f.rules {
		if err := reward.Rules[rule.Name].Check(answer); err != nil {
			return fmt.Errorf("-reward %s: %w", rule.Name, err)
		}
	}
	for _, name := range []string{"completion", "truncated"} {
		if f.command != "" && record.Fields[name] != nil {
			in.warnf("%s: the reward command will not see the task's own field %q, which the model's replaces", record.Place, name)
		}
	}
	return nil
}

// with calls train with the rewards, while any reward command runs. fields are those of each task, in order of ID.
func (f *rewardFlags) with(in *invocation, fields []map[string]json.RawMessage, train func([]rl.Reward) error) error {
	if f.command == "" {
		return train(f.rules)
	}
	command, err := reward.Start(f.command, f.timeout)
	if err != nil {
		return err
	}
	in.abort = command.Abort
	score := func(ctx context.Context, samples []rl.Sample) ([]float64, error) {
		requests := make([]reward.Request, len(samples))
		for i, s := range samples {
			requests[i] = reward.Request{Task: fields[s.Task.ID-1], Completion: s.Text, Truncated: s.Truncated}
		}
		return command.Score(ctx, requests)
	}
	err = train(append(f.rules, rl.Reward{Name: commandName, Weight: f.commandWeight, Score: score}))
	return errors.Join(err, command.Close())
}
