package program

import (
	"math/bits"
	"slices"

	"github.com/logitless/logitless/internal/kernel"
)

// recordings are a runner's forward pass, recorded for several sizes of batch.
type recordings struct {
	operands []kernel.Buffer // the drawn tokens, the output and the caches, which they all use
	bySize   map[size]*recording
}

// size is the number of rows in a recording, and the length of its page tables.
type size struct{ rows, pages int }

// recording has a batch of its own, since a replay reads the slices that were recorded.
type recording struct {
	batch  Batch
	replay func() error
}

// sizeFor rounds a batch up, so that a few recordings serve all. It adds at most an eighth to many rows,
// and at least one entry to each page table.
func sizeFor(b *Batch, mostRows int) size {
	const leastStep, leastPages = 8, 4096
	rows := len(b.Tokens)
	step := max(leastStep, 1<<bits.Len(uint(rows-1))/16)
	s := size{min((rows+step-1)/step*step, mostRows), leastPages}
	for _, c := range b.Caches {
		s.pages = max(s.pages, 1<<bits.Len(uint(len(c.PageTable))))
	}
	return s
}

// Decode is Forward for a batch with one row in each span, with the weights of the last
// Forward. It may overwrite further rows of output. On a device it replays a recording,
// since launching the kernels one by one would take longer than running them.
func (r *Runner) Decode(batch *Batch, output kernel.Buffer) error {
	if !r.filled {
		return r.Forward(batch, kernel.Buffer{}, output)
	}
	if !r.backend.Remote() {
		return r.forward(batch, kernel.Buffer{}, output)
	}
	// A replay cannot make a table of angles grow.
	r.lastPosition = int(slices.Max(batch.Positions))
	for rot := range r.angles {
		if _, err := r.anglesOf(rot); err != nil {
			return err
		}
	}
	operands := []kernel.Buffer{batch.Drawn, output}
	for _, c := range batch.Caches {
		operands = append(operands, c.Rows.Buffer)
	}
	if !slices.Equal(operands, r.recordings.operands) {
		r.recordings = recordings{operands, map[size]*recording{}}
	}
	size := sizeFor(batch, min(r.rows, output.Len/r.plan.buffers[outputBuffer].width))
	rec := r.recordings.bySize[size]
	if rec == nil {
		rec = newRecording(batch, size)
	}
	rec.fill(batch)
	if rec.replay == nil {
		if err := r.record(rec, output); err != nil {
			return err
		}
		r.recordings.bySize[size] = rec
	}
	return rec.replay()
}

func newRecording(like *Batch, s size) *recording {
	b := Batch{Tokens: make([]int32, s.rows), Positions: make([]int32, s.rows), Drawn: like.Drawn}
	for _, c := range like.Caches {
		b.Caches = append(b.Caches, Cache{c.Rows, make([]kernel.Span, s.rows), make([]int32, s.pages)})
	}
	return &recording{batch: b}
}

func (r *Runner) record(rec *recording, output kernel.Buffer) (err error) {
	rec.replay, err = kernel.DecodingOf(r.backend).Record(func(recorder kernel.Backend) error {
		defer func(own kernel.Backend) { r.backend = own }(r.backend)
		r.backend = recorder
		return r.forward(&rec.batch, kernel.Buffer{}, output)
	})
	return err
}

// fill copies the rows of from. The rest are all the same first position of no sequence,
// so they change no state but the kernel.SpareRow.
func (rec *recording) fill(from *Batch) {
	b := &rec.batch
	rows := len(from.Tokens)
	copy(b.Tokens, from.Tokens)
	copy(b.Positions, from.Positions)
	for i := rows; i < len(b.Tokens); i++ {
		b.Tokens[i], b.Positions[i] = from.Tokens[0], 0
	}
	for k, c := range b.Caches {
		copy(c.Spans, from.Caches[k].Spans)
		used := copy(c.PageTable, from.Caches[k].PageTable)
		c.PageTable[used] = kernel.SpareRow
		for i := rows; i < len(c.Spans); i++ {
			c.Spans[i] = kernel.Span{First: int32(i), Len: 1, Pages: int32(used)}
		}
	}
}
