package nn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/logitless/logitless/internal/decode"
	"github.com/logitless/logitless/internal/graph"
	"github.com/logitless/logitless/internal/head"
)

// GeneratorConfig says how a [Generator] draws tokens and when it stops.
type GeneratorConfig struct {
	MaxTokens int   // in a completion, which also ends when the context is full
	Stop      []int // tokens that end a completion, such as Config.EndTokens

	Temperature float64 // 0 takes the most likely token
	TopK        int     // as in [ops.WithTopK]; 0 keeps all
	TopP        float64 // as in [ops.WithTopP]; 0 keeps all

	// These bound the memory. Completions that do not fit wait until others have ended.
	MaxSequences int // under way at once; 0 means 1024
	CacheTokens  int // in the key-value cache, which grows as needed; 0 means no bound

	// OnToken, if set, is told of each token as it is drawn, with the index of its
	// completion in the result.
	OnToken func(completion, token int)
}

// Request asks for one completion of Prompt for each seed. The prompt is encoded once.
type Request struct {
	Prompt []int
	Seeds  []int64

	MaxTokens int // 0 means that of the GeneratorConfig
}

// Completion is what follows a prompt.
type Completion struct {
	Tokens   []int     // with the stop token, if there is one
	LogProbs []float64 // of each token, under the distribution that it was drawn from
	Stopped  bool      // whether it ends in a stop token

	// FullLogProbs are under the whole vocabulary at the generator's temperature,
	// even if TopK or TopP narrowed the draw. They are what a loss takes as the old
	// log-probabilities. At temperature 0 there are none.
	FullLogProbs []float64
}

// Generator continues prompts with a model's current weights and a key-value
// cache. It keeps its memory between calls, and serves one call at a time.
type Generator struct {
	model *Model
	cfg   GeneratorConfig

	decoder *decode.Decoder
	version int // of the model's store, when decoder was made
}

const defaultMaxSequences = 1024

// NewGenerator returns a generator for m.
func NewGenerator(m *Model, cfg GeneratorConfig) (*Generator, error) {
	cfg.Stop, cfg.MaxSequences = slices.Clone(cfg.Stop), cmp.Or(cfg.MaxSequences, defaultMaxSequences)
	cfg.TopP = cmp.Or(cfg.TopP, 1)
	g := &Generator{model: m, cfg: cfg}
	if err := g.check(); err != nil {
		return nil, graph.Fail("nn.NewGenerator", err)
	}
	return g, nil
}

func (g *Generator) check() error {
	m, cfg := g.model, &g.cfg
	switch err := m.check(); {
	case err != nil:
		return err
	case m.program.Head == nil || m.program.Input != nil:
		return errors.New("only a model that embeds tokens and has a Head can generate")
	case cfg.MaxTokens < 1:
		return fmt.Errorf("MaxTokens is %d, want at least 1", cfg.MaxTokens)
	case cfg.MaxSequences < 0 || cfg.CacheTokens < 0:
		return fmt.Errorf("MaxSequences is %d and CacheTokens is %d, want neither below 0", cfg.MaxSequences, cfg.CacheTokens)
	}
	if err := m.cfg.checkTokens("Stop", cfg.Stop); err != nil {
		return err
	}
	return head.CheckSampling(cfg.Temperature, cfg.TopK, cfg.TopP, m.program.Head.Shape[0])
}

// Generate returns the completions of all requests, in the order of their seeds.
// A completion depends on its prompt and its seed alone. One that has ended costs no more
// work, after at most one position on a GPU.
func (g *Generator) Generate(requests []Request) ([]Completion, error) {
	return g.GenerateContext(context.Background(), requests)
}

// GenerateContext is [Generator.Generate], which stops with ctx's error once ctx is done.
func (g *Generator) GenerateContext(ctx context.Context, requests []Request) ([]Completion, error) {
	completions, err := g.generate(ctx, requests)
	if err != nil {
		return nil, graph.Fail("Generator.Generate", err)
	}
	return completions, nil
}

func (g *Generator) generate(ctx context.Context, requests []Request) (completions []Completion, err error) {
	m := g.model
	if err := m.check(); err != nil {
		return nil, err
	}
	checked := make([]decode.Request, len(requests))
	for i, r := range requests {
		if checked[i], err = g.checkRequest(i, r); err != nil {
			return nil, err
		}
	}
	if g.decoder == nil || g.version != m.store.Version() {
		g.Release()
		g.version, g.decoder = m.store.Version(), decode.New(m.program, m.planOptions(), decode.Config{
			Stop: g.cfg.Stop, Temperature: g.cfg.Temperature, TopK: g.cfg.TopK, TopP: g.cfg.TopP,
			MaxSequences: g.cfg.MaxSequences, CacheTokens: g.cfg.CacheTokens, OnToken: g.cfg.OnToken,
		})
	}
	results, err := g.decoder.Generate(ctx, checked)
	for _, r := range results {
		completions = append(completions, Completion(r))
	}
	return completions, err
}

func (g *Generator) checkRequest(i int, r Request) (none decode.Request, err error) {
	c, length := &g.model.cfg, len(r.Prompt)
	switch err := c.checkTokens("its prompt", r.Prompt); {
	case err != nil:
		return none, fmt.Errorf("request %d: %w", i, err)
	case length == 0 || length >= c.Context:
		return none, fmt.Errorf("request %d: its prompt has %d tokens, want 1 to %d to leave room in the context of %d", i, length, c.Context-1, c.Context)
	case len(r.Seeds) == 0:
		return none, fmt.Errorf("request %d has no seeds: give one for each completion", i)
	case r.MaxTokens < 0:
		return none, fmt.Errorf("request %d: MaxTokens is %d, want at least 0", i, r.MaxTokens)
	}
	r.MaxTokens = min(cmp.Or(r.MaxTokens, g.cfg.MaxTokens), c.Context-length)
	return decode.Request(r), nil
}

// Release frees the key-value cache and the activations. The next call takes them again.
func (g *Generator) Release() {
	if g.decoder != nil {
		g.decoder.Release()
	}
}
