package main

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/logitless/logitless/examples/toygpt/internal/records"
	"github.com/logitless/logitless/grpo"
)

const scoreHelp = `Usage: toygpt score -model MODEL [flags] FILE

Reads one {"ids": [...]} or {"text": "..."} from each line of FILE, and writes one
{"logprobs": [...]} for each: the natural logarithm of the probability of every
token after the first. A line that has both is scored by its ids.`

func scoreCommand(in *invocation) error {
	name := in.flags.String("model", "", modelUsage)
	in.require("model")
	in.deviceFlags()
	files, err := in.parse(scoreHelp, 1, 1)
	if err != nil {
		return err
	}
	m, err := in.loadModel(*name)
	if err != nil {
		return err
	}
	// Read every line first, so that a bad one leaves no partial output.
	rows := 1
	texts, err := records.Map(files[0], func(r records.Record) ([]int, error) {
		ids, err := m.idsOf(r, *name)
		if rows = max(rows, len(ids)); err != nil {
			return nil, err
		}
		return ids, m.checkIDs(ids)
	})
	if err != nil {
		return err
	}
	scorer, err := newScorer(m.Model, rows)
	if err != nil {
		return err
	}
	for _, ids := range texts {
		logProbs, err := scorer.score([]grpo.Sequence{whole(ids)})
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

// idsOf loads the tokenizer of the model name when the first text needs it.
func (m *model) idsOf(r records.Record, name string) ([]int, error) {
	if r.Has("ids") {
		return readIDs(r)
	}
	if !r.Has("text") {
		return nil, errors.New(`it has neither "ids" nor "text"`)
	}
	text, err := r.Text("text")
	if err == nil && m.tokens == nil {
		err = m.loadTokenizer(name)
	}
	if err != nil {
		return nil, err
	}
	return m.tokens.Encode(text)
}

func readIDs(r records.Record) ([]int, error) {
	items, err := r.List("ids")
	if err != nil {
		return nil, err
	}
	texts := make([]string, len(items))
	for i, item := range items {
		if texts[i], err = records.Text(fmt.Sprintf("ids[%d]", i), item); err != nil {
			return nil, err
		}
	}
	return parseIDs(texts)
}

func (m model) checkIDs(ids []int) error {
	cfg := m.Config()
	switch {
	case len(ids) == 0:
		return errors.New("it has no tokens")
	case len(ids) > cfg.Context:
		return fmt.Errorf("it has %d tokens, but the model's context is %d", len(ids), cfg.Context)
	}
	for i, id := range ids {
		if id < 0 || id >= cfg.Vocab {
			return fmt.Errorf("id %d at position %d is outside the vocabulary of %d", id, i, cfg.Vocab)
		}
	}
	return nil
}
