package rl

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/logitless/logitless/tokenizer"
)

// checkChat refuses a task that cannot begin an episode.
func (a *actor) checkChat(task Task) error {
	if a.cfg.Episodes != nil && task.Chat == nil {
		return fmt.Errorf("the task with ID %d has no Chat: an environment needs messages, not a plain prompt", task.ID)
	}
	return nil
}

// playApart gives each attempt a goroutine, so that none waits for another's environment.
// The generator makes one batch of whichever are drawing.
func (a *actor) playApart(ctx context.Context, live []*attempt) error {
	defer a.times.AddTime("sample", time.Now())
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var running sync.WaitGroup
	start := func(f func() error) {
		running.Go(func() {
			if err := f(); err != nil {
				cancel(err)
			}
		})
	}
	byGroup := map[*group][]*attempt{}
	for _, at := range live {
		byGroup[at.group] = append(byGroup[at.group], at)
	}
	for _, attempts := range byGroup {
		start(func() error {
			if err := a.generate(ctx, only(attempts, (*attempt).isNew)); err != nil {
				return err
			}
			for _, at := range attempts {
				start(func() error { return a.playAlone(ctx, at) })
			}
			return nil
		})
	}
	running.Wait()
	return context.Cause(ctx)
}

func (a *actor) playAlone(ctx context.Context, at *attempt) error {
	for {
		switch {
		case at.mayDraw():
			if err := a.generate(ctx, []*attempt{at}); err != nil {
				return err
			}
		case at.Stage == awaiting:
			turn := at.Turns + 1
			if err := a.answer(ctx, at); err != nil {
				return fmt.Errorf("the environment, in turn %d of the task with ID %d: %w", turn, at.group.Task.ID, err)
			}
		default:
			return nil
		}
	}
}

// answer tells an attempt's environment of its turn, and appends the response or ends it.
// The attempt stays as it was until the environment has answered in full.
func (a *actor) answer(ctx context.Context, at *attempt) error {
	if at.environment == nil {
		if same, err := a.open(ctx, at); err != nil || !same {
			return err
		}
	}
	message, err := a.parseTurn(at)
	if err != nil {
		return err
	}
	turn := Turn{slices.Concat(at.group.Task.Chat.finished(), at.Messages, []tokenizer.Message{message}), at.Truncated}
	response, err := at.environment.respond(ctx, turn)
	if err != nil {
		return err
	}
	rewards := response.rewards()
	var reply []int
	if !turn.Truncated && len(response.Messages) > 0 {
		if reply, err = a.encodeResponse(at, response); err != nil {
			return err
		}
		turn.Truncated = !a.hasRoom(at, reply)
	}
	if turn.Truncated && !at.Truncated {
		if response, err = at.environment.respond(ctx, turn); err != nil {
			return err
		}
		rewards = append(rewards, response.rewards()...)
	}
	at.Rewards = append(at.Rewards, rewards...)
	at.Truncated = turn.Truncated
	at.Own = append(at.Own, len(at.Messages))
	at.Messages = append(at.Messages, message)
	if turn.Truncated || len(response.Messages) == 0 {
		at.finish()
		return fail("closing it", at.closeEnvironment())
	}
	at.Messages = append(at.Messages, response.Messages...)
	at.goOn(reply)
	return nil
}

// rewards returns the response's reward, if it has one.
func (r Response) rewards() []float64 {
	if r.Reward == nil || math.IsNaN(*r.Reward) {
		return nil
	}
	return []float64{*r.Reward}
}

func (at *attempt) closeEnvironment() error {
	e := at.environment
	at.environment = nil
	return e.close(e.timeout)
}

// open gives an attempt an environment, and tells it of any turns from before the attempt was saved or
// suspended. If it answers those otherwise now, its state is another, so the attempt starts over.
func (a *actor) open(ctx context.Context, at *attempt) (same bool, err error) {
	id := a.episodes.Add(1)*int64(a.cfg.Ranks.Size()) + int64(a.cfg.Ranks.Rank())
	task, messages := at.group.Task, at.Messages
	at.environment = &environment{
		start:   func(ctx context.Context) (Episode, error) { return a.cfg.Episodes(ctx, id, task) },
		timeout: a.cfg.Timeout,
	}
	ends := append(slices.Clone(at.Own), len(messages))
	for i, own := range at.Own {
		turn := Turn{Messages: slices.Concat(task.Chat.finished(), messages[:own+1])}
		response, err := at.environment.respond(ctx, turn)
		if err != nil {
			return false, err
		}
		if !equalMessages(response.Messages, messages[own+1:ends[i+1]]) {
			at.paused.Release()
			err := at.closeEnvironment()
			*at = attempt{Seed: at.Seed, group: at.group, allowance: at.allowance}
			return false, fail("closing it", err)
		}
	}
	return true, nil
}

func equalMessages(a, b []tokenizer.Message) bool {
	first, firstErr := json.Marshal(a)
	second, secondErr := json.Marshal(b)
	return errors.Join(firstErr, secondErr) == nil && bytes.Equal(first, second)
}

// finished returns the chat's messages, without one that only begins the model's reply.
func (c *Chat) finished() []tokenizer.Message {
	if last := len(c.Messages) - 1; c.Options.Continue && last >= 0 && c.Messages[last].Role == "assistant" {
		return c.Messages[:last]
	}
	return c.Messages
}

// parseTurn returns the message that the model has just written.
func (a *actor) parseTurn(at *attempt) (tokenizer.Message, error) {
	tok, task := a.cfg.Tokenizer, at.group.Task
	text := slices.Concat(task.Prompt, at.Tokens)
	before, turn := text[:len(text)-at.Drawn], text[len(text)-at.Drawn:]
	if begun := task.Chat.Messages[len(task.Chat.finished()):]; at.Turns == 0 && len(begun) > 0 {
		start, err := tok.Encode(begun[0].Content, tokenizer.Bare)
		if err != nil {
			return tokenizer.Message{}, err
		}
		before, turn = nil, append(start, turn...)
	}
	return tok.ParseReply(before, turn, task.Chat.Options), nil
}

// encodeResponse returns the tokens between the model's turn and its next. The template is shown only the task's
// messages before them, so that a turn's cost does not grow with the episode.
func (a *actor) encodeResponse(at *attempt, r Response) ([]int, error) {
	chat := at.group.Task.Chat
	turn := at.Tokens[len(at.Tokens)-at.Drawn:]
	reply, err := a.cfg.Tokenizer.EncodeAfterReply(chat.Messages, turn, r.Messages, chat.Options)
	if err != nil {
		return nil, fmt.Errorf("its messages: %w", err)
	}
	if len(reply) == 0 {
		return nil, errors.New("the chat template leaves out its messages")
	}
	return reply, checkTokens(a.policy.Config(), "its reply", reply)
}
