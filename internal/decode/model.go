package decode

import (
	"math/bits"

	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/internal/program"
	"github.com/logitless/logitless/internal/room"
)

// The rows of prompts that are encoded in one pass, which bound the activations. A GPU is
// faster with the larger number, and gets it if that takes little of its memory.
const (
	PromptRows     = 2048
	widePromptRows = 8192
)

// model takes sequences through the layers, as far as their last hidden states.
type model struct {
	backend kernel.Backend
	runner  *program.Runner
	head    kernel.Batch // without rows
	cache   *cache

	batch   program.Batch
	inBatch []*state

	encoded kernel.Buffer // the hidden states of a pass over prompts
	hidden  kernel.Buffer // row i is the last hidden state of running sequence i
	drawn   kernel.Buffer // the tokens of the latest draw
	logits  kernel.Buffer // of candidates
}

func newModel(p *program.Program, opts program.Options, c *cache) *model {
	m := &model{backend: opts.Store.Backend, head: p.HeadIn(opts.Store), cache: c}
	m.runner = program.NewRunner(p.Plan(opts), opts.Store)
	m.batch.Caches = make([]program.Cache, len(p.States))
	return m
}

func (m *model) release() {
	m.shrink()
	m.free(&m.drawn)
}

// shrink frees all that running sequences do not carry from one step to the next.
func (m *model) shrink() {
	m.runner.Release()
	m.free(&m.encoded, &m.hidden, &m.logits)
}

func (m *model) free(buffers ...*kernel.Buffer) {
	for _, b := range buffers {
		m.backend.Free(*b)
		*b = kernel.Buffer{}
	}
}

// size changes whenever reserve takes more memory.
func (m *model) size() int { return m.encoded.Len + m.hidden.Len }

// reserve makes room for so many sequences, with so many tokens in all. It rounds both up, since
// every change ends the recordings.
func (m *model) reserve(sequences, tokens int) error {
	const least = 64
	roundUp := func(n int) int { return max(least, 1<<bits.Len(uint(n-1))) }
	if !m.drawn.Present() {
		if err := m.choosePassRows(); err != nil {
			return err
		}
	}
	sequences = roundUp(sequences)
	rows := max(sequences, min(roundUp(tokens), m.cache.passRows), m.encoded.Len/m.head.H)
	if m.runner.Holds(rows) && rows*m.head.H <= m.encoded.Len && sequences <= min(m.hidden.Len/m.head.H, m.drawn.Len) {
		return nil
	}
	if _, err := room.Make(m.backend, m.runner.Plan().Bytes(rows)); err != nil {
		return err
	}
	if err := m.runner.Reserve(rows); err != nil {
		return err
	}
	if err := m.enlarge(&m.encoded, m.head.W.Type, rows*m.head.H); err != nil {
		return err
	}
	if err := m.enlarge(&m.hidden, m.head.W.Type, sequences*m.head.H); err != nil {
		return err
	}
	return m.enlarge(&m.drawn, kernel.Float32, sequences)
}

func (m *model) choosePassRows() error {
	const share = 32
	m.cache.passRows = PromptRows
	if !m.backend.Remote() {
		return nil
	}
	free, _, err := room.Of(m.backend)
	if share*m.runner.Plan().Bytes(widePromptRows) <= free {
		m.cache.passRows = widePromptRows
	}
	return err
}

// enlarge gives b at least n elements, and keeps its content.
func (m *model) enlarge(b *kernel.Buffer, t kernel.DType, n int) error {
	if n <= b.Len {
		return nil
	}
	larger, err := m.backend.Alloc(t, n)
	if err != nil {
		return err
	}
	if b.Present() {
		err = m.backend.Copy(larger.Slice(0, b.Len), *b)
	}
	m.backend.Free(*b)
	*b = larger
	return err
}

// add puts the next tokens of a sequence in the batch.
func (m *model) add(s *state, tokens ...int) {
	first := len(m.batch.Tokens)
	m.batch.AddTokens(tokens, s.length)
	m.cache.extend(s, &m.batch, first)
	m.inBatch = append(m.inBatch, s)
}

// clear empties the batch, which has been queued.
func (m *model) clear() {
	for _, s := range m.inBatch {
		m.cache.slide(s)
	}
	clear(m.inBatch)
	m.inBatch = m.inBatch[:0]
	m.batch.Reset()
}

// advance takes the latest token of each sequence through the model.
func (m *model) advance(running []*sequence) error {
	if len(running) == 0 {
		return nil
	}
	defer m.clear()
	for _, seq := range running {
		m.add(&seq.state, seq.row)
	}
	m.batch.Drawn = m.drawn
	return m.runner.Decode(&m.batch, m.hidden)
}

// start encodes what the states of cohorts lack, and fills the rows of m.hidden from first on.
// It leaves unfinished those whose call is cancelled meanwhile.
func (m *model) start(cohorts []cohort, first int) error {
	var last []int32 // the row of this pass for each sequence from first on
	flush := func() error {
		if err := m.encode(); err != nil || len(last) == 0 {
			return err
		}
		hidden := m.hidden.Slice(first*m.head.H, (first+len(last))*m.head.H)
		rows := last
		first += len(last)
		last = nil
		return m.backend.GatherRows(hidden, m.encoded, rows, m.head.H)
	}
	passRows := min(m.cache.passRows, m.encoded.Len/m.head.H)
	for _, c := range cohorts {
		seq := c[0]
		for rest := seq.text()[seq.state.length:]; len(rest) > 0; {
			if len(m.batch.Tokens) == passRows {
				if err := flush(); err != nil {
					return err
				}
			}
			n := min(len(rest), passRows-len(m.batch.Tokens))
			if seq.call.ctx.Err() != nil {
				n = 1 // a row for the draw, whose token nobody reads
				rest = rest[:n]
			}
			m.add(&seq.state, rest[:n]...)
			rest = rest[n:]
		}
		for range c {
			last = append(last, int32(len(m.batch.Tokens)-1))
		}
	}
	if err := flush(); err != nil {
		return err
	}
	return m.fork(cohorts)
}

// encode runs the batch, if it has rows, and empties it.
func (m *model) encode() error {
	if len(m.batch.Tokens) == 0 {
		return nil
	}
	defer m.clear()
	return m.runner.Forward(&m.batch, kernel.Buffer{}, m.encoded)
}

func (m *model) fork(cohorts []cohort) (err error) {
	for _, c := range cohorts {
		if c[0].call.ctx.Err() != nil {
			continue
		}
		for _, seq := range c[1:] {
			m.cache.free(&seq.state)
			if seq.state, err = m.cache.fork(&c[0].state); err != nil {
				return err
			}
		}
	}
	return nil
}
