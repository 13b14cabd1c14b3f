// Tool teaches a new model to use a tool, in episodes of several turns.
//
// A task is a name, and its answer is the digit that a directory has for that name.
// Every task has a directory of its own, which the model cannot see. It has to ask:
//
//	:b   the prompt
//	b?   the model calls the tool
//	3    the tool replies
//	3.   the model answers
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"os"
	"strings"

	"github.com/logitless/logitless/models"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
	"github.com/logitless/logitless/rl"
)

// Each character is a token. The last two end a turn.
const (
	names, digits = "abcd", "0123"
	vocabulary    = names + digits + ":?."
)

func encode(text string) (tokens []int) {
	for _, c := range text {
		tokens = append(tokens, strings.IndexRune(vocabulary, c))
	}
	return tokens
}

func decode(tokens []int) (text string) {
	for _, token := range tokens {
		text += vocabulary[token : token+1]
	}
	return text
}

// directories holds the digit of each name, by Task.ID.
type directories []map[string]string

func makeTasks(n int) (tasks []rl.Task, all directories) {
	r := rand.New(rand.NewPCG(1, 1))
	for id := range n {
		directory := map[string]string{}
		for _, name := range names {
			directory[string(name)] = string(digits[r.IntN(len(digits))])
		}
		name := string(names[r.IntN(len(names))])
		tasks = append(tasks, rl.Task{ID: id, Prompt: encode(":" + name), Answer: directory[name]})
		all = append(all, directory)
	}
	return tasks, all
}

// lookUp is the tool. Any turn but a name with a question mark ends the episode.
func (d directories) lookUp(_ context.Context, episodes []rl.Sample) ([][]int, error) {
	replies := make([][]int, len(episodes))
	for i, e := range episodes {
		if name, asks := strings.CutSuffix(decode(e.LastTurn()), "?"); asks {
			replies[i] = encode(d[e.Task.ID][name])
		}
	}
	return replies, nil
}

// asked pays for the right call. Without it, the model would settle for a guess.
func asked(s rl.Sample) float64 {
	return half(strings.HasPrefix(decode(s.Tokens), decode(s.Task.Prompt[1:])+"?"))
}

func answered(s rl.Sample) float64 { return half(decode(s.LastTurn()) == s.Task.Answer+".") }

func half(right bool) float64 {
	if right {
		return 0.5
	}
	return 0
}

func train(ctx context.Context, out io.Writer) error {
	design := models.Llama{
		Vocab: len(vocabulary), Hidden: 32, FeedForward: 64, Layers: 2, Heads: 2, Context: 16, TiedHead: true,
	}
	policy, err := nn.Build(design, ops.Device{}, 1)
	if err != nil {
		return err
	}
	tasks, directories := makeTasks(1200)

	cfg := rl.Default()
	cfg.Environment = directories.lookUp
	cfg.MaxTurns = 3
	cfg.Sampling.MaxTokens = 2
	cfg.Sampling.Stop = encode("?.")
	cfg.GroupSize = 16
	cfg.Optimizer.Rate = 2e-3
	cfg.Loss.EntropyBonus = 0.05
	trainer, err := rl.New(policy, cfg)
	if err != nil {
		return err
	}
	experiment := rl.Experiment{
		Tasks: tasks[:1000], HeldOut: tasks[1000:], Prompts: 16,
		Rewards: []rl.Reward{rl.NewReward("asked", asked), rl.NewReward("answered", answered)},
	}
	before, after, err := trainer.Run(ctx, experiment, rl.Schedule{Steps: 300, OnStep: func(m rl.Metrics) (err error) {
		if int(m["step"])%50 == 0 {
			_, err = fmt.Fprintf(out, "step %3.0f  asked %.2f  answered %.2f\n",
				m["step"], m["reward/asked"], m["reward/answered"])
		}
		return err
	}})
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(out, "held-out greedy reward: %.2f -> %.2f\n", before.Greedy.Value, after.Greedy.Value)
	return err
}

func main() {
	if err := train(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}
