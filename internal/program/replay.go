package program

import (
	"math/bits"
	"slices"

	"github.com/logitless/logitless/internal/kernel"
)

// recordings are a runner's forward pass, recorded for several sizes of batch.
type recordings struct {
	operands [3]kernel.Buffer // the cache, the drawn tokens and the output, which they all use
	bySize   map[size]*recording
}

// size is the number of rows in a recording, and the length of its page table.
type size struct{ rows, pages int }

// recording has a batch of its own, since a replay reads the slices that were recorded.
type recording struct {
	batch  Batch
	replay func() error
}

// sizeFor rounds a batch up, so that a few recordings serve all. It adds at most an eighth to many rows.
func sizeFor(b *Batch, mostRows int) size {
	const leastStep, leastPages = 8, 4096
	rows := len(b.Spans)
	step := max(leastStep, 1<<bits.Len(uint(rows-1))/16)
	return size{min((rows+step-1)/step*step, mostRows), max(leastPages, 1<<bits.Len(uint(len(b.PageTable))))}
}

// Decode is Forward for a batch with one row in each span, with the weights of the last
// Forward. It may overwrite further rows of output. On a device it replays a recording,
// since launching the kernels one by one would take longer than running them.
func (r *Runner) Decode(batch *Batch, output kernel.Buffer) error {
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
	if operands := [...]kernel.Buffer{batch.Cache.Buffer, batch.Drawn, output}; operands != r.recordings.operands {
		r.recordings = recordings{operands, map[size]*recording{}}
	}
	size := sizeFor(batch, min(r.rows, output.Len/r.plan.buffers[outputBuffer].width))
	rec := r.recordings.bySize[size]
	if rec == nil {
		rec = &recording{batch: Batch{
			Tokens: make([]int32, size.rows), Positions: make([]int32, size.rows), Drawn: batch.Drawn,
			Cache: batch.Cache, Spans: make([]kernel.Span, size.rows), PageTable: make([]int32, size.pages),
		}}
	}
	rec.batch.fill(batch)
	if rec.replay == nil {
		if err := r.record(rec, output); err != nil {
			return err
		}
		r.recordings.bySize[size] = rec
	}
	return rec.replay()
}

func (r *Runner) record(rec *recording, output kernel.Buffer) (err error) {
	rec.replay, err = kernel.DecodingOf(r.backend).Record(func(recorder kernel.Backend) error {
		defer func(own kernel.Backend) { r.backend = own }(r.backend)
		r.backend = recorder
		return r.forward(&rec.batch, kernel.Buffer{}, output)
	})
	return err
}

// fill copies the rows of from, and repeats its last in the rest of b.
func (b *Batch) fill(from *Batch) {
	copy(b.PageTable, from.PageTable)
	for i := range b.Spans {
		row := min(i, len(from.Spans)-1)
		b.Tokens[i], b.Positions[i], b.Spans[i] = from.Tokens[row], from.Positions[row], from.Spans[row]
		b.Spans[i].First = int32(i)
	}
}
