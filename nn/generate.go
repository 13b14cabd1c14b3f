package nn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/logitless/logitless/internal/decode"
	"github.com/logitless/logitless/internal/graph"
)

// GeneratorConfig holds the limits of a [Generator], and the defaults of its requests.
type GeneratorConfig struct {
	MaxTokens int   // in a completion, which also ends when the context is full
	Stop      []int // tokens that end a completion; nil means the model's EndTokens, and an empty list none

	// StopTexts end a completion too, with the token that completes one of them. They need
	// Decode, which turns tokens into text.
	StopTexts []string
	Decode    func(tokens []int) string

	Temperature float64 // 0 takes the most likely token
	TopK        int     // as in [ops.WithTopK]; 0 keeps all
	TopP        float64 // as in [ops.WithTopP]; 0 keeps all

	// Completions that do not fit within these wait their turn, and come out the same.
	MaxSequences int // under way at once; 0 means 1024
	CacheTokens  int // in the key-value cache; 0 means as many as the device has room for

	// OnToken, if set, is told of each token as it is drawn, with the index of its completion in
	// the result. Like Decode, it runs on the generator's goroutine while all requests wait, and
	// must not generate, score or change the model.
	OnToken func(completion, token int)
}

// Completion is what follows a prompt.
type Completion struct {
	Tokens []int // with the token that stopped it, if one did

	// LogProbs are those of the tokens, as a loss takes them: at the request's temperature, or
	// at 1 if that is 0, and over the whole vocabulary or the candidates, whatever TopK and TopP.
	LogProbs []float64

	Stopped  bool   // by a stop token or a stop text; otherwise it was cut off
	StopText string // the stop text, if it was one

	Paused *Paused // if the request said Pause
}

// Paused is a completion's place in the cache, from which a later [Request] can go on. The generator
// takes the place back when it runs short, or when the weights change. That request then takes longer,
// and gives the same result.
type Paused decode.Paused

// Release gives the place back, if no request is going to resume it. It does nothing for nil.
func (p *Paused) Release() {
	if p != nil {
		(*decode.Paused)(p).Release()
	}
}

// Generator continues prompts with a model's current weights. Any number of goroutines may call it
// at once, and their requests run as one batch. A change of the model waits for the calls under way.
type Generator struct {
	model *Model
	cfg   GeneratorConfig

	mu      sync.Mutex
	engine  *decode.Engine
	version int // of the model's store, when engine was made
}

const defaultMaxSequences = 1024

// NewGenerator returns a generator for m.
func NewGenerator(m *Model, cfg GeneratorConfig) (*Generator, error) {
	g, err := newGenerator(m, cfg)
	return g, graph.Fail("nn.NewGenerator", err)
}

func newGenerator(m *Model, cfg GeneratorConfig) (*Generator, error) {
	switch err := m.checkLanguageModel(); {
	case err != nil:
		return nil, err
	case cfg.MaxTokens < 1:
		return nil, fmt.Errorf("MaxTokens is %d, want at least 1", cfg.MaxTokens)
	case cfg.MaxSequences < 0 || cfg.CacheTokens < 0:
		return nil, fmt.Errorf("MaxSequences is %d and CacheTokens is %d, want neither below 0",
			cfg.MaxSequences, cfg.CacheTokens)
	}
	if cfg.Stop == nil {
		cfg.Stop = m.cfg.EndTokens
	}
	cfg.Stop = slices.Clone(cfg.Stop)
	cfg.StopTexts = slices.Clone(cfg.StopTexts)
	cfg.MaxSequences = cmp.Or(cfg.MaxSequences, defaultMaxSequences)
	g := &Generator{model: m, cfg: cfg}
	if err := g.checkSettings(g.complete(Request{})); err != nil {
		return nil, err
	}
	return g, nil
}

func (m *Model) checkLanguageModel() error {
	if err := m.check(); err != nil {
		return err
	}
	if m.program.Head == nil || m.program.Input != nil {
		return errors.New("only a model that embeds tokens and has a Head can generate or score")
	}
	return nil
}

// Generate returns the completions of all requests, in the order of their seeds. A completion
// depends on its prompt, its settings and its seed alone. One that has ended costs no more
// work, after at most one position on a GPU.
func (g *Generator) Generate(requests []Request) ([]Completion, error) {
	return g.GenerateContext(context.Background(), requests)
}

// GenerateContext is [Generator.Generate], which stops with ctx's error once ctx is done.
// A call that is cancelled or fails leaves those of other goroutines running.
func (g *Generator) GenerateContext(ctx context.Context, requests []Request) ([]Completion, error) {
	completions, err := g.generate(ctx, requests)
	if err != nil {
		return nil, graph.Fail("Generator.Generate", err)
	}
	return completions, nil
}

func (g *Generator) generate(ctx context.Context, requests []Request) (completions []Completion, err error) {
	defer g.model.store.Hold()()
	if err := g.model.check(); err != nil {
		return nil, err
	}
	checked := make([]decode.Request, len(requests))
	for i, r := range requests {
		if checked[i], err = g.checkRequest(i, r); err != nil {
			return nil, err
		}
	}
	results, err := g.currentEngine().Generate(ctx, checked)
	for _, r := range results {
		completions = append(completions, Completion{r.Tokens, r.LogProbs, r.Stopped, r.StopText, (*Paused)(r.Paused)})
	}
	return completions, err
}

// currentEngine returns one for the model as it is now. No call is under way on an older one.
func (g *Generator) currentEngine() *decode.Engine {
	g.mu.Lock()
	defer g.mu.Unlock()
	m := g.model
	if g.engine != nil && g.version == m.store.Version() {
		return g.engine
	}
	if g.engine != nil {
		g.engine.Release()
	}
	limits := decode.Limits{MaxSequences: g.cfg.MaxSequences, CacheTokens: g.cfg.CacheTokens}
	g.engine = decode.New(m.program, m.planOptions(), limits)
	g.version = m.store.Version()
	return g.engine
}

// Release waits for the calls under way, and frees the cache and the activations. The next call
// takes them again. Graphs and other generators take that memory by themselves when they need it.
func (g *Generator) Release() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.engine != nil {
		g.engine.Release()
	}
}
