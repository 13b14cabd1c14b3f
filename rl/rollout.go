package rl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/tokenizer"
)

// actor is the part of a trainer that samples and scores.
type actor struct {
	cfg           Config
	policy        *nn.Model
	generator     *nn.Generator
	times         Metrics       // of the call under way
	defaultLength bool          // whether the Config left Sampling.MaxTokens to the trainer
	episodes      *atomic.Int64 // that have been given an environment
}

func newActor(policy *nn.Model, cfg Config) (a actor, err error) {
	if policy == nil {
		return a, errors.New("the model is nil")
	}
	a = actor{cfg: cfg, policy: policy, times: Metrics{}, episodes: new(atomic.Int64)}
	a.defaultLength = cfg.Sampling.MaxTokens == 0
	a.cfg.completeFor(policy)
	if err := a.cfg.check(); err != nil {
		return a, err
	}
	a.generator, err = nn.NewGenerator(policy, a.cfg.Sampling)
	return a, err
}

// group is the attempts at one task. Its exported fields, and theirs, are what processes
// exchange and what a checkpoint keeps.
type group struct {
	Task      Task
	MaxTokens int // of a turn
	Attempts  []*attempt
	Number    int // with a lag, among all groups
	Born      int // with a lag, the step that started it

	sampling *nn.Sampling // nil for the Config's
}

// attempt is a sample under way.
type attempt struct {
	Tokens    []int // these are as in a Sample
	Mask      []bool
	LogProbs  []float64
	Messages  []tokenizer.Message
	Truncated bool

	Seed    int64
	Stage   stage
	Turns   int       // that the environment has answered
	Drawn   int       // tokens of the latest turn
	Own     []int     // the model's messages, by their index
	Rewards []float64 // that the environment has given

	group       *group
	allowance   int // of tokens, in the call of play under way
	paused      *nn.Paused
	environment *environment
}

type stage uint8

const (
	drawing stage = iota
	awaiting
	done
)

// newGroup asks for one sample of a task for each seed.
func (a *actor) newGroup(task Task, seeds []int64) *group {
	g := &group{Task: task, MaxTokens: a.maxTokens(task)}
	for _, seed := range seeds {
		g.Attempts = append(g.Attempts, &attempt{Seed: seed})
	}
	return g
}

func (g *group) done() bool {
	return !slices.ContainsFunc(g.Attempts, func(at *attempt) bool { return at.Stage != done })
}

// sampleOf returns an attempt that is at the end of a turn.
func (a *actor) sampleOf(at *attempt) Sample {
	s := Sample{
		Task: at.group.Task, Tokens: at.Tokens, Mask: at.Mask, LogProbs: at.LogProbs,
		Messages: at.Messages, Truncated: at.Truncated,
	}
	parts := [][]int{s.Tokens}
	if a.cfg.Episodes != nil {
		parts = s.Turns()
		s.EnvironmentReward = math.NaN()
	}
	for _, reward := range at.Rewards {
		s.EnvironmentReward = addScored(s.EnvironmentReward, reward)
	}
	if a.cfg.Decode == nil {
		return s
	}
	var texts []string
	for _, tokens := range parts {
		if last := len(tokens) - 1; slices.Contains(a.cfg.Sampling.Stop, tokens[last]) {
			tokens = tokens[:last]
		}
		texts = append(texts, a.cfg.Decode(tokens))
	}
	s.Text = strings.Join(texts, "\n")
	return s
}

// rollout plays groups to their end, and scores them. The ranks share the work, and each gets all the groups.
func (a *actor) rollout(ctx context.Context, groups []*group, rewards []Reward) ([][]Sample, error) {
	own := part(groups, a.cfg.Ranks.Rank(), a.cfg.Ranks.Size())
	if len(own) == 0 {
		return gather[[]Sample](a.cfg.Ranks, nil, nil)
	}
	samples, err := a.score(ctx, own, rewards)
	return gather(a.cfg.Ranks, slices.Collect(slices.Chunk(samples, len(own[0].Attempts))), err)
}

func (a *actor) score(ctx context.Context, groups []*group, rewards []Reward) (samples []Sample, err error) {
	if err := a.play(ctx, groups, math.MaxInt); err != nil {
		return nil, err
	}
	for _, g := range groups {
		for _, at := range g.Attempts {
			samples = append(samples, a.sampleOf(at))
		}
	}
	return samples, a.applyRewards(ctx, samples, rewards)
}

// play lets each attempt draw at most so many more tokens. After an error they hold
// nothing of the generator's or the environment's, and can be played on.
func (a *actor) play(ctx context.Context, groups []*group, tokens int) (err error) {
	var live []*attempt
	for _, g := range groups {
		for _, at := range g.Attempts {
			at.group = g
			at.allowance = tokens
			if at.Stage != done {
				live = append(live, at)
			}
		}
	}
	if a.cfg.Episodes != nil {
		err = a.playApart(ctx, live)
	} else {
		err = a.playTogether(ctx, live)
	}
	if err != nil {
		_ = a.suspend(groups) // the first error says more
	}
	return err
}

// playTogether takes all attempts through each turn at once. Without an Environment there is only one.
func (a *actor) playTogether(ctx context.Context, live []*attempt) error {
	for {
		start := time.Now()
		err := a.generate(ctx, only(live, (*attempt).mayDraw))
		a.times.AddTime("sample", start)
		asking := only(live, func(at *attempt) bool { return at.Stage == awaiting })
		if err != nil || len(asking) == 0 {
			return err
		}
		if err := a.answerAll(ctx, asking); err != nil {
			return fmt.Errorf("the environment, in turn %d: %w", asking[0].Turns+1, err)
		}
	}
}

func only[T any](items []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !keep(item) })
}

func (at *attempt) mayDraw() bool { return at.Stage == drawing && at.allowance > 0 }

func (at *attempt) isNew() bool { return len(at.Tokens) == 0 }

// generate takes each attempt to the end of its turn, or of its allowance. New ones of a group share their prompt.
func (a *actor) generate(ctx context.Context, attempts []*attempt) error {
	var requests []nn.Request
	for i, at := range attempts {
		if i > 0 && at.isNew() && attempts[i-1].isNew() && attempts[i-1].group == at.group {
			last := &requests[len(requests)-1]
			last.Seeds = append(last.Seeds, at.Seed)
			continue
		}
		g := at.group
		rest := g.MaxTokens - at.Drawn
		requests = append(requests, nn.Request{
			Prompt:    slices.Concat(g.Task.Prompt, at.Tokens),
			Seeds:     []int64{at.Seed + int64(at.Turns)<<32}, // apart from the small seeds of an evaluation
			MaxTokens: min(rest, at.allowance), Drawn: at.Drawn,
			Sampling: g.sampling, Candidates: g.Task.Candidates,
			Pause: a.cfg.hasTurns() || at.allowance < rest, Resume: at.paused,
		})
	}
	completions, err := a.generator.GenerateContext(ctx, requests)
	context := a.policy.Config().Context
	for i, c := range completions {
		at := attempts[i]
		at.extend(c)
		if c.Stopped || at.Drawn == at.group.MaxTokens || at.length() == context {
			a.endTurn(at, c.Stopped)
		}
	}
	return err
}

func (at *attempt) length() int { return len(at.group.Task.Prompt) + len(at.Tokens) }

func (at *attempt) extend(c nn.Completion) {
	at.Tokens = append(at.Tokens, c.Tokens...)
	at.LogProbs = append(at.LogProbs, c.LogProbs...)
	if at.Mask != nil {
		at.Mask = append(at.Mask, slices.Repeat([]bool{true}, len(c.Tokens))...)
	}
	at.Drawn += len(c.Tokens)
	at.allowance -= len(c.Tokens)
	at.paused = c.Paused
}

func (a *actor) endTurn(at *attempt, stopped bool) {
	at.Truncated = !stopped && len(at.group.Task.Candidates) == 0
	if a.cfg.Episodes != nil || a.cfg.Environment != nil && !at.Truncated {
		at.Stage = awaiting
	} else {
		at.finish()
	}
}

// hasRoom reports whether an attempt can take another turn after a reply.
func (a *actor) hasRoom(at *attempt, reply []int) bool {
	return at.Turns+1 < a.cfg.MaxTurns && at.length()+len(reply) < a.policy.Config().Context
}

// goOn appends the environment's reply, after which the model has the next turn.
func (at *attempt) goOn(reply []int) {
	if at.Mask == nil {
		at.Mask = slices.Repeat([]bool{true}, len(at.Tokens))
	}
	at.Tokens = append(at.Tokens, reply...)
	at.Mask = append(at.Mask, make([]bool, len(reply))...)
	at.LogProbs = append(at.LogProbs, make([]float64, len(reply))...)
	at.Stage = drawing
	at.Drawn = 0
	at.Turns++
}

func (at *attempt) finish() {
	at.Stage = done
	at.paused.Release()
	at.paused = nil
}

// suspend gives back all that groups hold of the generator's and the environment's. They take it again if they go on.
func (a *actor) suspend(groups []*group) (err error) {
	var closing []<-chan error
	for _, g := range groups {
		for _, at := range g.Attempts {
			at.paused.Release()
			at.paused = nil
			if at.environment != nil {
				closing = append(closing, at.environment.closeSoon())
				at.environment = nil
			}
		}
	}
	for _, closed := range closing {
		err = cmp.Or(err, <-closed)
	}
	return fail("closing an environment", err)
}
