package rl_test

import (
	"context"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"slices"

	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/rl"
	"github.com/logitless/logitless/train"
)

// recipe sets up a variant of the plain trainer, whose model is to repeat its prompt.
type recipe func(policy *nn.Model, cfg *rl.Config, experiment *rl.Experiment)

var repeats = rl.NewReward("repeats", func(s rl.Sample) float64 {
	if s.Tokens[0] == s.Task.Prompt[0] {
		return 1
	}
	return 0
})

// follow trains by a recipe in one go, and again with a break, and prints the reward that both end with.
func follow(r recipe) {
	run := func(dir string, steps int) (rl.Evaluation, []float32) {
		policy, cfg := tinyModel(), rl.Default()
		cfg.Sampling.MaxTokens, cfg.Optimizer.Rate = 2, 3e-3
		tasks := []rl.Task{{Prompt: []int{0}}, {Prompt: []int{1}}, {Prompt: []int{2}}, {Prompt: []int{3}}}
		experiment := rl.Experiment{Tasks: tasks, HeldOut: slices.Clone(tasks), Rewards: []rl.Reward{repeats}}
		r(policy, &cfg, &experiment)
		trainer, err := rl.New(policy, cfg)
		check(err)
		_, after, err := trainer.Run(context.Background(), experiment, rl.Schedule{Steps: steps, Dir: dir, Resume: dir != ""})
		check(err)
		head, err := policy.Weight("lm_head.weight")
		check(err)
		return after, head.Float32s()
	}
	dir, err := os.MkdirTemp("", "run")
	check(err)
	defer func() { check(os.RemoveAll(dir)) }()
	after, unbroken := run("", 120)
	run(dir, 35)
	if _, resumed := run(dir, 120); !slices.Equal(unbroken, resumed) {
		log.Print("the resumed run differs")
		return
	}
	fmt.Println("greedy reward:", after.Greedy.Value)
}

// REINFORCE needs one sample of each task, and compares it with the step's mean.
func Example_reinforce() {
	follow(func(_ *nn.Model, cfg *rl.Config, experiment *rl.Experiment) {
		cfg.GroupSize, experiment.Prompts = 1, 64
		cfg.Advantages = func(groups [][]rl.Sample) error {
			var baseline float64
			for _, group := range groups {
				baseline += group[0].Reward / float64(len(groups))
			}
			for _, group := range groups {
				group[0].Advantages = []float64{group[0].Reward - baseline}
			}
			return nil
		}
	})
	// Output: greedy reward: 1
}

// A process reward judges each token by itself.
func Example_processReward() {
	follow(func(_ *nn.Model, cfg *rl.Config, _ *rl.Experiment) {
		cfg.Advantages = func(groups [][]rl.Sample) error {
			for _, group := range groups {
				for i, s := range group {
					group[i].Advantages = slices.Repeat([]float64{-1}, len(s.Tokens))
					if at := slices.Index(s.Tokens, s.Task.Prompt[0]); at >= 0 {
						group[i].Advantages[at] = 1
					}
				}
			}
			return nil
		}
	})
	// Output: greedy reward: 1
}

// In multiple choice, the draw and the loss touch only the candidates' rows of the head.
func Example_candidates() {
	follow(func(_ *nn.Model, _ *rl.Config, experiment *rl.Experiment) {
		for i, task := range experiment.Tasks {
			experiment.Tasks[i].Candidates = []int{task.Prompt[0], (task.Prompt[0] + 1) % 4}
		}
		experiment.HeldOut = experiment.Tasks
	})
	// Output: greedy reward: 1
}

// A curriculum draws a task the more rarely, the better its last group was.
func Example_curriculum() {
	follow(func(_ *nn.Model, _ *rl.Config, experiment *rl.Experiment) {
		solved := make([]float64, 4)
		next := func(r *rand.Rand) rl.Task {
			id := r.IntN(len(solved))
			for r.Float64() < 0.9*solved[id] {
				id = r.IntN(len(solved))
			}
			return rl.Task{ID: id, Prompt: []int{id}}
		}
		observe := func(group []rl.Sample) {
			id := group[0].Task.ID
			solved[id] = 0
			for _, s := range group {
				solved[id] += s.Reward / float64(len(group))
			}
		}
		experiment.Tasks = nil
		experiment.Source = &rl.Source{Next: next, Observe: observe, State: train.Keep(&solved)}
	})
	// Output: greedy reward: 1
}

// A reference that follows the policy damps each step without holding the policy near its start.
func Example_movingReference() {
	follow(func(_ *nn.Model, cfg *rl.Config, _ *rl.Experiment) {
		cfg.Loss.Beta, cfg.ReferenceEvery = 0.5, 10
	})
	// Output: greedy reward: 1
}

// With a teacher as the reference and no advantages, the KL term alone trains: on-policy distillation.
func Example_teacher() {
	teacher := tinyModel()
	var lessons train.Examples
	for id := range 4 {
		lessons = append(lessons, train.Example{IDs: []int{id, id, id}})
	}
	_, _, err := train.Fit(context.Background(), teacher, lessons, train.Config{}, train.Schedule{Steps: 200})
	check(err)
	follow(func(_ *nn.Model, cfg *rl.Config, _ *rl.Experiment) {
		cfg.Reference, cfg.Loss.Beta = teacher, 1
		cfg.Advantages = func(groups [][]rl.Sample) error {
			for _, group := range groups {
				for i := range group {
					group[i].Advantages = []float64{0}
				}
			}
			return nil
		}
	})
	// Output: greedy reward: 1
}
