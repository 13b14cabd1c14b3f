package nn

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/logitless/logitless/internal/decode"
	"github.com/logitless/logitless/internal/head"
)

// Request asks for one completion of Prompt for each seed. The prompt is encoded once.
type Request struct {
	Prompt []int
	Seeds  []int64

	// These take the place of the GeneratorConfig's, unless they are 0 or nil.
	MaxTokens int
	Sampling  *Sampling
	Stop      []int
	StopTexts []string
	OnToken   func(completion, token int)

	// Candidates, if there are any, are the only tokens that may be drawn. Only their rows
	// of the head are read, and the softmax runs over them alone.
	Candidates []int

	// Pause keeps each completion in the cache, as its Paused. Resume takes one over, and
	// uses it up. Prompt is the whole text all the same, of which only the new part is encoded.
	Pause  bool
	Resume *Paused

	// Drawn is for going on with a completion that was cut off, whose tokens end the Prompt. With
	// their number and the same seed, it continues as if it had never stopped.
	Drawn int
}

// Sampling says how tokens are drawn, as the same fields of a [GeneratorConfig] do.
// The zero value takes the most likely token.
type Sampling struct {
	Temperature float64
	TopK        int
	TopP        float64
}

// complete fills in the generator's defaults.
func (g *Generator) complete(r Request) decode.Request {
	cfg := &g.cfg
	sampling := cmp.Or(r.Sampling, &Sampling{cfg.Temperature, cfg.TopK, cfg.TopP})
	if r.Stop == nil {
		r.Stop = cfg.Stop
	}
	if r.StopTexts == nil {
		r.StopTexts = cfg.StopTexts
	}
	if r.OnToken == nil {
		r.OnToken = cfg.OnToken
	}
	return decode.Request{
		Prompt: r.Prompt, Seeds: r.Seeds, Drawn: r.Drawn, Candidates: r.Candidates,
		MaxTokens:   min(cmp.Or(r.MaxTokens, cfg.MaxTokens), g.model.cfg.Context-len(r.Prompt)),
		Temperature: sampling.Temperature, TopK: sampling.TopK, TopP: cmp.Or(sampling.TopP, 1),
		Stop: r.Stop, StopTexts: r.StopTexts, Decode: cfg.Decode, OnToken: r.OnToken,
		Pause: r.Pause, Resume: (*decode.Paused)(r.Resume),
	}
}

func (g *Generator) checkRequest(i int, r Request) (none decode.Request, err error) {
	c := &g.model.cfg
	length := len(r.Prompt)
	completed := g.complete(r)
	switch err := cmp.Or(c.checkTokens("its prompt", r.Prompt), g.checkSettings(completed)); {
	case err != nil:
		return none, fmt.Errorf("request %d: %w", i, err)
	case length == 0 || length >= c.Context:
		return none, fmt.Errorf("request %d: its prompt has %d tokens, want 1 to %d to leave room in the context of %d",
			i, length, c.Context-1, c.Context)
	case len(r.Seeds) == 0:
		return none, fmt.Errorf("request %d has no seeds: give one for each completion", i)
	case r.MaxTokens < 0:
		return none, fmt.Errorf("request %d: MaxTokens is %d, want at least 0", i, r.MaxTokens)
	case r.Drawn < 0 || r.Drawn > length:
		return none, fmt.Errorf("request %d: Drawn is %d, want 0 to the %d tokens of its prompt", i, r.Drawn, length)
	}
	return completed, nil
}

func (g *Generator) checkSettings(r decode.Request) error {
	m := g.model
	switch err := cmp.Or(m.cfg.checkTokens("Stop", r.Stop), m.cfg.checkTokens("Candidates", r.Candidates)); {
	case err != nil:
		return err
	case len(slices.Compact(slices.Sorted(slices.Values(r.Candidates)))) < len(r.Candidates):
		return errors.New("a token is repeated in Candidates")
	case slices.Contains(r.StopTexts, ""):
		return errors.New("StopTexts has an empty text")
	case len(r.StopTexts) > 0 && r.Decode == nil:
		return errors.New("StopTexts need the GeneratorConfig's Decode")
	}
	return head.CheckSampling(r.Temperature, r.TopK, r.TopP, m.program.Head.Shape[0])
}
