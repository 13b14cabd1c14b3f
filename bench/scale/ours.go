package main

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/logitless/logitless/bench/internal/whole"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
	"github.com/logitless/logitless/rl"
)

const (
	groupSize    = 8
	warmUpTokens = 256
)

// outcome is that of one run of a row.
type outcome struct {
	seconds, tokens float64
	bytes           float64 // that the device holds afterwards
	lengths         [][]int // of each prompt's completions
}

// work does one run, with completions of at most so many tokens.
type work func(maxTokens int) (outcome, error)

// measure returns the run of median time.
func (r row) measure(on ops.Device, repeats int) (outcome, error) {
	model, err := whole.Build(r.Model, r.rank, on)
	if err != nil {
		return outcome{}, err
	}
	prepare := map[string]func(*nn.Model) (work, error){
		"sample": r.generation, "decode": r.generation, "step": r.reinforcement, "train": r.supervision,
	}
	once, err := prepare[r.Kind](model)
	if err != nil {
		return outcome{}, err
	}
	if _, err := once(min(r.MaxTokens, warmUpTokens)); err != nil {
		return outcome{}, err
	}
	runs := make([]outcome, repeats)
	for i := range runs {
		if runs[i], err = once(r.MaxTokens); err != nil {
			return outcome{}, err
		}
		runs[i].bytes = float64(on.Stats().InUse)
	}
	slices.SortFunc(runs, func(a, b outcome) int { return cmp.Compare(a.seconds, b.seconds) })
	return runs[repeats/2], nil
}

func (r row) stopTokens() []int { return whole.StopTokens(r.Model.Vocab, max(1, r.MaxTokens/2)) }

func (r row) generation(model *nn.Model) (work, error) {
	cfg := nn.GeneratorConfig{MaxTokens: r.MaxTokens, Temperature: 1}
	group := 1
	if r.Kind == "sample" {
		cfg.Stop = r.stopTokens()
		group = groupSize
	}
	generator, err := nn.NewGenerator(model, cfg)
	random := rand.New(rand.NewPCG(0, 0))
	return func(maxTokens int) (o outcome, err error) {
		requests := make([]nn.Request, r.Count)
		for i := range requests {
			requests[i] = nn.Request{Prompt: whole.IDs(random, r.Tokens, r.Model.Vocab), MaxTokens: maxTokens}
			for range group {
				requests[i].Seeds = append(requests[i].Seeds, random.Int64())
			}
		}
		var completions []nn.Completion
		o.seconds, err = whole.Timed(func() (err error) {
			completions, err = generator.Generate(requests)
			return err
		})
		o.lengths = make([][]int, r.Count)
		for i, c := range completions {
			o.lengths[i/group] = append(o.lengths[i/group], len(c.Tokens))
			o.tokens += float64(len(c.Tokens))
		}
		return o, err
	}, err
}

func (r row) reinforcement(model *nn.Model) (work, error) {
	cfg := rl.Default()
	cfg.GroupSize = groupSize
	cfg.Sampling.MaxTokens = r.MaxTokens
	cfg.Sampling.Stop = r.stopTokens()
	trainer, err := rl.New(model, cfg)
	random := rand.New(rand.NewPCG(0, 0))
	reward := rl.NewReward("random", func(s rl.Sample) float64 {
		if s.Task.ID%8 >= 5 {
			return 0
		}
		return rand.Float64()
	})
	return func(maxTokens int) (outcome, error) {
		tasks := make([]rl.Task, r.Count)
		for i := range tasks {
			tasks[i] = rl.Task{ID: i, Prompt: whole.IDs(random, r.Tokens, r.Model.Vocab), MaxTokens: maxTokens}
		}
		metrics, err := trainer.Step(context.Background(), tasks, reward)
		if err == nil && metrics["drift"] != 0 {
			err = fmt.Errorf("the trainer's log-probabilities differ from the sampler's by %g", metrics["drift"])
		}
		return outcome{seconds: metrics["time/step"], tokens: metrics["tokens"]}, err
	}, err
}

func (r row) supervision(model *nn.Model) (work, error) {
	s, err := whole.NewSupervised(model, r.Count, r.Tokens)
	return func(int) (outcome, error) {
		seconds, err := whole.Timed(s.Step)
		return outcome{seconds: seconds, tokens: float64(r.Count * r.Tokens)}, err
	}, err
}
