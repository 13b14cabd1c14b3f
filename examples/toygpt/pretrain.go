package main

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/logitless/logitless/examples/toygpt/internal/records"
	"github.com/logitless/logitless/grpo"
	"github.com/logitless/logitless/rl"
)

const pretrainHelp = `Usage: toygpt pretrain -out FOLDER [flags] FILE

Trains a model to predict the next token of the text in FILE, on windows drawn at
random. The last tenth of the text is held out, for the validation loss.`

func pretrainCommand(in *invocation) error {
	var source modelSource
	t, batch, window := newTraining(in, 1000, 2e-3), 16, 0
	source.declare(in)
	source.declareNew(in)
	in.count(&batch, "batch", 1, 1<<16, "windows in a step")
	in.count(&window, "window", 0, many, "the most tokens in a window (default the model's context)")
	t.declare()
	in.require("out")
	files, err := in.parse(pretrainHelp, 1, 1)
	if err != nil {
		return err
	}
	text, err := records.ReadText(files[0])
	if err != nil {
		return err
	}
	m, err := t.open(source)
	if err != nil {
		return err
	}
	ids, err := m.tokens.Encode(text)
	if err != nil {
		return err
	}
	if len(ids) < 20 {
		return fmt.Errorf("%s has %d tokens, but training and validation need at least 20", files[0], len(ids))
	}
	in.logf("%s has %d tokens\n", files[0], len(ids))
	t.settings[dataSetting] = digestOf(ids)
	return t.pretrain(m, ids, batch, min(cmp.Or(window, many), m.Config().Context))
}

func (t *training) pretrain(m model, ids []int, batch, window int) error {
	train, heldOut := ids[:len(ids)*9/10], ids[len(ids)*9/10:]
	window = min(window, len(train)-1)
	rows := rowsFor(batch, window, t.tokenBudget)
	if err := t.in.checkMemory(m.trainingNeeds(rows, "-token-budget and -window")...); err != nil {
		return err
	}
	scorer, err := newScorer(m.Model, rows)
	if err != nil {
		return err
	}
	validation := spreadWindows(heldOut, window)
	before, err := scorer.meanLoss(validation)
	if err != nil {
		return err
	}
	err = t.supervise("pretrain", m, dataset{
		batch: batch, longest: window,
		draw: func(r *rand.Rand) grpo.Sequence { return whole(train[r.IntN(len(train)-window):][:window+1]) },
		evaluate: func(_ context.Context, metrics rl.Metrics) (err error) {
			metrics["eval_loss"], err = scorer.meanLoss(validation)
			return err
		},
	})
	if err != nil {
		return err
	}
	after, err := scorer.meanLoss(validation)
	if err == nil {
		t.in.printf("validation loss: %.3f -> %.3f\n", before, after)
	}
	return err
}

// spreadWindows returns up to 64 windows, spread evenly over ids.
func spreadWindows(ids []int, window int) []grpo.Sequence {
	window = min(window, len(ids)-1)
	windows := make([]grpo.Sequence, min((len(ids)-1)/window, 64))
	for i := range windows {
		windows[i] = whole(ids[(len(ids)-1)/len(windows)*i:][:window+1])
	}
	return windows
}

func (s scorer) meanLoss(sequences []grpo.Sequence) (loss float64, err error) {
	logProbs, err := s.score(sequences)
	for _, logProb := range slices.Concat(logProbs...) {
		loss -= logProb
	}
	return loss / float64(grpo.CountTokens(sequences)), err
}
