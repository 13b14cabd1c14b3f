package conformance

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/internal/test/oracle"
)

const (
	guardBytes = 512 // on each side of an operand; a multiple of 256 keeps the alignment

	// outputGuard is finite, since adding to a NaN would leave no trace.
	outputGuard = -7168
)

// rig puts the operands of one run on a back end, each between guards.
type rig struct {
	kernel.Backend
	tr     *trial
	exact  bool // the back end is the oracle, and every buffer is float64
	blocks []block
}

// block is an operand with its guards, which lie around and between its rows.
type block struct {
	name                      string
	whole                     kernel.Buffer
	before                    kernel.Buffer // on the host
	start, rows, cols, stride int
	writable                  bool
}

// operand returns the operand's part of a buffer that is laid out like the block.
func (b *block) operand(whole kernel.Buffer) kernel.Matrix {
	return kernel.Matrix{
		Buffer: whole.Slice(b.start, b.start+(b.rows-1)*b.stride+b.cols),
		Rows:   b.rows, Cols: b.cols, Stride: b.stride,
	}
}

func copyRows(dst, src kernel.Matrix) {
	for i := range dst.Rows {
		copy(dst.Row(i).Bytes(), src.Row(i).Bytes())
	}
}

// tensors are the results of a run, by name.
type tensors map[string][]float64

// onBackend runs a case on the back end under test, and checks that it wrote to
// its outputs alone.
func (tr *trial) onBackend(run func(*rig) tensors) tensors {
	r := &rig{Backend: tr.backend, tr: tr}
	defer func() {
		for _, b := range r.blocks {
			r.Free(b.whole)
		}
	}()
	got := run(r)
	for _, b := range r.blocks {
		r.inspect(b)
	}
	return got
}

// twice is onBackend, and also checks that a second run gives the same bits.
func (tr *trial) twice(run func(*rig) tensors) tensors {
	got := tr.onBackend(run)
	if !testing.Short() && !tr.t.Failed() {
		tr.sameBits(got, tr.onBackend(run))
	}
	return got
}

func (tr *trial) onOracle(run func(*rig) tensors) tensors {
	return run(&rig{Backend: oracle.New(), tr: tr, exact: true})
}

func (tr *trial) both(run func(*rig) tensors) comparison {
	return comparison{tr, tr.twice(run), tr.onOracle(run)}
}

func (r *rig) must(err error) {
	r.tr.t.Helper()
	require.NoError(r.tr.t, err)
}

// in returns an operand that the back end may only read. Its guards are NaN, so
// that a read past its ends spoils the result. No values give an absent Buffer.
func (r *rig) in(name string, t kernel.DType, values []float64) kernel.Buffer {
	return r.place(block{name: name, cols: len(values), stride: len(values)}, t, values).Buffer
}

// inOut returns an operand that the back end may change.
func (r *rig) inOut(name string, t kernel.DType, values []float64) kernel.Buffer {
	return r.place(block{name: name, cols: len(values), stride: len(values), writable: true}, t, values).Buffer
}

// out returns an output that is NaN until it is written.
func (r *rig) out(name string, t kernel.DType, n int) kernel.Buffer {
	return r.inOut(name, t, filled(n, nan))
}

func (r *rig) place(b block, t kernel.DType, values []float64) kernel.Matrix {
	if len(values) == 0 {
		return kernel.Matrix{}
	}
	operand := oracle.Rounded(t, values)
	if r.exact {
		if t != kernel.Float64 {
			operand = kernel.Host(oracle.Values(operand))
		}
		return kernel.Dense(operand, b.cols)
	}
	b.start = guardBytes / t.Size()
	b.rows = len(values) / b.cols
	if r.tr.unaligned {
		b.start++
	}
	guard := nan
	if b.writable {
		guard = outputGuard
	}
	b.before = kernel.NewHost(t, 2*b.start+b.rows*b.stride)
	copy(b.before.Bytes(), bytes.Repeat(oracle.Rounded(t, []float64{guard}).Bytes(), b.before.Len))
	copyRows(b.operand(b.before), kernel.Dense(operand, b.cols))

	var err error
	b.whole, err = r.Alloc(t, b.before.Len)
	r.must(err)
	r.blocks = append(r.blocks, b)
	r.must(r.Copy(b.whole, b.before))
	return b.operand(b.whole)
}

func (r *rig) download(b kernel.Buffer) kernel.Buffer {
	host := kernel.NewHost(b.Type, b.Len)
	r.must(r.Copy(host, b))
	return host
}

func (r *rig) read(b kernel.Buffer) []float64 {
	if !b.Present() {
		return nil
	}
	return oracle.Values(r.download(b))
}

func (r *rig) inspect(b block) {
	after := r.download(b.whole)
	if b.writable {
		copyRows(b.operand(after), b.operand(b.before))
	}
	if bytes.Equal(after.Bytes(), b.before.Bytes()) {
		return
	}
	for i := range after.Len {
		if got := after.Slice(i, i+1); !bytes.Equal(got.Bytes(), b.before.Slice(i, i+1).Bytes()) {
			r.tr.t.Errorf("%s[%d] was overwritten with %v; it is %d×%d with a stride of %d (writable: %t)",
				b.name, i-b.start, oracle.Values(got)[0], b.rows, b.cols, b.stride, b.writable)
			return
		}
	}
}
