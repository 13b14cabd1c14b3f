package main

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/logitless/logitless/examples/toygpt/internal/codec"
	"github.com/logitless/logitless/nn"
)

// modelSource is the model that training starts from: a checkpoint, or else the design of a new one.
type modelSource struct {
	name      string
	lora      nn.LoRA
	recompute bool

	tokenizer codec.Builtin
	config    nn.Config
}

func (s *modelSource) declare(in *invocation) {
	in.flags.StringVar(&s.name, "model", "", "the model to start from: "+modelUsage)
	in.flags.BoolVar(&s.recompute, "recompute", false, "compute each layer again in the backward pass, which saves memory")
	in.count(&s.lora.Rank, "lora", 0, 4096, "train a LoRA adapter of this rank, and leave the model's own weights as they are")
	in.amount(&s.lora.Alpha, "lora-alpha", "the adapter is scaled by this over its rank (default twice the rank)")
	targets := in.flags.String("lora-targets", "", "the `layers` to adapt, such as q_proj,v_proj (default every linear layer)")
	in.needs("-model beside it", func() bool { return s.name != "" }, "lora")
	in.needs("-lora beside it", func() bool { return s.lora.Rank > 0 }, "lora-alpha", "lora-targets")
	in.then = append(in.then, func() error {
		s.lora.Alpha = cmp.Or(s.lora.Alpha, 2*float64(s.lora.Rank))
		s.lora.Targets = strings.Fields(strings.ReplaceAll(*targets, ",", " "))
		return nil
	})
}

// declareNew adds the flags that design a model, for a command that needs no -model.
func (s *modelSource) declareNew(in *invocation) {
	s.config = nn.Config{Layers: 4, Hidden: 128, Heads: 4, Context: 128, TiedHead: true}
	c := &s.config
	choose(in, &s.tokenizer, "tokenizer", "bytes", codec.Builtins, "new model: its tokens")
	in.count(&c.Layers, "layers", 1, 128, "new model: layers")
	in.count(&c.Hidden, "hidden", 2, 8192, "new model: hidden size")
	in.count(&c.Heads, "heads", 1, 256, "new model: attention heads")
	in.count(&c.KVHeads, "kv-heads", 0, 256, "new model: key-value heads (default as many as -heads)")
	in.count(&c.FeedForward, "feed-forward", 0, 32768, "new model: feed-forward size (default 8/3 of -hidden, rounded up to a multiple of 32)")
	in.count(&c.Context, "context", 2, 1<<17, "new model: the most tokens in a sequence")
	in.flags.BoolVar(&c.TiedHead, "tied", c.TiedHead, "new model: the head shares the embedding's weights")
	in.needs("none beside -model, whose checkpoint decides it", func() bool { return s.name == "" },
		"tokenizer", "layers", "hidden", "heads", "kv-heads", "feed-forward", "context", "tied")
}

func (s modelSource) open(in *invocation, seed int64) (m model, err error) {
	if s.name == "" {
		m, err = s.create(in, seed)
	} else {
		m, err = in.loadWithTokenizer(s.name)
	}
	if err != nil {
		return m, err
	}
	m.recompute = s.recompute
	m.SetRecompute(s.recompute)
	return m, s.adapt(in, m, seed)
}

func (s modelSource) create(in *invocation, seed int64) (m model, err error) {
	cfg := s.config
	cfg.Vocab, cfg.EndTokens = s.tokenizer.Vocab, []int{s.tokenizer.Vocab - 1}
	cfg.FeedForward = cmp.Or(cfg.FeedForward, (cfg.Hidden*8/3+31)/32*32)
	m = model{tokens: s.tokenizer}
	if err := in.checkMemory(fullTrainingNeed(cfg, "lower -layers, -hidden or -feed-forward")); err != nil {
		return m, err
	}
	if m.Model, err = nn.New(cfg, in.device, seed); err != nil {
		return m, err
	}
	if cfg.Hidden%cfg.Heads != 0 {
		in.warnf("-heads %d does not divide -hidden %d, so transformers will refuse the checkpoint", cfg.Heads, cfg.Hidden)
	}
	m.Metadata[tokenizerKey] = s.tokenizer.Name
	return m, nil
}

// adapt adds the adapter of -lora. One that came with the model goes on training.
func (s modelSource) adapt(in *invocation, m model, seed int64) error {
	switch loaded, has := m.Adapter(); {
	case s.lora.Rank == 0:
		return nil
	case !has:
		s.lora.Seed = seed
		return m.AddLoRA(s.lora)
	case loaded.Rank != s.lora.Rank || in.given("lora-alpha") || in.given("lora-targets"):
		return fmt.Errorf("%s is already an adapter, of rank %d: leave out the -lora flags to train it further, or run toygpt merge first", s.name, loaded.Rank)
	}
	return nil
}
