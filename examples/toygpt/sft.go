package main

import (
	"context"

	"github.com/logitless/logitless/data"
	"github.com/logitless/logitless/rl"
	"github.com/logitless/logitless/train"
)

const sftHelp = `Usage: toygpt sft -out FOLDER [-model MODEL] [-eval FILE] [flags] FILE...

Teaches a model by supervised fine-tuning. The loss covers each answer, or every turn
of the assistant, through its end token. The rewards only score -eval.

` + tasksHelp

func sftCommand(in *invocation) error {
	var cfg train.Config
	t, source, tasks := newTraining(in, train.Supervised, 0), newModelSource(in), newTaskFlags(in)
	t.evaluationOnly = []string{"reward", "max-tokens", "max-turns", "temperature", "top-k", "top-p"}
	source.declareNew(in)
	evalFiles, samples := in.evalFlags()
	in.count(&cfg.Batch, "batch", 0, 1<<16, "tasks in a step (default 64, or all if there are fewer)")
	in.flags.BoolVar(&tasks.encoder.LastTurn, "last-turn", false, "train only the assistant's last turn of each chat")
	in.needs("-eval beside it", func() bool { return len(*evalFiles) > 0 },
		"reward-command", "environment-command", "eval-samples", "stop")
	in.require("out")
	files, err := in.parse(sftHelp, 1, many)
	if err != nil {
		return err
	}
	m, err := t.open(source, tasks)
	if err != nil {
		return err
	}
	examples, err := tasks.encoder.Examples(data.Read(files...))
	if err != nil {
		return withColumnFlag(err)
	}
	if len(*evalFiles) == 0 {
		_, _, err := t.fit("sft", m, examples, cfg)
		return err
	}
	if !in.given("max-tokens") { // the model learns to answer at the length that it is taught
		tasks.config.Sampling.MaxTokens = max(rl.DefaultMaxTokens(m.tokens), 2*examples.LongestReply())
	}
	tasks.encoder.HasSolutions = true
	return tasks.with(func() error {
		heldOut, err := tasks.encoder.Tasks(data.Read(*evalFiles...))
		if err != nil {
			return err
		}
		in.warnOfRepeats(examples.Repeated(heldOut), len(heldOut))
		var evaluations []rl.Evaluation
		cfg.Evaluate = func(ctx context.Context) (train.Metrics, error) {
			e, err := rl.Evaluate(ctx, m.Model, tasks.config, heldOut, *samples, tasks.rewards...)
			evaluations = append(evaluations, e)
			return e.Metrics(), err
		}
		if _, _, err := t.fit("sft", m, examples, cfg); err != nil {
			return err
		}
		in.printf("%s", rl.Summary(evaluations[0], evaluations[len(evaluations)-1]))
		return nil
	})
}

// open returns the model that a run starts from, and has tasks use it.
func (t *training) open(source *modelSource, tasks *taskFlags) (model, error) {
	date, err := t.schedule.Date()
	if err != nil {
		return model{}, err
	}
	m, err := source.open(t.in, t.seed)
	if err == nil {
		tasks.use(m, date)
		t.schedule.Settings["the tokenizer"] = m.tokens.Fingerprint()
	}
	return m, err
}

// evalFlags declares those of the evaluation on held-out tasks.
func (in *invocation) evalFlags() (files *[]string, samples *int) {
	files, samples = new([]string), new(1)
	in.list(files, "eval", "a `file` of held-out tasks")
	in.count(samples, "eval-samples", 1, 1024, evalSamplesUsage)
	return files, samples
}

const evalSamplesUsage = "completions sampled for each held-out task: the k of mean@k and pass@k"
