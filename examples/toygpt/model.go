package main

import (
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
)

// modelSource is a checkpoint to start from, or else the design of a new model.
type modelSource struct {
	dir       string
	tokenizer tokenizer
	config    nn.Config
}

func (m *modelSource) declare(in *invocation) {
	m.config = nn.Config{Layers: 4, Hidden: 128, Heads: 4, Context: 128, TiedHead: true}
	c := &m.config
	in.flags.StringVar(&m.dir, "model", "", "checkpoint `folder` to start from, in place of a new model")
	choose(in, &m.tokenizer, "tokenizer", "bytes", tokenizers, "new model: its tokens")
	in.count(&c.Layers, "layers", 1, 128, "new model: layers")
	in.count(&c.Hidden, "hidden", 2, 8192, "new model: hidden size")
	in.count(&c.Heads, "heads", 1, 256, "new model: attention heads")
	in.count(&c.KVHeads, "kv-heads", 0, 256, "new model: key-value heads (default as many as -heads)")
	in.count(&c.FeedForward, "feed-forward", 0, 32768, "new model: feed-forward size (default 8/3 of -hidden, rounded up to a multiple of 32)")
	in.count(&c.Context, "context", 2, 1<<17, "new model: the most tokens in a sequence")
	in.flags.BoolVar(&c.TiedHead, "tied", c.TiedHead, "new model: the head shares the embedding's weights")
	for _, name := range []string{"tokenizer", "layers", "hidden", "heads", "kv-heads", "feed-forward", "context", "tied"} {
		in.check(name, "none beside -model, whose checkpoint decides it", func() bool { return m.dir == "" || !in.given(name) })
	}
}

func (m modelSource) open(device ops.Device, seed int64) (*nn.Model, tokenizer, error) {
	if m.dir != "" {
		model, err := nn.Load(m.dir, device)
		if err != nil {
			return nil, tokenizer{}, err
		}
		t, err := tokenizerOf(model)
		return model, t, err
	}
	cfg := m.config
	cfg.Vocab, cfg.EndTokens = m.tokenizer.end+1, []int{m.tokenizer.end}
	if cfg.FeedForward == 0 {
		cfg.FeedForward = (cfg.Hidden*8/3 + 31) / 32 * 32
	}
	model, err := nn.New(cfg, device, seed)
	if err != nil {
		return nil, tokenizer{}, err
	}
	model.Metadata[tokenizerKey] = m.tokenizer.name
	return model, m.tokenizer, nil
}
