package nn

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/logitless/logitless/internal/graph"
	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/ops"
)

// GeneratorConfig says how a [Generator] draws tokens and when it stops.
type GeneratorConfig struct {
	MaxTokens int   // in a completion, which also ends when the context is full
	Stop      []int // tokens that end a completion

	Temperature float64 // 0 takes the most likely token
	TopK        int     // as in [ops.WithTopK]; 0 keeps all
	TopP        float64 // as in [ops.WithTopP]; 0 keeps all
}

// Request asks for one completion of Prompt for each seed. The prompt is encoded once.
type Request struct {
	Prompt []int
	Seeds  []int64
}

// Completion is what follows a prompt.
type Completion struct {
	Tokens   []int     // with the stop token, if there is one
	LogProbs []float64 // of each token, under the distribution that it was drawn from
	Stopped  bool      // whether it ends in a stop token
}

// Generator continues prompts with a model's current weights and a key-value
// cache. It keeps its memory between calls, and serves one call at a time.
type Generator struct {
	model *Model
	cfg   GeneratorConfig

	sampler *sampler

	memory allocator
	slots  int
	caches []kernel.Buffer // by layer
	acts   activations
	normed kernel.Buffer

	// The rows of the next pass.
	tokens []int32
	rows   []kernel.CacheRow
}

// promptRows is how many rows of the prompts are encoded in one pass. It bounds the activations.
const promptRows = 2048

// NewGenerator returns a generator for m.
func NewGenerator(m *Model, cfg GeneratorConfig) (*Generator, error) {
	const name = "nn.NewGenerator"
	if err := m.check(); err != nil {
		return nil, graph.Fail(name, err)
	}
	if cfg.MaxTokens < 1 {
		return nil, graph.Fail(name, fmt.Errorf("MaxTokens is %d, want at least 1", cfg.MaxTokens))
	}
	cfg.Stop = slices.Clone(cfg.Stop)
	g := &Generator{model: m, cfg: cfg, memory: allocator{backend: m.backend}}
	// A first sampler checks the settings that ops.Sample takes.
	if err := cmp.Or(m.cfg.checkTokens("Stop", cfg.Stop), g.reserveSampler(1)); err != nil {
		return nil, graph.Fail(name, err)
	}
	return g, nil
}

// sequence is a completion under way.
type sequence struct {
	*Completion
	key   int64           // its token t is drawn with the seed key+t
	next  kernel.CacheRow // where its latest token goes
	limit int             // on its tokens
}

// Generate returns the completions of all requests, in the order of their seeds.
// They are generated together, so the size of the call decides the memory used.
//
// A completion depends on its prompt and seed, and on the rest of the batch only
// through the rounding of products. One that has ended costs no more work.
func (g *Generator) Generate(requests []Request) ([]Completion, error) {
	completions, err := g.generate(requests)
	if err != nil {
		return nil, graph.Fail("Generator.Generate", err)
	}
	return completions, nil
}

func (g *Generator) generate(requests []Request) ([]Completion, error) {
	completions, live, err := g.plan(requests)
	if err != nil || len(live) == 0 {
		return nil, err
	}
	if err := g.encodePrompts(requests, live); err != nil {
		return nil, err
	}
	for {
		if live, err = g.draw(live); err != nil || len(live) == 0 {
			return completions, err
		}
		for i := range live {
			s := &live[i]
			g.tokens, g.rows = append(g.tokens, int32(s.Tokens[len(s.Tokens)-1])), append(g.rows, s.next)
			s.next.Slot++
		}
		if err := g.pass(g.sampler.hidden); err != nil {
			return nil, err
		}
	}
}

// plan checks the requests, gives each prompt and each completion its slots of
// the cache, and makes room for them.
func (g *Generator) plan(requests []Request) ([]Completion, []sequence, error) {
	if err := g.model.check(); err != nil {
		return nil, nil, err
	}
	c := &g.model.cfg
	var live []sequence
	slots, prompts := 0, 0
	for i, r := range requests {
		length := len(r.Prompt)
		switch err := c.checkTokens("its prompt", r.Prompt); {
		case err != nil:
			return nil, nil, fmt.Errorf("request %d: %w", i, err)
		case length == 0 || length >= c.Context:
			return nil, nil, fmt.Errorf("request %d: its prompt has %d tokens, want 1 to %d to leave room in the context of %d", i, length, c.Context-1, c.Context)
		case len(r.Seeds) == 0:
			return nil, nil, fmt.Errorf("request %d has no seeds: give one for each completion", i)
		}
		prefix, limit := slots, min(g.cfg.MaxTokens, c.Context-length)
		slots, prompts = slots+length, prompts+length
		for _, seed := range r.Seeds {
			next := kernel.CacheRow{Prefix: int32(prefix), PrefixLen: int32(length), Start: int32(slots), Slot: int32(slots)}
			live = append(live, sequence{key: int64(kernel.KeyOf(seed)), next: next, limit: limit})
			// The last token is never fed back.
			if slots += limit - 1; slots > graph.MaxAxis/2 || int64(slots)*int64(c.attention().CacheWidth()*c.Layers) > graph.MaxElements {
				return nil, nil, fmt.Errorf("request %d brings the cache to %d tokens, which is too large: make smaller calls, or lower MaxTokens", i, slots)
			}
		}
	}
	completions := make([]Completion, len(live))
	for i := range live {
		live[i].Completion = &completions[i]
	}
	return completions, live, cmp.Or(g.reserveSampler(len(live)), g.reserve(slots, max(len(live), min(prompts, promptRows))))
}

// reserve makes room, with some to spare so that the next batch seldom needs more.
func (g *Generator) reserve(slots, rows int) error {
	if slots <= g.slots && rows <= g.acts.rows {
		return nil
	}
	m := g.model
	slots, rows = max(slots+slots/4, g.slots), max(rows+rows/4, g.acts.rows)
	g.memory.release()
	g.slots, g.caches = slots, nil
	for range m.cfg.Layers {
		g.caches = append(g.caches, g.memory.take(m.narrow, slots*m.cfg.attention().CacheWidth()))
	}
	g.acts, g.normed = m.activations(&g.memory, rows), g.memory.take(m.narrow, rows*m.cfg.Hidden)
	err := g.memory.done()
	if err != nil {
		g.slots, g.acts = 0, activations{}
	}
	return err
}

// encodePrompts fills the prompts' slots, and gives the sampler the last hidden
// state of each sequence's prompt.
func (g *Generator) encodePrompts(requests []Request, live []sequence) error {
	width := g.model.cfg.Hidden
	var last []int32 // the row of this pass for each sequence from ready on
	ready := 0
	flush := func() error {
		err := g.pass(g.normed)
		if err == nil && len(last) > 0 {
			err = g.model.backend.GatherRows(g.sampler.hidden.Slice(ready*width, (ready+len(last))*width), g.normed, last, width)
		}
		ready, last = ready+len(last), last[:0]
		return err
	}
	for _, r := range requests {
		start := live[ready+len(last)].next.Prefix
		for t, id := range r.Prompt {
			if len(g.rows) == promptRows {
				if err := flush(); err != nil {
					return err
				}
			}
			g.tokens, g.rows = append(g.tokens, int32(id)), append(g.rows, kernel.CacheRow{Start: start, Slot: start + int32(t)})
		}
		for range r.Seeds {
			last = append(last, int32(len(g.rows)-1))
		}
	}
	return flush()
}

// pass takes the waiting rows through the decoder into the first rows of hidden.
func (g *Generator) pass(hidden kernel.Buffer) error {
	m, c, tokens, rows := g.model, &g.model.cfg, g.tokens, g.rows
	g.tokens, g.rows = tokens[:0], rows[:0]
	w := weights{m.operand(m.layout.embedding), m.operand(m.layout.layers), m.operand(m.layout.norms)}
	a := g.acts.first(len(rows))
	err := m.backend.GatherRows(a.input, w.embedding, tokens, c.Hidden)
	for i := 0; i < c.Layers && err == nil; i++ {
		err = m.layer(w.layer(c, i), &a, func() error {
			return m.backend.CachedAttention(kernel.CachedAttentionJob{
				AttentionShape: c.attention(), Rows: rows, QKV: a.qkv, Out: a.attended, Cache: g.caches[i],
			})
		})
	}
	if err != nil {
		return err
	}
	return m.backend.RMSNorm(hidden.Slice(0, a.output.Len), a.output, w.finalNorm(c), c.NormEps)
}

// draw adds a token to each sequence, and returns those that go on.
func (g *Generator) draw(live []sequence) ([]sequence, error) {
	s := g.sampler
	clear(s.mask)
	for i, seq := range live {
		s.seeds[i], s.mask[i] = seq.key+int64(len(seq.Tokens)), 1
	}
	if err := ops.Run(s.vm); err != nil {
		return nil, err
	}
	ids, idsErr := ops.Values[int](s.drawn.IDs)
	logProbs, logProbsErr := ops.Values[float64](s.drawn.LogProb)
	if err := cmp.Or(idsErr, logProbsErr); err != nil {
		return nil, err
	}
	unfinished := live[:0]
	for i, seq := range live {
		seq.Tokens, seq.LogProbs = append(seq.Tokens, ids[i]), append(seq.LogProbs, logProbs[i])
		if seq.Stopped = slices.Contains(g.cfg.Stop, ids[i]); !seq.Stopped && len(seq.Tokens) < seq.limit {
			unfinished = append(unfinished, seq)
		}
	}
	return unfinished, nil
}
