package main

import (
	"context"
	"time"

	"github.com/logitless/logitless/data"
	"github.com/logitless/logitless/rl"
	"github.com/logitless/logitless/train"
)

const evalHelp = `Usage: toygpt eval -model MODEL [-model OTHER] [flags] FILE...

Writes a JSON line for each task, with its greedy completion and reward, and any samples.
The summary goes to standard error, with the paired difference of two models.

` + tasksHelp

type modelResult struct {
	rl.Result
	Model string `json:"model"`
}

func evalCommand(in *invocation) error {
	var models []string
	tasks, samples := newTaskFlags(in), 0
	in.list(&models, "model", modelUsage)
	in.check("model", "one or two", func() bool { return len(models) == 1 || len(models) == 2 })
	in.count(&samples, "eval-samples", 0, 1024, evalSamplesUsage)
	in.deviceFlags()
	files, err := in.parse(evalHelp, 1, many)
	if err != nil {
		return err
	}
	tasks.encoder.HasSolutions = true
	rows := data.Replayable(data.Read(files...))
	return tasks.with(func() error {
		attempts := make([]rl.Attempts, len(models))
		var evaluations []rl.Evaluation
		for i, name := range models {
			if attempts[i], err = tasks.try(name, rows, samples); err != nil {
				return err
			}
			for _, result := range attempts[i].Results() {
				if err := writeLine(in.stdout, modelResult{result, name}); err != nil {
					return err
				}
			}
			evaluations = append(evaluations, attempts[i].Evaluation())
		}
		in.logf("%s", rl.Summary(evaluations...))
		if len(models) == 1 {
			return nil
		}
		gain, err := attempts[1].Gain(attempts[0])
		in.logf("paired difference, greedy: %v\n", gain.Greedy)
		if samples > 0 {
			in.logf("paired difference, sampled: %v\n", gain.Mean)
		}
		return err
	})
}

func (f *taskFlags) try(name string, rows data.Rows, samples int) (rl.Attempts, error) {
	m, err := f.in.loadWithTokenizer(name)
	if err != nil {
		return rl.Attempts{}, err
	}
	f.use(m, time.Now())
	tasks, err := f.encoder.Tasks(rows)
	if err != nil {
		return rl.Attempts{}, err
	}
	ctx, release := train.Interruptible(f.in.ctx, nil)
	defer release()
	defer context.AfterFunc(ctx, f.in.abort)() // Ctrl-C does not reach the programs
	return rl.Try(ctx, m.Model, f.config, tasks, samples, f.rewards...)
}
