package main

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
)

// need is memory that a command cannot do without. The figures are lower bounds, so
// that no run is refused that would have fitted.
type need struct {
	bytes      float64
	what, flag string // flag lowers it
}

const float32Bytes = 4

// checkMemory refuses work that the host cannot hold, for which Go would end the
// process. A GPU reports a lack of memory itself.
func (in *invocation) checkMemory(needs ...need) error {
	var total float64
	for _, n := range needs {
		total += n.bytes
	}
	available := float64(nn.HostMemory())
	if total <= available || in.onGPU() {
		return nil
	}
	largest := slices.MaxFunc(needs, func(a, b need) int { return cmp.Compare(a.bytes, b.bytes) })
	return fmt.Errorf("this needs at least %.1f GiB of memory, but the machine allows %.1f GiB; %.1f GiB are for %s: %s",
		total/(1<<30), available/(1<<30), largest.bytes/(1<<30), largest.what, largest.flag)
}

// shape is the sizes of a model that decide its memory.
type shape struct{ layers, hidden, feedForward, query, keyValue, embeddings float64 }

func shapeOf(c nn.Config) shape {
	headDim := cmp.Or(c.HeadDim, c.Hidden/max(c.Heads, 1))
	s := shape{
		layers: float64(c.Layers), hidden: float64(c.Hidden), feedForward: 3 * float64(c.FeedForward), embeddings: 2 * float64(c.Vocab),
		query: float64(c.Heads * headDim), keyValue: 2 * float64(cmp.Or(c.KVHeads, c.Heads)*headDim),
	}
	if c.TiedHead {
		s.embeddings /= 2
	}
	return s
}

func (s shape) weightBytes() float64 {
	return float32Bytes * s.hidden * (s.embeddings + s.layers*(2*s.query+s.keyValue+s.feedForward))
}

// fullTrainingNeed is that of the weights, their gradient and AdamW's two moments.
func fullTrainingNeed(c nn.Config, flag string) need {
	return need{4 * shapeOf(c).weightBytes(), "the weights and their optimiser", flag}
}

// trainingNeeds are those of passes over so many rows.
func (m model) trainingNeeds(rows int, rowsFlag string) []need {
	s, weights := shapeOf(m.Config()), fullTrainingNeed(m.Config(), "use -lora, or a smaller model")
	stored := 1.0 // the size of frozen weights and activations, against float32
	if m.Device() != (ops.Device{}) {
		stored = 0.5
	}
	if _, adapted := m.Adapter(); adapted {
		weights = need{stored * s.weightBytes(), "the weights", "choose a smaller -model"}
	}
	layer := s.hidden + s.query + s.keyValue + s.feedForward*2/3 // what a layer keeps of a row for the backward pass
	activations := need{float32Bytes * float64(rows) * s.layers * layer, "the activations", "lower " + rowsFlag + ", or use -recompute"}
	if m.recompute {
		activations.bytes, activations.flag = float32Bytes*float64(rows)*(layer+s.layers*s.hidden), "lower "+rowsFlag
	}
	activations.bytes *= stored
	return []need{weights, activations}
}

// boundCache keeps the key-value cache to a third of the host's memory, unless -cache-tokens
// says otherwise. Completions that do not fit wait their turn, and come out the same.
func (in *invocation) boundCache(m model, cfg *nn.GeneratorConfig) {
	if s := shapeOf(m.Config()); cfg.CacheTokens == 0 && !in.onGPU() {
		fitting := float64(nn.HostMemory()) / 3 / (float32Bytes * s.layers * s.keyValue)
		cfg.CacheTokens = max(int(min(fitting, many)), 2*m.Config().Context)
	}
}
