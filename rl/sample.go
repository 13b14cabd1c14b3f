package rl

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"slices"

	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/tokenizer"
)

// Task is a prompt, with what a reward needs to know about it.
type Task struct {
	Prompt []int
	Answer string // for rewards to read; the model never sees it

	// ID is yours, such as a line of a file or an index into a table with more about
	// the task. Errors and logs name a task by it.
	ID int

	MaxTokens int // if not 0, in place of Config.Sampling.MaxTokens

	// Candidates, if there are any, are the only tokens that the model may choose among.
	// The completion is then one token, unless MaxTokens says otherwise.
	Candidates []int

	// InReasoning says that the prompt ends by opening a reasoning block, so that
	// a completion has no answer until it closes the block.
	InReasoning bool

	// Fields is the row that the task was read from, as a JSON object, for rewards and environments.
	Fields json.RawMessage `json:",omitempty"` // or a checkpoint would turn none into null

	// Chat is what Prompt encodes, if it is a chat.
	Chat *Chat
}

// Chat is a prompt as messages.
type Chat struct {
	Messages []tokenizer.Message
	Options  tokenizer.ChatOptions // the tools, and the template's variables
}

// Sample is one completion of a task or, with [Episodes] or an [Environment], one episode.
type Sample struct {
	Task   Task
	Tokens []int  // all that follows the prompt, with the stop token if there is one
	Mask   []bool // nil, or false for each token that the environment gave

	// LogProbs are those of the tokens when they were sampled, at the temperature of
	// the loss and over the whole vocabulary. Update computes them if they are nil.
	LogProbs []float64

	// Text is Config.Decode of the tokens, without the final stop token. With [Episodes] it has the
	// model's words alone, with a new line between turns, and Messages are the chat after the task's.
	Text      string
	Messages  []tokenizer.Message
	Truncated bool // it was cut off by MaxTokens, MaxTurns or the model's context

	EnvironmentReward float64 // the sum of those that its [Episode] gave, or NaN if it gave none

	Reward  float64   // the weighted sum of Rewards; NaN means unscored
	Rewards []float64 // one for each [Reward]

	Parts map[string]float64 // those of rewards that have any, by NAME/PART

	// Advantages, if set, replace the advantage within the group: one for the whole
	// sample, or one for each of Tokens.
	Advantages []float64
}

// LastTurn returns the tokens that follow the environment's last reply.
func (s Sample) LastTurn() []int {
	start := min(len(s.Mask), len(s.Tokens))
	for start > 0 && s.Mask[start-1] {
		start--
	}
	return s.Tokens[start:]
}

// Turns returns the model's own tokens, turn by turn.
func (s Sample) Turns() (turns [][]int) {
	start := 0
	for t := range len(s.Tokens) + 1 {
		if t < len(s.Tokens) && s.sampled(t) {
			continue
		}
		if t > start {
			turns = append(turns, s.Tokens[start:t:t])
		}
		start = t + 1
	}
	return turns
}

// sampled reports whether token t is the model's own.
func (s Sample) sampled(t int) bool { return s.Mask == nil || s.Mask[t] }

// length counts the model's own tokens.
func (s Sample) length() (n int) {
	for t := range s.Tokens {
		if s.sampled(t) {
			n++
		}
	}
	return n
}

// hasSignal reports whether the rewards of a group differ, so that it has advantages.
func hasSignal(group []Sample) bool {
	lowest, highest := extremes(group)
	return lowest >= 0 && group[lowest].Reward < group[highest].Reward
}

// teaches reports whether a group has an advantage, by its rewards or of its own.
func teaches(group []Sample) bool {
	if len(group[0].Advantages) == 0 {
		return hasSignal(group)
	}
	return slices.ContainsFunc(group, func(s Sample) bool { return slices.ContainsFunc(s.Advantages, isNonZero) })
}

// extremes returns where a group has its lowest and its highest reward, or −1 if it has none.
func extremes(group []Sample) (lowest, highest int) {
	lowest = slices.IndexFunc(group, func(s Sample) bool { return !math.IsNaN(s.Reward) })
	highest = lowest
	for i := lowest; i >= 0 && i < len(group); i++ {
		if group[i].Reward < group[lowest].Reward {
			lowest = i
		}
		if group[i].Reward > group[highest].Reward {
			highest = i
		}
	}
	return lowest, highest
}

func (a *actor) checkTasks(tasks []Task) error {
	model := a.policy.Config()
	for i, task := range tasks {
		if err := task.check(model); err != nil {
			return fmt.Errorf("task %d (ID %d): %w", i, task.ID, err)
		}
		if err := a.checkChat(task); err != nil {
			return err
		}
	}
	return nil
}

func (t Task) check(model nn.Config) error {
	switch n := len(t.Prompt); {
	case n == 0 || n >= model.Context:
		return fmt.Errorf("the prompt has %d tokens, want 1 to %d to leave room in the context of %d",
			n, model.Context-1, model.Context)
	case t.MaxTokens < 0:
		return fmt.Errorf("MaxTokens is %d, want 0 for the trainer's, or more", t.MaxTokens)
	}
	if distinct := slices.Compact(slices.Sorted(slices.Values(t.Candidates))); len(distinct) < len(t.Candidates) {
		return fmt.Errorf("a token is repeated among its Candidates, %v", t.Candidates)
	}
	return cmp.Or(checkTokens(model, "the prompt", t.Prompt), checkTokens(model, "its Candidates", t.Candidates))
}

func (s Sample) check(model nn.Config) error {
	if err := s.Task.check(model); err != nil {
		return err
	}
	switch n := len(s.Tokens); {
	case len(s.Task.Prompt)+n-1 > model.Context:
		return fmt.Errorf("a prompt of %d tokens and a completion of %d do not fit the context of %d",
			len(s.Task.Prompt), n, model.Context)
	case s.Mask != nil && len(s.Mask) != n:
		return fmt.Errorf("the Mask has %d entries for %d tokens", len(s.Mask), n)
	case s.LogProbs != nil && len(s.LogProbs) != n:
		return fmt.Errorf("LogProbs has %d entries for %d tokens", len(s.LogProbs), n)
	case math.IsInf(s.Reward, 0):
		return fmt.Errorf("the reward is %v", s.Reward)
	}
	for t, logProb := range s.LogProbs {
		if s.sampled(t) && !finite(logProb) {
			return fmt.Errorf("token %d has the log-probability %v", t, logProb)
		}
	}
	for t, id := range s.Tokens {
		if s.sampled(t) && len(s.Task.Candidates) > 0 && !slices.Contains(s.Task.Candidates, id) {
			return fmt.Errorf("token %d has the id %d, which is not among the task's Candidates", t, id)
		}
	}
	return cmp.Or(checkTokens(model, "the completion", s.Tokens), s.checkAdvantages())
}

func checkTokens(model nn.Config, name string, tokens []int) error {
	if i := slices.IndexFunc(tokens, func(id int) bool { return id < 0 || id >= model.Vocab }); i >= 0 {
		return fmt.Errorf("%s has the id %d, outside the vocabulary of %d", name, tokens[i], model.Vocab)
	}
	return nil
}

func finite(x float64) bool { return !math.IsNaN(x) && !math.IsInf(x, 0) }
