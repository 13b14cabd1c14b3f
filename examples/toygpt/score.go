package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/bits"

	"github.com/logitless/logitless/grpo"
	"github.com/logitless/logitless/nn"
)

const scoreHelp = `Usage: toygpt score -model FOLDER [flags] FILE

Reads one {"ids": [...]} or {"text": "..."} from each line of FILE, and writes one
{"logprobs": [...]} for each: the natural logarithm of the probability of every
token after the first. A line that has both is scored by its ids.`

func scoreCommand(in *invocation) error {
	dir := in.flags.String("model", "", "checkpoint `folder`")
	in.require("model")
	in.deviceFlags()
	files, err := in.parse(scoreHelp, 1, 1)
	if err != nil {
		return err
	}
	model, err := nn.Load(*dir, in.device)
	if err != nil {
		return err
	}
	// Read every line first, so that a bad one leaves no partial output.
	var texts [][]int
	err = readLines(files[0], func(line textLine) error {
		ids, err := line.tokens(model)
		texts = append(texts, ids)
		return err
	})
	if err != nil {
		return err
	}
	scorers := map[int]scorer{} // by positions, which go up in powers of two
	for _, ids := range texts {
		positions := min(1<<bits.Len(uint(len(ids)-1)), model.Config().Context)
		if _, ok := scorers[positions]; !ok {
			if scorers[positions], err = newScorer(model, 1, positions, 1); err != nil {
				return err
			}
		}
		logProbs, err := scorers[positions].score([]grpo.Sequence{whole(ids)})
		if err != nil {
			return err
		}
		short := make([]float32, len(logProbs[0])) // prints no more digits than were computed
		for i, logProb := range logProbs[0] {
			short[i] = float32(logProb)
		}
		if err := json.NewEncoder(in.stdout).Encode(map[string][]float32{"logprobs": short}); err != nil {
			return err
		}
	}
	return nil
}

type textLine struct {
	IDs, Text field
}

func (line textLine) tokens(model *nn.Model) ([]int, error) {
	ids, err := line.encode(model)
	cfg := model.Config()
	switch {
	case err != nil:
		return nil, err
	case len(ids) == 0:
		return nil, errors.New("it has no tokens")
	case len(ids) > cfg.Context:
		return nil, fmt.Errorf("it has %d tokens, but the model's context is %d", len(ids), cfg.Context)
	}
	for i, id := range ids {
		if id < 0 || id >= cfg.Vocab {
			return nil, fmt.Errorf("id %d at position %d is outside the vocabulary of %d", id, i, cfg.Vocab)
		}
	}
	return ids, nil
}

func (line textLine) encode(model *nn.Model) (ids []int, err error) {
	var list []field
	if line.IDs != nil && json.Unmarshal(line.IDs, &list) != nil {
		return nil, fmt.Errorf(`"ids" is %.40s, want a list such as [1, 403]`, line.IDs)
	}
	if list != nil {
		texts := make([]string, len(list))
		for i, id := range list {
			if texts[i], err = textOf(fmt.Sprintf("ids[%d]", i), id); err != nil {
				return nil, err
			}
		}
		return parseIDs(texts)
	}
	if line.Text == nil {
		return nil, errors.New(`it has neither "ids" nor "text"`)
	}
	text, err := textOf("text", line.Text)
	if err != nil {
		return nil, err
	}
	t, err := tokenizerOf(model)
	if err != nil {
		return nil, err
	}
	return t.encode(text)
}
