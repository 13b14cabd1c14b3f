package rl

import (
	"context"
	"fmt"
	"time"
)

// Environment answers the model in tokens, and all episodes at once, turn by turn. For chats, and
// for tools that take time, see [Episodes]. It gets the episodes in which the model has just ended
// a turn (see [Sample.LastTurn]), and returns for each the tokens to append, or none to end it. The
// model reads those tokens, but is not trained on them. It must not change the episodes.
type Environment func(ctx context.Context, episodes []Sample) (replies [][]int, err error)

// answerAll gives each attempt the reply of the Environment, or ends it.
func (a *actor) answerAll(ctx context.Context, attempts []*attempt) error {
	defer a.times.AddTime("environment", time.Now())
	samples := make([]Sample, len(attempts))
	for i, at := range attempts {
		samples[i] = a.sampleOf(at)
	}
	replies, err := call(ctx, a.cfg.Timeout, a.cfg.Environment, samples)
	if err != nil {
		return err
	}
	model := a.policy.Config()
	for i, reply := range replies {
		if err := checkTokens(model, "its reply", reply); err != nil {
			return fmt.Errorf("for the task with ID %d, %w", samples[i].Task.ID, err)
		}
	}
	for i, at := range attempts {
		if reply := replies[i]; len(reply) > 0 && a.hasRoom(at, reply) {
			at.goOn(reply)
		} else {
			at.Truncated = len(reply) > 0
			at.finish()
		}
	}
	return nil
}
