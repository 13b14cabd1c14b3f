package main

import (
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/logitless/logitless/bench/internal/whole"
	"github.com/logitless/logitless/models"
	"github.com/logitless/logitless/rl"
)

// workload is a model and the size of a step. The peer reads it as JSON.
type workload struct {
	Name                                      string
	Model                                     whole.Shape
	Rank                                      int // of LoRA, or 0
	Prompts, PromptTokens, MaxTokens, StopGap int
	EqualGroups                               int // of every 8, whose rewards are equal
}

const groupSize = 8

func shape(vocab, hidden, feedForward, layers, heads, kvHeads int) whole.Shape {
	return whole.Shape{Llama: models.Llama{
		Vocab: vocab, Hidden: hidden, FeedForward: feedForward, Layers: layers, Heads: heads, KVHeads: kvHeads,
		Context: 8192, TiedHead: true,
	}}
}

var (
	qwen = shape(151936, 896, 4864, 24, 14, 2)
	smol = shape(49152, 576, 1536, 30, 9, 3)

	workloads = []workload{
		{"qwen", qwen, 0, 16, 256, 256, 128, 3},
		{"qwen-lora", qwen, 16, 16, 256, 256, 128, 3},
		{"qwen-long", qwen, 0, 4, 1024, 1024, 512, 3},
		{"smol", smol, 0, 16, 256, 256, 128, 3},
		{"toy", shape(50257, 384, 1024, 6, 6, 6), 0, 16, 256, 256, 128, 3},
		{"smol-short", smol, 0, 4, 64, 48, 128, 0},
		{"smol-lora-short", smol, 16, 4, 64, 48, 128, 0},
		{"hybrid-short", whole.Hybrid, 0, 1, 64, 48, 128, 0},
		{"tiny-short", shape(512, 32, 64, 2, 2, 1), 0, 4, 64, 48, 128, 0},
	}
)

func workloadNames() (names []string) {
	for _, w := range workloads {
		names = append(names, w.Name)
	}
	return names
}

func workloadNamed(name string) (workload, bool) {
	if i := slices.Index(workloadNames(), name); i >= 0 {
		return workloads[i], true
	}
	return workload{}, false
}

// tokenBudget is 0, for the default, unless the row is about a laptop's memory: then it holds one group.
func (w workload) tokenBudget() int {
	if w.Rank == 0 || !strings.HasSuffix(w.Name, "-short") {
		return 0
	}
	return w.PromptTokens + groupSize*w.MaxTokens
}

func (w workload) tasks(random *rand.Rand) []rl.Task {
	tasks := make([]rl.Task, w.Prompts)
	for i := range tasks {
		tasks[i] = rl.Task{ID: i, Prompt: whole.IDs(random, w.PromptTokens, w.Model.Vocab)}
	}
	return tasks
}

// rewardsDiffer spreads the equal groups evenly. The peer repeats it.
func (w workload) rewardsDiffer(group int) bool { return (group+1)*w.EqualGroups%8 >= w.EqualGroups }

func (w workload) weights() float64 { return w.Model.Weights() }
