package main

import (
	"cmp"
	"context"
	"hash/crc32"
	"math/rand/v2"
	"runtime"
	"slices"

	"github.com/logitless/logitless/bench/internal/whole"
	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/rl"
)

const warmUpSteps = 2

// ours adds the row of package rl, and that of the limit for the same tokens.
func (s *settings) ours(w workload, on device, r *report) error {
	bandwidth := s.peakBandwidth(w)
	if s.device == "cpu" {
		resetPeakMemory()
	}
	model, err := whole.Build(w.Model, w.Rank, on.Device)
	if err != nil {
		return err
	}
	if len(r.notes) == 0 {
		if err := w.firstToken(model, on, r); err != nil {
			return err
		}
	}
	cfg := rl.Default()
	cfg.GroupSize = groupSize
	cfg.TokenBudget = cmp.Or(s.tokenBudget, w.tokenBudget(), cfg.TokenBudget)
	cfg.Sampling.MaxTokens = w.MaxTokens
	cfg.Sampling.Stop = whole.StopTokens(w.Model.Vocab, w.StopGap)
	trainer, err := rl.New(model, cfg)
	if err != nil {
		return err
	}
	var steps, limits []phases
	var drift float64
	random := rand.New(rand.NewPCG(0, 0))
	threads := runtime.GOMAXPROCS(slices.Max(s.threads))
	for step := range warmUpSteps + s.steps {
		if step == warmUpSteps {
			runtime.GOMAXPROCS(threads)
		}
		work := tally{workload: w}
		reward := rl.Reward{Name: "random", Weight: 1, Score: work.score}
		metrics, err := trainer.Step(context.Background(), w.tasks(random), reward)
		if err != nil {
			return err
		}
		drift = max(drift, metrics["drift"], -metrics["drift"])
		limits = append(limits, s.limit(work, rates{bandwidth, s.peakOperations(w)}))
		steps = append(steps, phases{
			Generate: metrics["time/sample"], Score: metrics["time/score"], Train: metrics["time/train"],
			Optimize: metrics["time/optimize"], Step: metrics["time/step"],
			Positions: work.positions, Tokens: work.tokens, Bytes: s.memory(on),
		})
	}
	r.row(w.Name, steps[warmUpSteps:])
	r.note("%s: the largest drift of the trainer from the sampler is %g.", w.Name, drift)
	r.row(w.Name+": the limit", limits[warmUpSteps:])
	if s.device == "cpu" {
		sum, err := digest(model)
		r.note("%s: the path is %s, and the digest %08x.", w.Name+r.suffix, on.Stats().Kernel, sum)
		return err
	}
	r.note("%s: the device holds %.0f bytes after step %d, and %.0f after step %d.",
		w.Name, steps[len(steps)/2].Bytes, len(steps)/2+1, steps[len(steps)-1].Bytes, len(steps))
	return nil
}

func digest(model *nn.Model) (sum uint32, err error) {
	for _, name := range model.Trainable() {
		weight, err := model.Weight(name)
		if err != nil {
			return 0, err
		}
		sum = crc32.Update(sum, crc32.IEEETable, kernel.Host(weight.Float32s()).Bytes())
	}
	return sum, nil
}

// firstToken notes how long a process waits for one, loading aside. It draws two, so that decoding starts too.
func (w workload) firstToken(model *nn.Model, on device, r *report) error {
	generator, err := nn.NewGenerator(model, nn.GeneratorConfig{MaxTokens: 2, Temperature: 1})
	if err != nil {
		return err
	}
	defer generator.Release()
	seconds, err := whole.Timed(func() error {
		_, err := generator.Generate([]nn.Request{{Prompt: make([]int, w.PromptTokens), Seeds: []int64{1}}})
		return err
	})
	r.note("%s: opening the device takes %.2f s and the first two tokens %.2f s, with %d kernel compilations.",
		w.Name, on.opening, seconds, on.Stats().Compilations)
	return err
}

// tally counts the work of a step while it gives the rewards.
type tally struct {
	workload
	positions, tokens, trained float64
}

func (t *tally) score(_ context.Context, samples []rl.Sample) ([]float64, error) {
	rewards := make([]float64, len(samples))
	for i, s := range samples {
		n := float64(len(s.Tokens))
		t.positions = max(t.positions, n)
		t.tokens += n
		if t.rewardsDiffer(s.Task.ID) {
			rewards[i] = float64(i % 2)
			t.trained += n + float64(len(s.Task.Prompt))/groupSize
		}
	}
	return rewards, nil
}
