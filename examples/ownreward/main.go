// Ownreward trains a new model on a reward of its own: to count on from a digit.
// The tokens are the digits themselves, and the model is never shown an answer.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"

	"github.com/logitless/logitless/models"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
	"github.com/logitless/logitless/rl"
)

// counting is the share of a completion's digits that are right: 7 8 9 0 after 6.
func counting(s rl.Sample) float64 {
	right := 0
	for i, digit := range s.Tokens {
		if digit == (s.Task.Prompt[0]+i+1)%10 {
			right++
		}
	}
	return float64(right) / float64(len(s.Tokens))
}

func train(ctx context.Context, out io.Writer) error {
	design := models.Llama{Vocab: 10, Hidden: 32, FeedForward: 64, Layers: 2, Heads: 2, Context: 8}
	policy, err := nn.Build(design, ops.Device{}, 1)
	if err != nil {
		return err
	}
	var tasks []rl.Task
	for digit := range 10 {
		tasks = append(tasks, rl.Task{Prompt: []int{digit}})
	}
	reward := rl.NewReward("counting", counting)

	cfg := rl.Default()
	cfg.Sampling.MaxTokens = 4
	cfg.GroupSize = 16
	cfg.Optimizer.Rate = 2e-3
	trainer, err := rl.New(policy, cfg)
	if err != nil {
		return err
	}
	before, err := trainer.Evaluate(ctx, tasks, 16, reward)
	if err != nil {
		return err
	}
	for step := 1; step <= 150; step++ {
		metrics, err := trainer.Step(ctx, tasks, reward)
		if err != nil {
			return err
		}
		if step%25 == 0 {
			_, _ = fmt.Fprintf(out, "step %3d  reward %.2f  entropy %.2f\n", step, metrics["reward"], metrics["entropy"])
		}
	}
	after, err := trainer.Evaluate(ctx, tasks, 16, reward)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(out, "reward: %.2f -> %.2f\n", before.Mean.Value, after.Mean.Value)
	return err
}

func main() {
	if err := train(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}
