package rl_test

import (
	"context"
	"fmt"

	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
	"github.com/logitless/logitless/rl"
	"github.com/logitless/logitless/tokenizer"
	"github.com/logitless/logitless/tokenizer/builtin"
)

// game is one episode of guessing a digit, in two tries.
type game struct {
	secret  string
	guesses int
}

func newGame(_ context.Context, _ int64, task rl.Task) (rl.Episode, error) {
	return &game{secret: task.Answer}, nil
}

func (g *game) Respond(_ context.Context, turn rl.Turn) (rl.Response, error) {
	g.guesses++
	hint := tokenizer.Message{Role: "user", Content: "lower"}
	switch guess := turn.Last().Content; {
	case guess == g.secret:
		return rl.Response{Reward: new(1.0)}, nil
	case g.guesses == 2:
		return rl.Response{Reward: new(0.0)}, nil
	case guess < g.secret:
		hint.Content = "higher"
	}
	return rl.Response{Messages: []tokenizer.Message{hint}}, nil
}

func (g *game) Close() error { return nil }

func must[T any](v T, err error) T {
	check(err)
	return v
}

// gameTasks look alike to the model, which may say 1, 2 or 3.
func gameTasks(tok *tokenizer.Tokenizer) (tasks []rl.Task) {
	chat := &rl.Chat{Messages: []tokenizer.Message{{Role: "user", Content: "?"}}}
	prompt := must(tok.EncodeChat(chat.Messages, chat.Options))
	digits := must(tok.Encode("123", tokenizer.Bare))
	for id, secret := range []string{"1", "2", "3"} {
		tasks = append(tasks, rl.Task{ID: id, Prompt: prompt, Chat: chat, Answer: secret, Candidates: digits})
	}
	return tasks
}

func chatModel(tok *tokenizer.Tokenizer, context int) *nn.Model {
	cfg := nn.Config{Vocab: tok.Size(), Hidden: 16, FeedForward: 32, Layers: 1, Heads: 2, Context: context}
	return must(nn.New(cfg, ops.Device{}, 1))
}

// The only way to win every game is to guess 2, and then to follow the hint.
func ExampleEpisodes() {
	tok := must(must(builtin.Named("bytes")).WithChat())
	tasks := gameTasks(tok)

	cfg := rl.Default()
	cfg.Tokenizer, cfg.Episodes = tok, newGame
	cfg.GroupSize, cfg.Optimizer.Rate, cfg.Loss.EntropyBonus = 16, 1e-2, 0.1
	trainer := must(rl.New(chatModel(tok, 128), cfg))
	experiment := rl.Experiment{Tasks: tasks, HeldOut: tasks, Prompts: 3}
	before, after, err := trainer.Run(context.Background(), experiment, rl.Schedule{Steps: 100})
	check(err)
	fmt.Println("wins every game before:", before.Greedy.Value == 1, "and after:", after.Greedy.Value == 1)
	// Output: wins every game before: false and after: true
}
