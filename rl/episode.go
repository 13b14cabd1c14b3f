package rl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/logitless/logitless/tokenizer"
)

// Episodes starts the environment of one episode: a chat of several turns with a tool, a
// game or a sandbox. id tells the episodes of a trainer apart. Episodes run side by
// side, so it is called from many goroutines at once.
type Episodes func(ctx context.Context, id int64, task Task) (Episode, error)

// Episode is the environment of one episode, with any state that it needs. Its methods are
// called one at a time, and should return when ctx is done.
type Episode interface {
	// Respond is called after each turn of the model.
	Respond(ctx context.Context, turn Turn) (Response, error)

	// Close is called once, however the episode has ended.
	Close() error
}

// Turn is what an [Episode] is told. It must not change the messages.
type Turn struct {
	// Messages are the chat so far, from the task's on. The last is the model's, and has its
	// ToolCalls. A call that does not parse stays in its Content.
	Messages []tokenizer.Message

	// Truncated says that the episode has been cut off, by MaxTokens, MaxTurns or the model's
	// context. Only the Reward of the response counts. If the response before had messages for
	// which there was no room, the turn is the same as that one.
	Truncated bool
}

// Last returns the message that the model has just written.
func (t Turn) Last() tokenizer.Message { return t.Messages[len(t.Messages)-1] }

// Response is the answer to a [Turn].
type Response struct {
	Messages []tokenizer.Message // to append to the chat; none ends the episode
	Reward   *float64            // if set, it is added to the episode's
}

const environmentRewardName = "environment"

// EnvironmentReward returns the reward "environment", which is Sample.EnvironmentReward. A trainer
// with [Episodes] adds it to the others by itself, so list it only to give it another weight.
func EnvironmentReward() Reward {
	return NewReward(environmentRewardName, func(s Sample) float64 { return s.EnvironmentReward })
}

// allRewards returns those that score a sample.
func (c *Config) allRewards(given []Reward) []Reward {
	if c.Episodes == nil || slices.ContainsFunc(given, func(r Reward) bool { return r.Name == environmentRewardName }) {
		return given
	}
	return append(slices.Clip(given), EnvironmentReward())
}

// environment is an [Episode] that starts when it is first asked. Its lock keeps the calls apart
// even when one has outlasted its timeout.
type environment struct {
	start   func(context.Context) (Episode, error)
	timeout time.Duration

	mu      sync.Mutex
	episode Episode
	closed  bool
}

func (e *environment) respond(ctx context.Context, turn Turn) (Response, error) {
	return guard(ctx, e.timeout, func(ctx context.Context) (Response, error) {
		e.mu.Lock()
		defer e.mu.Unlock()
		if e.closed {
			return Response{}, context.Canceled
		}
		if e.episode == nil {
			episode, err := e.start(ctx)
			if err == nil && episode == nil {
				err = errors.New("Config.Episodes returned nil")
			}
			if err != nil {
				return Response{}, fmt.Errorf("starting: %w", err)
			}
			e.episode = episode
		}
		response, err := e.episode.Respond(ctx, turn)
		if err == nil && response.Reward != nil && math.Abs(*response.Reward) > maxReward {
			err = fmt.Errorf("it gave the reward %v, beyond the limit of ±%v", *response.Reward, maxReward)
		}
		return response, err
	})
}

func (e *environment) close(timeout time.Duration) error {
	_, err := guard(context.Background(), timeout, func(context.Context) (none struct{}, err error) {
		e.mu.Lock()
		defer e.mu.Unlock()
		if !e.closed && e.episode != nil {
			err = e.episode.Close()
		}
		e.closed = true
		return none, err
	})
	return err
}

// closeSoon is close for a run that is stopping, which one that hangs must not hold up.
func (e *environment) closeSoon() <-chan error {
	const patience = 10 * time.Second
	closed := make(chan error, 1)
	go func() { closed <- e.close(min(cmp.Or(e.timeout, patience), patience)) }()
	return closed
}
