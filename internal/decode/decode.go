// Package decode generates completions with any program that has a head.
//
// The key-value cache is cut into pages, which a sequence takes as it grows and
// which the completions of one prompt share. A request starts once the cache can
// hold its completions at their longest, so none ever has to be interrupted.
package decode

import (
	"context"
	"slices"

	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/internal/program"
)

// Config is that of nn.GeneratorConfig, without its defaults.
type Config struct {
	Stop         []int
	MaxSequences int
	CacheTokens  int
	OnToken      func(completion, token int)
	NewSampler   func(rows int) (Sampler, error)
}

// Sampler draws tokens from the head.
type Sampler interface {
	// Hidden is where the sampler reads its rows.
	Hidden() kernel.Buffer

	// Draw draws a token for each of the first len(seeds) rows.
	Draw(seeds []int64) (Draws, error)
}

// Draws has an entry for each row. FullLogProbs may be nil.
type Draws struct {
	IDs                    []int
	LogProbs, FullLogProbs []float64
}

// Request is a valid nn.Request, whose MaxTokens fits the context.
type Request struct {
	Prompt    []int
	Seeds     []int64
	MaxTokens int
}

// Completion is an nn.Completion.
type Completion struct {
	Tokens       []int
	LogProbs     []float64
	Stopped      bool
	FullLogProbs []float64
}

// PromptRows is how many rows of the prompts are encoded in one pass. It bounds the activations.
const PromptRows = 2048

// Decoder holds the memory of generation between calls.
type Decoder struct {
	cfg     Config
	backend kernel.Backend
	narrow  kernel.DType
	width   int // of a hidden state

	runner  *program.Runner
	batch   program.Batch
	cache   cache
	sampler Sampler
	encoded kernel.Buffer // the hidden states of a pass over prompts
	seeds   []int64
}

// New returns a decoder that has taken no memory yet.
func New(p *program.Program, opts program.Options, cfg Config) *Decoder {
	store := opts.Store
	return &Decoder{
		cfg: cfg, backend: store.Backend, narrow: store.Narrow, width: p.Output.Width, runner: program.NewRunner(p.Plan(opts), store),
		cache: cache{backend: store.Backend, dtype: store.Narrow, pageWidth: kernel.PageSize * p.CacheWidth},
	}
}

// Release frees the cache and the activations.
func (d *Decoder) Release() {
	d.runner.Release()
	d.cache.release()
	if d.encoded.Present() {
		d.backend.Free(d.encoded)
	}
	d.encoded = kernel.Buffer{}
}

// Generate returns the completions of all requests, in the order of their seeds.
func (d *Decoder) Generate(ctx context.Context, requests []Request) ([]Completion, error) {
	s, err := newSchedule(requests, d.cfg, &d.cache)
	if err != nil || len(requests) == 0 {
		return nil, err
	}
	if err := d.reserve(min(len(s.completions), d.cfg.MaxSequences), min(s.promptTokens, PromptRows)); err != nil {
		return nil, err
	}
	for len(s.running)+len(s.waiting) > 0 {
		if err := d.step(ctx, s); err != nil {
			return nil, err
		}
	}
	return s.completions, nil
}

// reserve makes room, with some to spare so that the next call seldom needs more.
func (d *Decoder) reserve(sequences, promptRows int) (err error) {
	if d.sampler == nil || d.sampler.Hidden().Len < sequences*d.width {
		if d.sampler, err = d.cfg.NewSampler(sequences); err != nil {
			d.sampler = nil
			return err
		}
	}
	rows := max(sequences, promptRows)
	if d.encoded.Len >= rows*d.width {
		return nil
	}
	d.Release()
	rows += rows / 4
	if err := d.runner.Reserve(rows); err != nil {
		return err
	}
	d.encoded, err = d.backend.Alloc(d.narrow, rows*d.width)
	return err
}

// step adds a token to each running sequence, and to each that can start now.
// Row i of the sampler belongs to s.running[i].
func (d *Decoder) step(ctx context.Context, s *schedule) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	d.batch.Reset()
	for _, seq := range s.running {
		if err := d.cache.extend(&seq.pages, seq.length()); err != nil {
			return err
		}
		d.batch.AddSpan(seq.Tokens[len(seq.Tokens)-1:], seq.length()-1, seq.pages)
	}
	if err := d.forward(d.sampler.Hidden()); err != nil {
		return err
	}
	first := len(s.running)
	if err := d.start(ctx, s.admit(), first); err != nil {
		return err
	}
	return d.draw(s)
}

// forward runs the batch, if it has rows, and empties it.
func (d *Decoder) forward(hidden kernel.Buffer) error {
	if len(d.batch.Tokens) == 0 {
		return nil
	}
	defer d.batch.Reset()
	d.batch.Cache = d.cache.pages
	return d.runner.Forward(&d.batch, kernel.Buffer{}, hidden)
}

func (d *Decoder) draw(s *schedule) error {
	d.seeds = d.seeds[:0]
	for _, seq := range s.running {
		d.seeds = append(d.seeds, seq.key+int64(len(seq.Tokens)))
	}
	draws, err := d.sampler.Draw(d.seeds)
	if err != nil {
		return err
	}
	for i, seq := range s.running {
		id := draws.IDs[i]
		seq.Tokens, seq.LogProbs, seq.Stopped = append(seq.Tokens, id), append(seq.LogProbs, draws.LogProbs[i]), slices.Contains(d.cfg.Stop, id)
		if draws.FullLogProbs != nil {
			seq.FullLogProbs = append(seq.FullLogProbs, draws.FullLogProbs[i])
		}
		if d.cfg.OnToken != nil {
			d.cfg.OnToken(seq.index, id)
		}
	}
	s.retire()
	return nil
}
