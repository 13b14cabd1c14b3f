package reward

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/logitless/logitless/rl"
	"github.com/logitless/logitless/tokenizer"
)

// Episodes returns environments, for rl.Config.Episodes, that ask the program after each turn of the model.
// A request is {"episode": ID, "task": the row, "messages": the chat so far}. The answer echoes "episode",
// and has "messages" to append, or a "reward", a number or null, which without messages ends the episode.
// A request with "truncated": true is the last of an episode that was cut off, and must get a reward.
//
// One program serves either episodes or a [Program.Reward], and not both.
func (p *Program) Episodes() rl.Episodes {
	return func(_ context.Context, id int64, task rl.Task) (rl.Episode, error) {
		row, err := rowOf(task)
		if err != nil {
			return nil, err
		}
		return episode{p, id, encode(row)}, nil
	}
}

type episode struct {
	program *Program
	id      int64
	row     json.RawMessage
}

func (e episode) Respond(ctx context.Context, turn rl.Turn) (rl.Response, error) {
	messages, err := json.Marshal(turn.Messages)
	if err != nil {
		return rl.Response{}, err
	}
	fields := object{"episode": encode(e.id), "task": e.row, "messages": messages}
	if turn.Truncated {
		fields["truncated"] = encode(true)
	}
	r := newRequest(fields, "episode")
	e.program.send(r)
	line, err := e.program.await(ctx, r)
	if err != nil {
		return rl.Response{}, e.program.named(err)
	}
	response, err := parseResponse(line, turn.Truncated)
	if err != nil {
		return rl.Response{}, e.program.named(fmt.Errorf("it answered %.200q: %w", line, err))
	}
	return response, nil
}

// Close has nothing to tell the program, which ends every episode itself unless the run stops.
func (episode) Close() error { return nil }

func parseResponse(line string, truncated bool) (rl.Response, error) {
	var answer struct {
		Messages []tokenizer.Message
		Reward   json.RawMessage // which tells null from none
	}
	if err := json.Unmarshal([]byte(line), &answer); err != nil {
		return rl.Response{}, err
	}
	response := rl.Response{Messages: answer.Messages}
	switch {
	case answer.Reward == nil && truncated:
		return rl.Response{}, errors.New(`the episode was truncated, so want a "reward"`)
	case answer.Reward == nil && len(answer.Messages) == 0:
		return rl.Response{}, errors.New(`want "messages" to append, or a "reward"`)
	case answer.Reward != nil && json.Unmarshal(answer.Reward, &response.Reward) != nil:
		return rl.Response{}, errors.New(`want a number or null as its "reward"`)
	}
	return response, nil
}
