package reward

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"

	"github.com/logitless/logitless/rl"
)

// Reward returns a reward of weight 1, with the program's name, that asks the program about each sample.
// A request holds the fields of the task's row, "completion", "truncated" and "id". The answer is
// {"reward": number or null}, or {"rewards": {"part": number or null, ...}}. One that echoes the
// "id" is matched by it, and the others by their order. After an error the program has been ended.
func (p *Program) Reward() rl.Reward { return rl.Reward{Name: p.name, Weight: 1, Parts: p.score} }

func (p *Program) score(ctx context.Context, samples []rl.Sample) ([]map[string]float64, error) {
	p.scoring.Lock()
	defer p.scoring.Unlock()
	parts, err := p.scoreInRounds(ctx, samples)
	if err != nil {
		p.stop(err) // or answers that it still owes would be taken for later ones
		<-p.ended
	}
	return parts, err
}

// scoreInRounds never has two requests with one id under way. That holds back only the
// samples of a task with an own "id", which the program must get as the file has it.
func (p *Program) scoreInRounds(ctx context.Context, samples []rl.Sample) ([]map[string]float64, error) {
	requests := make([]*request, len(samples))
	var rounds [][]int
	uses := map[string]int{}
	for i, s := range samples {
		r, err := p.rewardRequest(s)
		if err != nil {
			return nil, err
		}
		requests[i] = r
		round := uses[r.id]
		uses[r.id]++
		if round == len(rounds) {
			rounds = append(rounds, nil)
		}
		rounds[round] = append(rounds[round], i)
	}

	parts := make([]map[string]float64, len(samples))
	for _, round := range rounds {
		for _, i := range round {
			p.send(requests[i])
		}
		for _, i := range round {
			line, err := p.await(ctx, requests[i])
			if err == nil {
				parts[i], err = parseRewards(line)
			}
			if err != nil {
				s := samples[i]
				return nil, fmt.Errorf("for the completion %.40q of the task with ID %d, %w", s.Text, s.Task.ID, err)
			}
		}
	}
	return parts, nil
}

func (p *Program) rewardRequest(s rl.Sample) (*request, error) {
	fields, err := rowOf(s.Task)
	if err != nil {
		return nil, err
	}
	for name, value := range (object{"completion": encode(s.Text), "truncated": encode(s.Truncated)}) {
		if own, ok := fields[name]; ok {
			fields["task_"+name] = own
		}
		fields[name] = value
	}
	if _, own := fields["id"]; !own {
		fields["id"] = encode(p.lastID.Add(1))
	}
	return newRequest(fields, "id"), nil
}

// rowOf returns the task's row. That of a task which came from no file holds just its answer.
func rowOf(task rl.Task) (object, error) {
	if len(task.Fields) == 0 {
		return object{"answer": encode(task.Answer)}, nil
	}
	var row object
	if json.Unmarshal(task.Fields, &row) != nil || row == nil {
		return nil, fmt.Errorf("the task with ID %d has the Fields %.60q, want a JSON object", task.ID, task.Fields)
	}
	return row, nil
}

// parseRewards returns the parts of an answer. A plain reward is the part "", and null is NaN.
func parseRewards(line string) (map[string]float64, error) {
	var answer, parts object
	err := json.Unmarshal([]byte(line), &answer)
	if whole, ok := answer["reward"]; ok {
		parts = object{"": whole}
	} else if err == nil {
		err = json.Unmarshal(answer["rewards"], &parts)
	}
	rewards := map[string]float64{}
	for name, text := range parts {
		reward := math.NaN() // which null leaves as it is
		err = errors.Join(err, json.Unmarshal(text, &reward))
		rewards[name] = reward
	}
	if err != nil {
		return nil, fmt.Errorf(`it answered %.200q, want {"reward": number or null} or {"rewards": {...}}`, line)
	}
	return rewards, nil
}
