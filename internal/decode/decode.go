// Package decode generates completions with any program that has a head.
//
// The key-value cache is cut into pages, which a sequence takes as it grows and
// which the completions of one prompt share. A request starts once the cache can
// hold its completions at their longest, so none ever has to be interrupted.
//
// On a device the decoder is one position ahead of the results: it queues a position
// while the one before is running, whose tokens go from the head to the embedding
// without leaving the device. So the device never waits for the host, and a sequence
// runs for one position past its stop token.
package decode

import (
	"context"

	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/internal/program"
)

// Config is a valid nn.GeneratorConfig, with its defaults filled in.
type Config struct {
	Stop              []int
	Temperature, TopP float64
	TopK              int
	MaxSequences      int
	CacheTokens       int
	OnToken           func(completion, token int)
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
	cfg         Config
	backend     kernel.Backend
	operandType kernel.DType
	head        kernel.Batch // without rows
	runner      *program.Runner
	batch       program.Batch
	cache       cache
	draws       [2]draw

	memory  kernel.Allocator
	encoded kernel.Buffer // the hidden states of a pass over prompts
	hidden  kernel.Buffer // the last hidden state of each running sequence
	drawn   kernel.Buffer // the tokens of the latest draw
}

// New returns a decoder that has taken no memory yet.
func New(p *program.Program, opts program.Options, cfg Config) *Decoder {
	store, vocab := opts.Store, p.Head.Shape[0]
	d := &Decoder{
		cfg: cfg, backend: store.Backend, operandType: store.OperandType, runner: program.NewRunner(p.Plan(opts), store),
		cache:  cache{backend: store.Backend, dtype: store.OperandType, pageWidth: kernel.PageSize * p.CacheWidth},
		memory: kernel.Allocator{Memory: store.Backend},
	}
	d.head.HeadShape, d.head.W = kernel.HeadShape{FullType: kernel.Float32, H: p.Output.Width, V: vocab, Vocab: vocab, Scale: p.HeadScale, Softcap: p.HeadSoftcap}, d.runner.Weights.Of(p.Head)
	if p.HeadBias != nil {
		d.head.Bias = d.runner.Weights.Of(p.HeadBias)
	}
	return d
}

// Release frees the cache and the activations.
func (d *Decoder) Release() {
	d.runner.Release()
	d.cache.release()
	d.memory.Release()
	d.encoded, d.hidden, d.drawn = kernel.Buffer{}, kernel.Buffer{}, kernel.Buffer{}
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
	if err := d.run(ctx, s); err != nil {
		return nil, err
	}
	return s.completions, nil
}

// reserve makes room, with some to spare so that the next call seldom needs more.
func (d *Decoder) reserve(sequences, promptRows int) error {
	rows, width := max(sequences, promptRows), d.head.H
	if d.drawn.Len >= sequences && d.encoded.Len >= rows*width {
		return nil
	}
	sequences, rows = max(sequences, d.drawn.Len), max(rows+rows/4, d.encoded.Len/width)
	d.Release()
	if err := d.runner.Reserve(rows); err != nil {
		return err
	}
	encoded, hidden, drawn := d.memory.Take(d.operandType, rows*width), d.memory.Take(d.operandType, sequences*width), d.memory.Take(kernel.Float32, sequences)
	if err := d.memory.Done(); err != nil {
		return err
	}
	d.encoded, d.hidden, d.drawn = encoded, hidden, drawn
	return nil
}

func (d *Decoder) run(ctx context.Context, s *schedule) error {
	next, previous := &d.draws[0], &d.draws[0]
	if d.backend.Remote() {
		previous = &d.draws[1]
	}
	// Only a call that has failed leaves a draw under way, and its first error says more.
	defer func() { _, _ = next.finish(); _, _ = previous.finish() }()
	for len(s.running)+len(s.waiting) > 0 {
		if err := d.step(ctx, s, next); err != nil {
			return err
		}
		if err := d.collect(previous); err != nil {
			return err
		}
		s.retire()
		next, previous = previous, next
	}
	return d.collect(previous)
}

// step queues a token for each running sequence, and for each that can start now.
// Row i of d.hidden belongs to s.running[i].
func (d *Decoder) step(ctx context.Context, s *schedule, dr *draw) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := d.advance(s.running); err != nil {
		return err
	}
	first := len(s.running)
	if err := d.start(ctx, s.admit(), first); err != nil {
		return err
	}
	return d.queueDraw(dr, s.running)
}

// advance takes the latest token of each sequence through the model.
func (d *Decoder) advance(running []*sequence) error {
	if len(running) == 0 {
		return nil
	}
	d.batch.Reset()
	for _, seq := range running {
		if err := d.cache.extend(&seq.pages, seq.length()); err != nil {
			return err
		}
		d.batch.AddSpan([]int{seq.row}, seq.length()-1, seq.pages)
	}
	d.batch.Cache, d.batch.Drawn = d.cache.pages, d.drawn
	return d.runner.Decode(&d.batch, d.hidden)
}
