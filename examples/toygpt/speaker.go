package main

import (
	"cmp"
	"io"
	"math/rand/v2"

	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/rl"
	"github.com/logitless/logitless/tokenizer"
)

// samplingFlags declares those of every command that generates.
func (in *invocation) samplingFlags(cfg *nn.GeneratorConfig) {
	in.count(&cfg.MaxTokens, "max-tokens", 0, 1<<20, "the most tokens in a completion (default enough for the model)")
	in.amount(&cfg.Temperature, "temperature", "divides the logits; 0 takes the most likely token, except in RL")
	in.count(&cfg.TopK, "top-k", 0, 1<<24, "draw from so many of the most likely tokens (default all)")
	in.amount(&cfg.TopP, "top-p", "draw from the most likely tokens that hold this much probability (default all)")
	in.needs("more than 0; for the most likely token, use -top-k 1", func() bool { return cfg.TopP > 0 }, "top-p")
	in.list(&cfg.StopTexts, "stop", "a `text` that ends a completion, such as </answer>")
	in.count(&cfg.CacheTokens, "cache-tokens", 0, many, "the most tokens in the key-value cache (default what fits)")
}

// speaker is a model that writes to standard output, for sample and chat.
type speaker struct {
	in           *invocation
	name, system string
	seed         int64
	cfg          nn.GeneratorConfig

	model
	generator *nn.Generator
	seeds     *rand.Rand
}

func newSpeaker(in *invocation) *speaker {
	s := &speaker{in: in, cfg: nn.GeneratorConfig{Temperature: 1}}
	in.flags.StringVar(&s.name, "model", "", modelUsage)
	in.flags.StringVar(&s.system, "system", "", "a system `message` that begins the chat")
	in.flags.Int64Var(&s.seed, "seed", 1, "decides the samples")
	in.samplingFlags(&s.cfg)
	in.require("model")
	in.deviceFlags()
	return s
}

func (s *speaker) open(load func(name string) (model, error)) (err error) {
	if s.model, err = load(s.name); err != nil {
		return err
	}
	if s.tokens != nil {
		s.cfg.Decode = func(ids []int) string { return s.tokens.Decode(ids) }
	}
	s.cfg.Stop = rl.StopTokens(s.Model, s.tokens)
	s.cfg.MaxTokens = cmp.Or(s.cfg.MaxTokens, rl.DefaultMaxTokens(s.tokens))
	s.seeds = rand.New(rand.NewPCG(uint64(s.seed), 0))
	s.generator, err = nn.NewGenerator(s.Model, s.cfg)
	return err
}

// opening returns the messages that a chat begins with.
func (s *speaker) opening() []tokenizer.Message {
	if !s.in.given("system") {
		return nil
	}
	return []tokenizer.Message{{Role: "system", Content: s.system}}
}

// stream prints echo, and then one completion as its tokens are drawn. Without an echo it is a reply.
func (s *speaker) stream(prompt []int, echo string) ([]int, error) {
	var writeErr error
	text := s.tokens.NewStream(prompt, tokenizer.SkipSpecial)
	if echo == "" {
		text = s.tokens.NewStream(nil, tokenizer.SkipSpecial)
	}
	write := func(more string) {
		_, err := io.WriteString(s.in.stdout, echo+more)
		echo = ""
		writeErr = cmp.Or(writeErr, err)
	}
	request := nn.Request{Prompt: prompt, Seeds: []int64{s.seeds.Int64()}}
	request.OnToken = func(_, token int) { write(text.Next(token)) }
	completions, err := s.generator.GenerateContext(s.in.ctx, []nn.Request{request})
	if err != nil {
		return nil, err
	}
	write(text.Flush() + "\n")
	return completions[0].Tokens, writeErr
}
