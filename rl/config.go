package rl

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/logitless/logitless/dist"
	"github.com/logitless/logitless/grpo"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/tokenizer"
)

// Config holds the settings of a [Trainer]. Start from [Default].
type Config struct {
	Loss      grpo.Config        // for CISPO, cispo.Default().GRPO(); a MaxLength of 0 means Sampling.MaxTokens
	Scaling   grpo.Scaling       // of the advantages
	Optimizer nn.OptimizerConfig // a Rate of 0 means [train.DefaultRate]

	// Advantages, if set, is given all the scored groups of a step, and may set each Sample.Advantages.
	// Any LengthPenalty has been taken off their Reward.
	Advantages func(groups [][]Sample) error

	// Sampling says how completions are drawn. Its temperature is the loss's too, and
	// its MaxTokens bounds one turn: 0 means [DefaultMaxTokens], or twice a task's answer if
	// that is more. A nil Stop means the end tokens of the model and of the Tokenizer.
	Sampling  nn.GeneratorConfig
	GroupSize int   // completions of each prompt
	Seed      int64 // decides the samples, and the tasks that Run draws

	// A step's groups are cut into MiniBatches disjoint parts, each of which gets one
	// update of the weights in each of Epochs passes.
	Epochs, MiniBatches int

	// TokenBudget is the most tokens in one pass through the model; a longer sequence
	// gets a pass to itself. It bounds memory, and changes results only by rounding.
	// 0 leaves it to the trainer.
	TokenBudget int

	// MaskTruncated keeps the tokens of a cut-off completion out of the loss and its
	// divisor. Its reward still counts in the advantages of its group.
	MaskTruncated bool

	// LengthPenalty is a number of tokens. Over the last so many before MaxTokens, a
	// penalty that grows from 0 to 1 is taken off the reward, as in DAPO.
	LengthPenalty int

	// Refills turns on dynamic sampling: a group whose rewards are all equal teaches
	// nothing, and is replaced by a new one, at most so many times in a step.
	Refills int

	// ShuffleRewards gives each completion of a step another's reward. It is a
	// control, which should learn nothing.
	ShuffleRewards bool

	// Lag lets a step train on the first groups that finish, out of more than it needs. The
	// others go on under the new weights, for at most so many steps. 0 waits for every group.
	Lag int

	// Episodes or Environment, if one is set, answers the model, for at most MaxTurns turns.
	// Episodes needs the Tokenizer, and tasks with a Chat.
	Episodes    Episodes
	Environment Environment
	MaxTurns    int

	// Timeout bounds one call of a reward or of the environment; 0 means no bound.
	Timeout time.Duration

	// Reference is the model of the KL term, for a Loss.Beta above 0. Nil means the
	// policy as it is given, which takes no memory if only a new adapter trains.
	// With ReferenceEvery, it becomes the policy again after every so many steps.
	Reference      *nn.Model
	ReferenceEvery int

	// Correction says that Sample.LogProbs come from another engine. The policy then
	// scores the samples itself, and the loss is weighted by grpo.SamplerWeights.
	Correction *grpo.SamplerCorrection

	// Tokenizer, if set, fills Sample.Text, makes a run's samples readable, and ends a chat
	// at its template's end of turn. Decode does the first two without one, or in its place.
	Tokenizer *tokenizer.Tokenizer
	Decode    func(tokens []int) string

	// Ranks, if set, are the processes that train together, from equal weights. All
	// make the same calls, share the work, and get what one process would.
	Ranks dist.Group
}

// Default returns GRPO with groups of 8 completions and one update for each step.
// It leaves the rate and the length of a completion to suit the model.
func Default() Config {
	return Config{
		Loss:      grpo.Default(),
		Optimizer: nn.DefaultAdamW(0),
		Sampling:  nn.GeneratorConfig{Temperature: 1},
		GroupSize: 8, Epochs: 1, MiniBatches: 1,
		MaxTurns: 8, Timeout: 10 * time.Minute,
	}
}

// completeFor fills in the defaults that depend on the model.
func (c *Config) completeFor(policy *nn.Model) {
	if c.Ranks == nil {
		c.Ranks = dist.Alone()
	}
	if c.Sampling.MaxTokens == 0 {
		c.Sampling.MaxTokens = DefaultMaxTokens(c.Tokenizer)
	}
	if c.Loss.Aggregation == grpo.FixedLength && c.Loss.MaxLength == 0 {
		c.Loss.MaxLength = c.Sampling.MaxTokens
	}
	c.Sampling.Stop = slices.Clone(c.Sampling.Stop)
	if c.Sampling.Stop == nil {
		c.Sampling.Stop = StopTokens(policy, c.Tokenizer)
	}
	if tok := c.Tokenizer; c.Decode == nil && tok != nil {
		c.Decode = func(tokens []int) string { return tok.Decode(tokens, tokenizer.SkipSpecial) }
		if c.Sampling.Decode == nil { // a stop text may be a special token, such as the end of a tool call
			c.Sampling.Decode = func(tokens []int) string { return tok.Decode(tokens) }
		}
	}
	if c.Sampling.Decode == nil {
		c.Sampling.Decode = c.Decode
	}
}

func (c *Config) hasTurns() bool { return c.Episodes != nil || c.Environment != nil }

// StopTokens returns those that end a completion: the model's own end tokens, and those with which
// its tokenizer ends a text or a turn. A base model may know only the first. tok may be nil.
func StopTokens(model *nn.Model, tok *tokenizer.Tokenizer) []int {
	cfg := model.Config()
	if tok == nil {
		return cfg.EndTokens
	}
	stop := cfg.EndTokens
	for _, id := range tok.EndTokens() {
		if id < cfg.Vocab && !slices.Contains(stop, id) {
			stop = append(stop, id)
		}
	}
	return stop
}

// Limits far above any real use, so that a mistake is an error and not a lack of memory.
const (
	maxCount   = 1 << 16 // completions of a prompt, prompts of a step, and the like
	maxSamples = 1 << 24 // of a step
)

type bounded struct {
	name               string
	value, least, most int
}

func checkBounds(settings ...bounded) error {
	for _, s := range settings {
		if s.value < s.least || s.value > s.most {
			return fmt.Errorf("%s is %d, want %d to %d", s.name, s.value, s.least, s.most)
		}
	}
	return nil
}

// check leaves Loss, Optimizer and the rest of Sampling to their own packages.
func (c *Config) check() error {
	switch {
	case c.Loss.Objective == nil:
		return errors.New("Config.Loss has no Objective: start from rl.Default()")
	case c.Reference != nil && c.Loss.Beta == 0:
		return errors.New("Config.Reference is set, but nothing reads it while Loss.Beta is 0")
	case c.ReferenceEvery != 0 && (c.Reference != nil || c.Loss.Beta == 0):
		return errors.New("Config.ReferenceEvery needs a Loss.Beta above 0, and no Config.Reference")
	case c.GroupSize == 1 && c.Advantages == nil:
		return errors.New("Config.GroupSize is 1, want 2 or more to compare, unless Config.Advantages is set")
	case c.GroupSize == 1 && c.Refills > 0:
		return errors.New("Config.Refills replaces groups whose rewards are equal, so it needs a GroupSize above 1")
	case c.Episodes != nil && c.Environment != nil:
		return errors.New("Config.Episodes and Config.Environment are both set")
	case c.Episodes != nil && (c.Tokenizer == nil || !c.Tokenizer.HasChatTemplate()):
		return errors.New("Config.Episodes needs a Config.Tokenizer with a chat template")
	case c.Timeout < 0:
		return fmt.Errorf("Config.Timeout is %v, want 0 for none, or more", c.Timeout)
	}
	if c.Correction != nil {
		if _, err := grpo.SamplerWeights(nil, nil, *c.Correction); err != nil {
			return err
		}
	}
	return checkBounds(
		bounded{"Config.Scaling", int(c.Scaling), int(grpo.GroupDeviation), int(grpo.LeaveOneOut)},
		bounded{"Config.GroupSize", c.GroupSize, 1, maxCount},
		bounded{"Config.Epochs", c.Epochs, 1, maxCount},
		bounded{"Config.MiniBatches", c.MiniBatches, 1, maxCount},
		bounded{"Config.TokenBudget", c.TokenBudget, 0, math.MaxInt32},
		bounded{"Config.ReferenceEvery", c.ReferenceEvery, 0, math.MaxInt32},
		bounded{"Config.LengthPenalty", c.LengthPenalty, 0, max(c.Sampling.MaxTokens, 0)},
		bounded{"Config.Lag", c.Lag, 0, maxCount},
		bounded{"Config.Refills", c.Refills, 0, maxCount},
		bounded{"Config.MaxTurns", c.MaxTurns, 1, maxCount},
	)
}
