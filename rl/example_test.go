package rl_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/logitless/logitless/cispo"
	"github.com/logitless/logitless/models"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
	"github.com/logitless/logitless/rl"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func tinyModel() *nn.Model {
	model, err := nn.Build(models.Llama{Vocab: 4, Hidden: 16, FeedForward: 16, Layers: 1, Heads: 1,
		Context: 4}, ops.Device{}, 1)
	check(err)
	return model
}

// A new model learns to repeat its prompt.
func Example() {
	ctx, policy := context.Background(), tinyModel()
	tasks := []rl.Task{{Prompt: []int{0}}, {Prompt: []int{1}}, {Prompt: []int{2}}, {Prompt: []int{3}}}
	reward := rl.NewReward("repeats", func(s rl.Sample) float64 {
		if s.Tokens[0] == s.Task.Prompt[0] {
			return 1
		}
		return 0
	})

	cfg := rl.Default()
	cfg.Loss = cispo.Default().GRPO()
	cfg.Sampling.MaxTokens, cfg.Optimizer.Rate = 1, 3e-3
	trainer, err := rl.New(policy, cfg)
	check(err)
	for range 50 {
		_, err := trainer.Step(ctx, tasks, reward)
		check(err)
	}
	evaluation, err := trainer.Evaluate(ctx, tasks, 8, reward)
	check(err)
	fmt.Println("greedy reward:", evaluation.Greedy.Value)
	// Output: greedy reward: 1
}

func ExampleTrainer_Run() {
	dir, err := os.MkdirTemp("", "run")
	check(err)
	defer func() { check(os.RemoveAll(dir)) }()
	cfg := rl.Default()
	cfg.Sampling.MaxTokens = 2
	trainer, err := rl.New(tinyModel(), cfg)
	check(err)
	ctx := context.Background()
	tasks := []rl.Task{{Prompt: []int{0}}, {Prompt: []int{1}}}
	heldOut := []rl.Task{{Prompt: []int{2}}}
	reward := rl.NewReward("sum", func(s rl.Sample) float64 { return float64(s.Tokens[0]+s.Tokens[1]) / 6 })

	experiment := rl.Experiment{
		Tasks: tasks, HeldOut: heldOut, Rewards: []rl.Reward{reward},
		Prompts: 8, EvalEvery: 10, EvalSamples: 4,
		OnWarning: func(message string) { log.Print(message) },
	}
	schedule := rl.Schedule{Steps: 20, Rate: rl.Cosine(1e-2, 5, 20), Dir: dir, SaveEvery: 10, Resume: true}
	before, after, err := trainer.Run(ctx, experiment, schedule)
	check(err)
	fmt.Println("better:", after.Mean.Value > before.Mean.Value, "greedy:", after.Greedy.Value)
	// Output: better: true greedy: 1
}

func ExampleTrainer_Update() {
	trainer, err := rl.New(tinyModel(), rl.Default())
	check(err)
	task := rl.Task{Prompt: []int{1, 2}}
	group := []rl.Sample{
		{Task: task, Tokens: []int{3, 0}, Reward: 1},
		{Task: task, Tokens: []int{1}, Reward: 0},
	}
	metrics, err := trainer.Update([][]rl.Sample{group})
	check(err)
	fmt.Printf("reward %.1f, length %.1f, loss %.3f\n", metrics["reward"], metrics["length"], metrics["loss"])
	// Output: reward 0.5, length 1.5, loss -0.236
}
