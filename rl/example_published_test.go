package rl_test

import (
	"context"
	"fmt"

	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
	"github.com/logitless/logitless/rl"
	"github.com/logitless/logitless/tokenizer"
)

// An adapter teaches a published chat model to answer briefly. The model is downloaded
// if it is not cached, so the tests compile this example and do not run it.
func Example_publishedModel() {
	const name = "HuggingFaceTB/SmolLM2-135M-Instruct"
	policy, err := nn.Load(name, ops.Device{})
	check(err)
	check(policy.AddLoRA(nn.LoRA{Rank: 8}))
	tok, err := tokenizer.Load(name)
	check(err)

	var tasks []rl.Task
	for _, question := range []string{"What is the capital of Peru?", "What do bees make?"} {
		prompt, err := tok.EncodeChat([]tokenizer.Message{{Role: "user", Content: question}}, tokenizer.ChatOptions{})
		check(err)
		tasks = append(tasks, rl.Task{Prompt: prompt})
	}
	brevity := rl.NewReward("brevity", func(s rl.Sample) float64 { return -float64(len(s.Text)) })

	cfg := rl.Default()
	cfg.Sampling.MaxTokens, cfg.Optimizer.Rate = 16, 1e-3
	cfg.Decode = func(ids []int) string { return tok.Decode(ids) }
	trainer, err := rl.New(policy, cfg)
	check(err)
	for range 10 {
		metrics, err := trainer.Step(context.Background(), tasks, brevity)
		check(err)
		fmt.Printf("%.0f characters\n", -metrics["reward"])
	}
	check(policy.Save("brief", nn.SaveConfig{}))
}
