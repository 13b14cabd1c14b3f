package conformance

import (
	"math"
	"slices"
	"sort"

	"github.com/stretchr/testify/assert"

	"github.com/logitless/logitless/internal/kernel"
)

// head is a headCase with its operands drawn. Its Batch has no buffers.
type head struct {
	headCase
	kernel.Batch
	tr         *trial
	n          int       // rows of X
	dense      bool      // TrainJob.Dense
	x, w, bias []float64 // w is [V,H] even if the head is transposed
}

func (s suite) forEachHead(cases []headCase, test func(*head)) {
	for _, c := range cases {
		s.run(c.name, func(tr *trial) { test(tr.newHead(c)) })
	}
}

func (tr *trial) newHead(c headCase) *head {
	h := &head{headCase: c, tr: tr}
	tr.unaligned = c.has(unaligned)
	h.drawShape()
	h.drawRows()
	h.drawOperands()
	if c.edit != nil {
		c.edit(h)
	}
	h.spoilUnread()
	tr.describe("%d live rows of %d, %+v, %v", len(h.Live), h.n, h.HeadShape, c.features)
	return h
}

func (h *head) drawShape() {
	rng := h.tr.rng
	h.HeadShape = kernel.HeadShape{
		FullType: h.tr.fullType, H: h.h, V: h.vocab, Vocab: h.vocab, Scale: 1, Transposed: h.has(transposed),
	}
	if h.has(padded) {
		h.V = pick(rng, h.vocab+1, (h.vocab+8)&^7, (h.vocab+128)&^127)
	}
	if h.has(scaled) {
		h.Scale = pick(rng, 0.3, 1.5)
	}
	if h.has(capped) {
		h.Softcap = pick(rng, 3.0, 30)
	}
	if h.has(identity) {
		h.Identity = true
		h.Transposed = false
		h.H = h.V
	}
}

func (h *head) drawRows() {
	rng := h.tr.rng
	h.n = h.live
	if h.has(subset) {
		h.n += 1 + h.live/2
	}
	for i, n := range rng.Perm(h.n)[:h.live] {
		invTemp := 1.0
		target := pick(rng, 0, h.Vocab-1, rng.IntN(h.Vocab), rng.IntN(h.Vocab), rng.IntN(h.Vocab))
		if h.has(tempered) {
			invTemp = h.tr.uniform(0.5, 1.5)
		}
		if h.has(someTargets) && i%3 == 1 {
			target = -1
		}
		h.Live = append(h.Live, int32(n))
		h.InvTemp = append(h.InvTemp, invTemp)
		h.Targets = append(h.Targets, int32(target))
	}
	if !h.has(shuffled) {
		slices.Sort(h.Live)
	}
	if h.has(noTargets) {
		h.Targets = nil
	}
}

// drawOperands gives the logits a standard deviation of about 2.
func (h *head) drawOperands() {
	tr := h.tr
	if h.Identity {
		h.x = tr.normal(h.n*h.H, 2/h.Scale)
	} else {
		h.x = tr.normal(h.n*h.H, 1)
		h.w = tr.normal(h.V*h.H, 2/h.Scale/math.Sqrt(float64(h.H)))
	}
	if h.has(biased) || h.has(forbidding) {
		h.bias = tr.normal(h.V, 1/h.Scale)
	}
	if h.has(forbidding) {
		for _, v := range tr.rng.Perm(h.Vocab)[:h.Vocab/3] {
			h.bias[v] = negInf
		}
	}
	if h.has(integer) {
		for _, operand := range [][]float64{h.x, h.w, h.bias} {
			for i, x := range operand {
				operand[i] = math.Round(x)
			}
		}
		for i, x := range h.InvTemp {
			h.InvTemp[i] = math.Round(2*x) / 2
		}
	}
}

// spoilUnread puts NaN wherever the back end must not look.
func (h *head) spoilUnread() {
	spoil := func(x []float64) { copy(x, filled(len(x), nan)) }
	for n := range h.n {
		x := row(h.x, n, h.H)
		if !h.isLive(n) {
			spoil(x)
		} else if h.Identity {
			spoil(x[h.Vocab:])
		}
	}
	if h.w != nil {
		spoil(h.w[h.Vocab*h.H:])
	}
	if h.bias != nil {
		spoil(h.bias[h.Vocab:])
	}
}

func (h *head) isLive(n int) bool { return slices.Contains(h.Live, int32(n)) }

func (h *head) target(i int) int {
	if h.Targets == nil {
		return -1
	}
	return int(h.Targets[i])
}

// operands returns the type of X.
func (h *head) operands() kernel.DType {
	if h.Identity {
		return h.tr.fullType
	}
	return h.tr.operandType
}

// weightWidth returns the length of a row of W as it is stored.
func (h *head) weightWidth() int {
	if h.Transposed {
		return h.V
	}
	return h.H
}

// ordinaryLogit is the largest logit for which accuracyOf holds as it stands.
const ordinaryLogit = 16

// accuracy allows for the rounding of the logits themselves, which grows with them.
func (h *head) accuracy(logits ...[]float64) accuracy {
	growth := max(1, largest(slices.Concat(logits...))/ordinaryLogit)
	a := accuracyOf(h.operands())
	return accuracy{a.absolute * growth, max(a.relative, accuracyOf(h.tr.fullType).relative*growth)}
}

// batch puts the head on a back end.
func (h *head) batch(r *rig) kernel.Batch {
	b := h.Batch
	w := h.w
	if h.Transposed {
		w = make([]float64, len(h.w))
		for i, x := range h.w {
			w[i%h.H*h.V+i/h.H] = x
		}
	}
	b.X = r.in("X", h.operands(), h.x)
	b.W = r.in("W", h.tr.operandType, w)
	b.Bias = r.in("Bias", h.tr.fullType, h.bias)
	if r.exact {
		b.Workspace = 0
	}
	return b
}

// leastWorkspace finds by bisection the smallest workspace that BlockRows takes.
func (h *head) leastWorkspace(pass kernel.Pass) int {
	return 1 + sort.Search(1<<30, func(n int) bool {
		_, err := h.tr.backend.BlockRows(h.HeadShape, pass, n+1)
		return err == nil
	})
}

// limitWorkspace sets the workspace that the case's features ask for.
func (h *head) limitWorkspace(pass kernel.Pass) {
	switch {
	case h.has(leastSpace):
		h.Workspace = h.leastWorkspace(pass)
	case h.has(smallSpace):
		h.Workspace = 7 * h.leastWorkspace(pass) / 2
	}
}

// finished checks the outcome of a call that takes a workspace.
func (h *head) finished(r *rig, err error) {
	h.tr.t.Helper()
	r.must(err)
	if r.exact {
		return
	}
	stats := r.Stats()
	h.tr.describe("kernel %q used %d bytes of a workspace of %d", stats.Kernel, stats.Workspace, h.Workspace)
	assert.NotEmpty(h.tr.t, stats.Kernel, "Stats().Kernel")
	if h.Workspace > 0 {
		assert.LessOrEqual(h.tr.t, stats.Workspace, h.Workspace, "Stats().Workspace")
	}
}
