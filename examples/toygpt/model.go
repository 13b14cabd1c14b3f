package main

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/logitless/logitless/models"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/tokenizer"
	"github.com/logitless/logitless/tokenizer/builtin"
)

const modelUsage = "a checkpoint's folder, an adapter's folder, or a `name` on the Hugging Face hub"

// model is a network with its tokenizer.
type model struct {
	*nn.Model
	tokens *tokenizer.Tokenizer // nil if it takes only ids
}

var errNoTokenizer = errors.New("the checkpoint has no tokenizer.json, so it takes ids but not text")

// load returns a model without its tokenizer.
func (in *invocation) load(name string) (m model, err error) {
	m.Model, err = nn.LoadContext(in.ctx, name, in.device, downloads(in.stderr))
	return m, err
}

func (in *invocation) loadWithTokenizer(name string) (model, error) {
	m, err := in.load(name)
	if err != nil {
		return m, err
	}
	m.tokens, err = builtin.Load(name)
	if errors.Is(err, fs.ErrNotExist) {
		return m, fmt.Errorf("%s: %w", name, errNoTokenizer)
	}
	return m, err
}

// modelSource is the model that training starts from: a checkpoint, or else the design of a new one.
type modelSource struct {
	name, tokenizer, targets string
	lora                     nn.LoRA
	recompute                bool
	config                   nn.Config
}

func newModelSource(in *invocation) *modelSource {
	s := &modelSource{}
	in.flags.StringVar(&s.name, "model", "", "the model to start from: "+modelUsage)
	in.flags.BoolVar(&s.recompute, "recompute", false, "compute each layer again in the backward pass (default if needed)")
	in.count(&s.lora.Rank, "lora", 0, 4096, "train a LoRA adapter of this rank, and not the model's own weights")
	in.amount(&s.lora.Alpha, "lora-alpha", "the adapter is scaled by this over its rank (default the rank)")
	in.flags.StringVar(&s.targets, "lora-targets", "", "the `layers` to adapt, such as q_proj,v_proj (default all)")
	in.needs("-model beside it", func() bool { return s.name != "" }, "lora")
	in.needs("-lora beside it", func() bool { return s.lora.Rank > 0 }, "lora-alpha", "lora-targets")
	return s
}

// declareNew adds the flags that design a model, for a command that needs no -model.
func (s *modelSource) declareNew(in *invocation) {
	s.config = nn.Config{Layers: 4, Hidden: 128, Heads: 4, Context: 128, TiedHead: true}
	c := &s.config
	in.flags.StringVar(&s.tokenizer, "tokenizer", "bytes", "new model: bytes, gpt2, a folder, or a `name` on the hub")
	in.flags.StringVar(&c.Family, "family", "llama", "new model: "+strings.Join(models.Families(), ", "))
	in.count(&c.Layers, "layers", 1, 128, "new model: layers")
	in.count(&c.Hidden, "hidden", 2, 8192, "new model: hidden size")
	in.count(&c.Heads, "heads", 1, 256, "new model: attention heads")
	in.count(&c.KVHeads, "kv-heads", 0, 256, "new model: key-value heads (default as many as -heads)")
	in.count(&c.FeedForward, "feed-forward", 0, 32768, "new model: feed-forward size (default the family's)")
	in.count(&c.Context, "context", 2, 1<<17, "new model: the most tokens in a sequence")
	in.flags.BoolVar(&c.TiedHead, "tied", c.TiedHead, "new model: the head shares the embedding's weights")
	in.needs("none beside -model, whose checkpoint decides it", func() bool { return s.name == "" },
		"tokenizer", "family", "layers", "hidden", "heads", "kv-heads", "feed-forward", "context", "tied")
}

func (s *modelSource) open(in *invocation, seed int64) (m model, err error) {
	if s.name == "" {
		m, err = s.create(in, seed)
	} else {
		m, err = in.loadWithTokenizer(s.name)
	}
	if err != nil {
		return m, err
	}
	if in.given("recompute") {
		m.SetRecompute(s.recompute)
	}
	return m, errors.Join(m.SetTokenizer(m.tokens), s.adapt(m, seed))
}

func (s *modelSource) create(in *invocation, seed int64) (m model, err error) {
	open := builtin.Load
	if slices.Contains(builtin.Names(), s.tokenizer) {
		open = builtin.Named
	}
	if m.tokens, err = open(s.tokenizer); err != nil {
		return m, err
	}
	cfg := s.config
	cfg.Vocab = m.tokens.Size()
	cfg.EndTokens = m.tokens.EndTokens()
	if cfg.Hidden%cfg.Heads != 0 {
		in.warn("-heads does not divide -hidden, so transformers will refuse the checkpoint")
	}
	m.Model, err = nn.New(cfg, in.device, seed)
	return m, err
}

// adapt adds the adapter of -lora. One that came with the model goes on training.
func (s *modelSource) adapt(m model, seed int64) error {
	s.lora.Targets = strings.Fields(strings.ReplaceAll(s.targets, ",", " "))
	s.lora.Seed = seed
	switch loaded, has := m.Adapter(); {
	case s.lora.Rank == 0:
		return nil
	case !has:
		return m.AddLoRA(s.lora)
	case loaded.Rank != s.lora.Rank || s.lora.Alpha != 0 && s.lora.Alpha != loaded.Alpha || s.targets != "":
		return fmt.Errorf("%s is already an adapter, of rank %d: "+
			"leave out the -lora flags to train it further, or run toygpt merge first", s.name, loaded.Rank)
	}
	return nil
}
