package nn_test

import (
	"context"
	"fmt"
	"slices"

	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
)

func untrained() *nn.Model {
	cfg := nn.Config{Vocab: 8, Hidden: 16, FeedForward: 32, Layers: 1, Heads: 2, Context: 16}
	return must(nn.New(cfg, ops.Device{}, 1))
}

func ExamplePaused() {
	model, prompt, reply := untrained(), []int{1, 2, 3}, []int{7, 7}

	generator := must(nn.NewGenerator(model, nn.GeneratorConfig{MaxTokens: 4, Temperature: 1}))
	first := must(generator.Generate([]nn.Request{{Prompt: prompt, Seeds: []int64{1}, Pause: true}}))[0]
	text := slices.Concat(prompt, first.Tokens, reply)
	second := must(generator.Generate([]nn.Request{{Prompt: text, Seeds: []int64{2}, Resume: first.Paused}}))[0]

	afresh := must(generator.Generate([]nn.Request{{Prompt: text, Seeds: []int64{2}}}))[0]
	fmt.Println(slices.Equal(second.Tokens, afresh.Tokens), slices.Equal(second.LogProbs, afresh.LogProbs))
	// Output: true true
}

func ExampleModel_Score() {
	model := untrained()
	question := nn.ScoreRequest{Prompt: []int{1, 2, 3}, Choices: [][]int{{4}, {5, 6}}}
	for _, score := range must(model.Score(context.Background(), []nn.ScoreRequest{question})) {
		fmt.Printf("%d tokens: %.0f\n", len(score.LogProbs), score.Sum)
	}
	// Output:
	// 1 tokens: -2
	// 2 tokens: -4
}
