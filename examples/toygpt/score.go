package main

import (
	"errors"

	"github.com/logitless/logitless/data"
	"github.com/logitless/logitless/nn"
)

const scoreHelp = `Usage: toygpt score -model MODEL [flags] FILE...

Reads one {"ids": [...]} or {"text": "..."} from each line of FILE, and writes one
{"logprobs": [...]} for each: the natural logarithm of the probability of every
token after the first. A line that has both is scored by its ids.`

func scoreCommand(in *invocation) error {
	name := in.flags.String("model", "", modelUsage)
	in.require("model")
	in.deviceFlags()
	files, err := in.parse(scoreHelp, 1, many)
	if err != nil {
		return err
	}
	m, err := in.loadWithTokenizer(*name)
	if err != nil && !errors.Is(err, errNoTokenizer) {
		return err
	}
	texts, err := data.Encoder{Tokenizer: m.tokens, Model: m.Config()}.IDs(data.Read(files...))
	if err != nil {
		return err
	}
	var requests []nn.ScoreRequest
	for _, ids := range texts {
		requests = append(requests, nn.ScoreRequest{Prompt: ids})
	}
	scores, err := m.Score(in.ctx, requests)
	for i := 0; i < len(scores) && err == nil; i++ {
		short := []float32{} // prints no more digits than were computed
		for _, logProb := range scores[i].LogProbs {
			short = append(short, float32(logProb))
		}
		err = writeLine(in.stdout, map[string][]float32{"logprobs": short})
	}
	return err
}
