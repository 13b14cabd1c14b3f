package rl

import (
	"context"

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
