package main

import (
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/logitless/logitless/grpo"
	"github.com/logitless/logitless/nn"
)

const pretrainHelp = `Usage: toygpt pretrain -out FOLDER [flags] FILE

Trains a model to predict the next token of the text in FILE, on windows as long
as its context. The last tenth of the text is held out, for the validation loss.`

func pretrainCommand(in *invocation) error {
	var source modelSource
	s, batch := newSchedule(1000, 2e-3), 16
	source.declare(in)
	in.count(&batch, "batch", 1, 1<<16, "windows in a step")
	s.declare(in)
	in.require("out")
	files, err := in.parse(pretrainHelp, 1, 1)
	if err != nil {
		return err
	}
	text, err := readText(files[0])
	if err != nil {
		return err
	}
	start, tokens, err := source.open(in.device, s.seed)
	if err != nil {
		return err
	}
	ids, err := tokens.encode(text)
	if err != nil {
		return err
	}
	if len(ids) < 20 {
		return fmt.Errorf("%s has %d tokens, but training and validation need at least 20", files[0], len(ids))
	}
	train, heldOut := ids[:len(ids)*9/10], ids[len(ids)*9/10:]
	positions := min(start.Config().Context, len(train)-1)
	in.logf("%s has %d tokens\n", files[0], len(ids))

	before, err := validationLoss(start, heldOut, batch, positions)
	if err != nil {
		return err
	}
	var after float64
	err = in.train("pretrain", s, start, digestOf(ids), func(t *training) error {
		err := supervise(t, lessons{
			batch: batch, positions: positions,
			draw: func(r *rand.Rand) grpo.Sequence { return whole(train[r.IntN(len(train)-positions):][:positions+1]) },
			evaluate: func(metrics record) (err error) {
				metrics["eval_loss"], err = validationLoss(t.model, heldOut, batch, positions)
				return err
			},
		})
		if err == nil {
			after, err = validationLoss(t.model, heldOut, batch, positions)
		}
		return err
	})
	if err == nil {
		in.printf("validation loss: %.3f -> %.3f\n", before, after)
	}
	return err
}

// validationLoss returns the model's mean loss on up to 64 windows, spread evenly over ids.
func validationLoss(model *nn.Model, ids []int, batch, positions int) (loss float64, err error) {
	positions = min(positions, len(ids)-1)
	windows := make([]grpo.Sequence, min((len(ids)-1)/positions, 64))
	for i := range windows {
		windows[i] = whole(ids[(len(ids)-1)/len(windows)*i:][:positions+1])
	}
	s, err := newScorer(model, min(batch, len(windows)), positions, 1)
	if err != nil {
		return 0, err
	}
	logProbs, err := s.score(windows)
	for _, logProb := range slices.Concat(logProbs...) {
		loss -= logProb / float64(len(windows)*positions)
	}
	return loss, err
}
