package main

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/logitless/logitless/data"
	"github.com/logitless/logitless/data/toy"
	"github.com/logitless/logitless/reward"
	"github.com/logitless/logitless/rl"
)

const tasksHelp = `A FILE holds tasks, as JSON Lines, JSON, CSV, TSV or Parquet; it may be a folder of
such files, or - for standard input. Each has a "prompt" or a list of "messages",
and an "answer"; the layouts of TRL, verl, ShareGPT and Alpaca are read as they are.`

var toyTasks = map[string]func(chat bool) toy.Set{"middle-word": toy.MiddleWord, "word-problems": toy.WordProblems}

// newEncoder declares the flags that say how rows become tokens.
func newEncoder(in *invocation) *data.Encoder {
	e := &data.Encoder{Warn: in.warn}
	in.flags.StringVar(&e.PromptColumn, "prompt-column", "", "the `field` of a task's prompt; dots lead into nested ones")
	in.flags.StringVar(&e.MessagesColumn, "messages-column", "", "the `field` of a task's chat")
	in.flags.StringVar(&e.AnswerColumn, "answer-column", "", "the `field` of a task's answer")
	in.flags.BoolVar(&e.Chat, "chat", false, "give each plain prompt as a user's message, through the chat template")
	in.flags.StringVar(&e.System, "system", "", "a system `message` for each chat")
	return e
}

// withColumnFlag adds to an error about a column the flag that names it.
func withColumnFlag(err error) error {
	if column, ok := errors.AsType[*data.ColumnError](err); ok {
		return fmt.Errorf("%w; -%s-column names the field", err, column.Kind)
	}
	return err
}

// taskFlags say which tasks a model tries, how it writes, and how it is scored.
type taskFlags struct {
	in      *invocation
	encoder *data.Encoder
	config  rl.Config

	toy     string
	judges  reward.Config
	rewards []rl.Reward
}

func newTaskFlags(in *invocation) *taskFlags {
	f := &taskFlags{in: in, encoder: newEncoder(in), config: rl.Default()}
	f.config.Timeout = 0 // a program has a limit of its own, for each answer
	in.samplingFlags(&f.config.Sampling)
	in.flags.StringVar(&f.judges.List, "reward", "exact", strings.Join(reward.Names(), ", ")+
		", or a weighted sum of them, such as exact,contains=0.2")
	in.list(&f.judges.Commands, "reward-command", "a `program`, with its arguments, that scores completions")
	in.flags.StringVar(&f.judges.Environment, "environment-command", "", "a `program` that answers each turn of a chat")
	in.count(&f.config.MaxTurns, "max-turns", 1, 1<<16, "the most turns of the model in an episode")
	in.flags.DurationVar(&f.judges.Timeout, "reward-timeout", reward.DefaultTimeout, "how long a program may be silent")
	in.check("reward-timeout", "more than 0", func() bool { return f.judges.Timeout > 0 })
	return f
}

func (f *taskFlags) declareToy() {
	f.in.flags.StringVar(&f.toy, "task", "", "generated tasks in place of files, with their own reward: "+names(toyTasks))
	f.in.needs("one of "+names(toyTasks), func() bool { return toyTasks[f.toy] != nil }, "task")
}

// generate returns the tasks of -task, and takes the reward and the length that suit them.
func (f *taskFlags) generate(m model) toy.Set {
	set := toyTasks[f.toy](m.tokens.HasChatTemplate())
	if !f.in.given("reward") && !f.in.adopted["reward"] && f.judges.Commands == nil && f.judges.Environment == "" {
		f.judges.List = set.Reward
	}
	if f.judges.List == set.Reward {
		f.config.Sampling.MaxTokens = cmp.Or(f.config.Sampling.MaxTokens, set.MaxTokens)
	}
	return set
}

// with calls do while the programs run, and f has its rewards.
func (f *taskFlags) with(do func() error) error {
	judges := f.judges
	if !f.in.given("reward") && (judges.Commands != nil || judges.Environment != "") {
		judges.List = ""
	}
	set, err := reward.Open(judges)
	if err != nil {
		return err
	}
	f.rewards, f.config.Episodes, f.encoder.CheckAnswer = set.Rewards, set.Episodes, set.CheckAnswer
	f.in.abort = set.Kill
	return errors.Join(withColumnFlag(do()), set.Close())
}

// use has f encode tasks for m, and sample from it.
func (f *taskFlags) use(m model, date time.Time) {
	f.encoder.Tokenizer, f.encoder.Model, f.encoder.Options.Date = m.tokens, m.Config(), date
	f.config.Tokenizer, f.config.Ranks = m.tokens, f.in.ranks
}

func (in *invocation) warnOfRepeats(repeated, heldOut int) {
	if repeated > 0 {
		in.warn(fmt.Sprintf("%d of the %d held-out tasks are among the training tasks too", repeated, heldOut))
	}
}
