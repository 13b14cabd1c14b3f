package rl

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/logitless/logitless/nn"
)

// Environment answers the model in an episode of several turns, as a tool does. It gets
// the episodes in which the model has just ended a turn (see [Sample.LastTurn]), and
// returns for each the tokens to append, or none to end it. The model reads those
// tokens, but is not trained on them. It must not change the episodes.
type Environment func(ctx context.Context, episodes []Sample) (replies [][]int, err error)

// actor is the part of a trainer that samples and scores.
type actor struct {
	cfg             Config
	policy          *nn.Model
	sampler, greedy *nn.Generator
	times           Metrics // of the call under way
	defaultLength   bool    // whether the Config left Sampling.MaxTokens to the trainer
}

func newActor(policy *nn.Model, cfg Config) (a actor, err error) {
	if policy == nil {
		return a, errors.New("the model is nil")
	}
	a = actor{cfg: cfg, policy: policy, times: Metrics{}, defaultLength: cfg.Sampling.MaxTokens == 0}
	a.cfg.completeFor(policy)
	if err := a.cfg.check(); err != nil {
		return a, err
	}
	a.sampler, err = nn.NewGenerator(policy, a.cfg.Sampling)
	return a, err
}

// request asks for one sample of a task for each seed.
type request struct {
	task  Task
	seeds []int64
}

// rollout returns a scored group for each request. The ranks share the work, and each
// gets all the groups.
func (a *actor) rollout(ctx context.Context, g *nn.Generator, requests []request, rewards []Reward) ([][]Sample, error) {
	own := part(requests, a.cfg.Ranks.Rank(), a.cfg.Ranks.Size())
	if len(own) == 0 {
		return gatherGroups(a.cfg.Ranks, nil, nil)
	}
	samples, err := a.play(ctx, g, own)
	if err == nil {
		err = a.applyRewards(ctx, samples, rewards)
	}
	return gatherGroups(a.cfg.Ranks, slices.Collect(slices.Chunk(samples, len(own[0].seeds))), err)
}

// episode is a sample under way.
type episode struct {
	*Sample
	seed int64
}

// play samples whole episodes. Without an environment they have one turn.
func (a *actor) play(ctx context.Context, g *nn.Generator, requests []request) ([]Sample, error) {
	samples := make([]Sample, len(requests)*len(requests[0].seeds))
	var live []episode
	var prompts []nn.Request
	for _, r := range requests {
		prompts = append(prompts, nn.Request{Prompt: r.task.Prompt, Seeds: r.seeds, MaxTokens: a.maxTokens(r.task)})
		for _, seed := range r.seeds {
			samples[len(live)].Task = r.task
			live = append(live, episode{&samples[len(live)], seed})
		}
	}
	for turn := 1; len(live) > 0; turn++ {
		err := a.generate(ctx, g, prompts, live)
		if err != nil || a.cfg.Environment == nil {
			return samples, err
		}
		live = slices.DeleteFunc(live, func(e episode) bool { return e.Truncated })
		if live, err = a.answer(ctx, live, turn); err != nil {
			return nil, fmt.Errorf("the environment, in turn %d: %w", turn, err)
		}
		prompts = prompts[:0]
		for _, e := range live {
			seed := e.seed + int64(turn)<<32 // apart from the small seeds of an evaluation
			prompts = append(prompts, nn.Request{Prompt: slices.Concat(e.Task.Prompt, e.Tokens), Seeds: []int64{seed}, MaxTokens: a.maxTokens(e.Task)})
		}
	}
	return samples, nil
}

// generate adds a turn of the model to each episode.
func (a *actor) generate(ctx context.Context, g *nn.Generator, prompts []nn.Request, live []episode) error {
	defer a.times.AddTime("sample", time.Now())
	completions, err := g.GenerateContext(ctx, prompts)
	if err != nil {
		return err
	}
	for i, c := range completions {
		s := live[i].Sample
		s.Tokens, s.LogProbs, s.Truncated = append(s.Tokens, c.Tokens...), append(s.LogProbs, c.LogProbs...), !c.Stopped
		if s.Mask != nil {
			s.Mask = append(s.Mask, slices.Repeat([]bool{true}, len(c.Tokens))...)
		}
		if text := s.Tokens; a.cfg.Decode != nil {
			if c.Stopped {
				text = text[:len(text)-1]
			}
			s.Text = a.cfg.Decode(text)
		}
	}
	return nil
}

// answer adds the environment's replies, and returns the episodes that go on.
func (a *actor) answer(ctx context.Context, live []episode, turn int) ([]episode, error) {
	if len(live) == 0 {
		return nil, nil
	}
	defer a.times.AddTime("environment", time.Now())
	samples := make([]Sample, len(live))
	for i, e := range live {
		samples[i] = *e.Sample
	}
	replies, err := call(ctx, a.cfg.Timeout, a.cfg.Environment, samples)
	if err != nil {
		return nil, err
	}
	model, unfinished := a.policy.Config(), live[:0]
	for i, e := range live {
		reply := replies[i]
		if err := checkTokens(model, "its reply", reply); err != nil {
			return nil, fmt.Errorf("for the task with ID %d, %w", e.Task.ID, err)
		}
		switch {
		case len(reply) == 0:
		case turn == a.cfg.MaxTurns || len(e.Task.Prompt)+len(e.Tokens)+len(reply) >= model.Context:
			e.Truncated = true
		default:
			e.appendReply(reply)
			unfinished = append(unfinished, e)
		}
	}
	return unfinished, nil
}

func (s *Sample) appendReply(reply []int) {
	if s.Mask == nil {
		s.Mask = slices.Repeat([]bool{true}, len(s.Tokens))
	}
	s.Tokens = append(s.Tokens, reply...)
	s.Mask = append(s.Mask, make([]bool, len(reply))...)
	s.LogProbs = append(s.LogProbs, make([]float64, len(reply))...)
}
