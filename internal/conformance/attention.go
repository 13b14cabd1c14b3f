package conformance

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/logitless/logitless/internal/kernel"
)

var headDims = []int{2, 8, 16, 32, 48, 64, 128}

func attentionShape(heads, kvHeads, headDim int) kernel.AttentionShape {
	return kernel.AttentionShape{Heads: heads, KVHeads: kvHeads, HeadDim: headDim, Theta: []float64{10000, 500000, 100}[heads%3]}
}

func shapeName(s kernel.AttentionShape) string {
	return fmt.Sprintf("D%d_Q%d_KV%d", s.HeadDim, s.Heads, s.KVHeads)
}

// attentionShapes has each head size, and each way of grouping heads.
func attentionShapes() []kernel.AttentionShape {
	if testing.Short() {
		return []kernel.AttentionShape{attentionShape(3, 1, 2), attentionShape(4, 2, 16), attentionShape(1, 1, 64)}
	}
	shapes := []kernel.AttentionShape{
		attentionShape(1, 1, kernel.MaxHeadDim), attentionShape(3, 3, 6), attentionShape(9, 3, 16), attentionShape(8, 1, 32), attentionShape(2, 2, 80),
	}
	for _, d := range headDims {
		shapes = append(shapes, attentionShape(4, 2, d))
	}
	return shapes
}

func testAttention(s suite) {
	run := func(suffix string, shape kernel.AttentionShape, b, t int, edit func(qkv []float64)) {
		s.run(fmt.Sprintf("%s_B%d_T%d%s", shapeName(shape), b, t, suffix), func(tr *trial) {
			checkAttention(tr, kernel.AttentionJob{AttentionShape: shape, B: b, T: t}, edit)
		})
	}
	for _, shape := range attentionShapes() {
		run("", shape, 1, 1, nil)
		run("", shape, 2, 19, nil)
		if !testing.Short() {
			run("", shape, 1, 70, nil)
		}
	}
	for i, t := range edgesTo(65) {
		run("", attentionShape(2, 1+i%2, headDims[i%len(headDims)]), 3-t/32, t, nil)
	}

	// One key far ahead of the rest, late in the sequence, makes a running softmax
	// rescale, and overflows one that subtracts no maximum. It lies along the pair
	// of elements that turns slowest.
	peaked := attentionShape(1, 1, 32)
	run("_late_peak", peaked, 1, 70, func(qkv []float64) {
		for t := range 70 {
			row(qkv, t, peaked.QKVWidth())[15] = 8
		}
		row(qkv, 66, peaked.QKVWidth())[32+15] = 80
	})
	if testing.Short() {
		return
	}
	run("", attentionShape(2, 1, 32), 2, 127, nil)
	run("", attentionShape(2, 1, 64), 1, 128, nil)
	run("", attentionShape(1, 1, 128), 2, 129, nil)
	run("", attentionShape(1, 1, 48), 1, 255, nil)
	run("", attentionShape(2, 2, 16), 1, 256, nil)
	run("", attentionShape(2, 1, 8), 2, 257, nil)
	run("", attentionShape(2, 1, 64), 1, 260, nil)
}

func checkAttention(tr *trial, job kernel.AttentionJob, edit func(qkv []float64)) {
	tr.sometimesUnaligned()
	n := job.B * job.T
	qkv, dOut := tr.normal(n*job.QKVWidth(), 1), tr.normal(n*job.OutWidth(), 1)
	if edit != nil {
		edit(qkv)
	}
	c := tr.both(func(r *rig) tensors {
		job.QKV, job.Out, job.Saved = r.inOut("QKV", tr.narrow, qkv), r.out("Out", tr.narrow, len(dOut)), r.out("Saved", tr.wide, n*job.Heads)
		r.must(r.Attention(job))
		out, grad := r.read(job.Out), r.out("dQKV", tr.narrow, len(qkv))
		r.must(r.AttentionGrad(job, grad, r.in("dOut", tr.narrow, dOut)))
		return tensors{"Out": out, "dQKV": r.read(grad)}
	})
	c.expectType("Out", job.OutWidth(), tr.narrow)
	c.expectType("dQKV", job.QKVWidth(), tr.narrow)
}

// generation is a series of calls of CachedAttention on one cache.
type generation struct {
	calls [][]kernel.CacheRow
	slots int32
}

// reserve returns the first of n new slots. It leaves one unused on each side.
func (g *generation) reserve(n int) int32 {
	g.slots += int32(n) + 2
	return g.slots - int32(n) - 1
}

// prefill adds a call that stores prompts, and returns them as prefixes.
func (g *generation) prefill(lengths ...int) []kernel.CacheRow {
	var rows, prefixes []kernel.CacheRow
	for _, length := range lengths {
		start := g.reserve(length)
		prefixes = append(prefixes, kernel.CacheRow{Prefix: start, PrefixLen: int32(length)})
		for t := range int32(length) {
			rows = append(rows, kernel.CacheRow{Start: start, Slot: start + t})
		}
	}
	g.calls = append(g.calls, rows)
	return prefixes
}

// decode continues each prefix several times over, with a call for each entry of
// steps that adds so many tokens to every sequence.
func (g *generation) decode(prefixes []kernel.CacheRow, group int, steps ...int) {
	calls := make([][]kernel.CacheRow, len(steps))
	for _, r := range slices.Repeat(prefixes, group) {
		r.Start = g.reserve(len(steps) * slices.Max(steps))
		r.Slot = r.Start
		for call, tokens := range steps {
			for range tokens {
				calls[call] = append(calls[call], r)
				r.Slot++
			}
		}
	}
	g.calls = append(g.calls, calls...)
}

func testCachedAttention(s suite) {
	run := func(name string, shape kernel.AttentionShape, plan func(*generation)) {
		s.run(shapeName(shape)+"_"+name, func(tr *trial) {
			var g generation
			plan(&g)
			checkGeneration(tr, shape, g)
		})
	}
	for _, shape := range attentionShapes() {
		run("shared_prefixes", shape, func(g *generation) { g.decode(g.prefill(1, 5, 33), 3, 1, 1, 1) })
		run("no_prefix", shape, func(g *generation) { g.decode(make([]kernel.CacheRow, 1), 2, 1, 1, 17, 1) })
	}
	for i, t := range edgesTo(257) {
		// Heads of two elements are left out: over a long prefix their results
		// nearly cancel, and rounding the cache alone costs 1e-2 of what is left.
		shape := attentionShape(2, 1, headDims[1+i%(len(headDims)-1)])
		group := max(2, 128/shape.HeadDim) // enough results that the largest is a typical one
		run(fmt.Sprint("T", t), shape, func(g *generation) { g.decode(g.prefill(t), group, 1, 1) })
	}
	run("rows_backwards", attentionShape(4, 2, 16), func(g *generation) {
		g.decode(g.prefill(9, 20), 2, 4, 1)
		for _, rows := range g.calls {
			slices.Reverse(rows)
		}
	})
	if !testing.Short() {
		run("long_completions", attentionShape(2, 1, 64), func(g *generation) { g.decode(g.prefill(70), 2, 130, 1) })
		run("many_sequences", attentionShape(4, 2, 32), func(g *generation) { g.decode(g.prefill(3, 8, 13), 50, 1, 1) })
	}
}

// checkGeneration leaves what a slot holds to the back end, and checks only
// which slots it writes. The others stay NaN, to spoil a row that reads them.
func checkGeneration(tr *trial, shape kernel.AttentionShape, g generation) {
	tr.sometimesUnaligned()
	var qkv [][]float64
	for _, rows := range g.calls {
		qkv = append(qkv, tr.normal(len(rows)*shape.QKVWidth(), 1))
	}
	outName := func(call int) string { return fmt.Sprint("Out of call ", call) }
	c := tr.both(func(r *rig) tensors {
		cache, results := r.out("Cache", tr.narrow, int(g.slots)*shape.CacheWidth()), tensors{}
		for call, rows := range g.calls {
			out := r.out("Out", tr.narrow, len(rows)*shape.OutWidth())
			r.must(r.CachedAttention(kernel.CachedAttentionJob{
				AttentionShape: shape, Rows: rows, QKV: r.inOut("QKV", tr.narrow, qkv[call]), Out: out, Cache: cache,
			}))
			results[outName(call)] = r.read(out)
		}
		written := r.read(cache)
		for i, x := range written {
			written[i] = 1
			if math.IsNaN(x) {
				written[i] = 0
			}
		}
		results["written in Cache"] = written
		return results
	})
	for call := range g.calls {
		c.expectType(outName(call), shape.OutWidth(), tr.narrow)
	}
	c.absolute("written in Cache", shape.CacheWidth(), 0)
}
