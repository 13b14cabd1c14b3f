package main

import (
	"github.com/logitless/logitless/examples/toygpt/internal/codec"
	"github.com/logitless/logitless/examples/toygpt/internal/records"
	"github.com/logitless/logitless/rl"
)

// evaluation holds the flags of the evaluation on held-out tasks.
type evaluation struct {
	file    string
	samples int
}

func newEvaluation(in *invocation) *evaluation {
	e := &evaluation{samples: 1}
	in.flags.StringVar(&e.file, "eval", "", "`file` of held-out tasks")
	in.evalSamplesFlag(&e.samples)
	return e
}

func (in *invocation) evalSamplesFlag(p *int) {
	in.count(p, "eval-samples", 1, 1024, "completions sampled for each held-out task: the k of mean@k and pass@k")
}

// read returns no tasks without -eval.
func (e *evaluation) read(reader *taskReader) ([]task, error) {
	if e.file == "" {
		return nil, nil
	}
	return records.Map(e.file, reader.toScore)
}

// sampling completes cfg with what the trainer must know of m's tokens.
func (in *invocation) sampling(m model, cfg rl.Config) rl.Config {
	in.boundCache(m, &cfg.Sampling)
	cfg.Sampling.Stop = m.stopTokens()
	cfg.Decode = func(ids []int) string { return codec.Decode(m.tokens, nil, ids) }
	cfg.Timeout = 0 // the reward command has a limit of its own, for each answer
	return cfg
}

func (in *invocation) report(tasks int, before, after rl.Evaluation) {
	if tasks == 0 {
		return
	}
	in.logf("standard errors: greedy %.3f -> %.3f, sampled %.3f -> %.3f\n", before.Greedy.StdErr, after.Greedy.StdErr, before.Mean.StdErr, after.Mean.StdErr)
	if k := len(after.Pass); k > 1 {
		in.printf("pass@%d: %.3f -> %.3f\n", k, before.Pass[k-1].Value, after.Pass[k-1].Value)
	}
	in.printf("greedy, on %d held-out prompts: %.3f -> %.3f\n", tasks, before.Greedy.Value, after.Greedy.Value)
	in.printf("held-out reward: %.2f -> %.2f\n", before.Mean.Value, after.Mean.Value)
}
