//go:build gpu

package cuda

import (
	"math"
	"slices"

	"github.com/logitless/logitless/internal/cuda/driver"
	"github.com/logitless/logitless/internal/kernel"
)

// A fused kernel stores exponentials against a guess, made before the row's
// largest logit is known. They, and the factors that undo the guess, are safely
// within range if it is off by at most safeMiss. If it is not, the block is
// computed again, as offsets.
const (
	safeMiss      = 40
	guessHeadroom = 20 // above the target's logit
)

type gradsFunc = func(first int, moments []kernel.Moments, grads []kernel.LogitGrad) error

// trainer is a call of Train.
type trainer struct {
	forward
	job           *kernel.TrainJob
	dx, dw, dBias driver.Ptr
	dwWritten     bool
	replayed      bool // the scratch holds the forward pass already
	ahead         bool // the block's product for DX is queued before its gradients are known
}

// replay names the job whose forward pass the scratch holds, until its next use.
type replay struct {
	job         uint64
	scratchUses int
}

// Train implements kernel.Heads.
func (b *Backend) Train(job *kernel.TrainJob) error {
	return b.onHead(&job.Batch, kernel.TrainPass, func(h *head) {
		t := newTrainer(h, job)
		t.replayed = job.Replay != 0 && b.replay == replay{job.Replay, h.c.ScratchUses()}
		if !h.reserve() {
			return
		}
		t.keep = keepOffsets
		if h.fused && h.Softcap == 0 && !job.LogProbs && !job.Total {
			t.keep = keepExponentials
		}
		t.clearGrads()
		first := 0
		for _, end := range job.Ends {
			if end-first <= h.capacity {
				t.block(first, end-first, job.Differentiate)
			} else {
				t.blockInTwoPasses(first, end-first)
			}
			first = end
		}
		if !t.dwWritten {
			h.c.Zero(t.dw, job.Grads.DW.Size())
		}
		if !t.replayed && len(job.Live) <= h.capacity && h.c.OK() {
			b.replay = replay{job.Replay, h.c.ScratchUses()}
		}
	})
}

func newTrainer(h *head, job *kernel.TrainJob) *trainer {
	g := job.Grads
	return &trainer{
		forward: forward{head: h, entropy: job.Entropy, total: job.Total}, job: job,
		dx: float32s(h.c, g.DX), dw: float32s(h.c, g.DW), dBias: float32s(h.c, g.DBias),
	}
}

// clearGrads leaves out the part of dW that the first product overwrites.
func (t *trainer) clearGrads() {
	g := t.job.Grads
	t.c.Zero(t.dx, g.DX.Size())
	t.c.Zero(t.dBias, g.DBias.Size())
	if t.V > t.Vocab {
		padding := 4 * t.Vocab * t.weight().TokenStride
		t.c.Zero(t.dw.Add(padding), g.DW.Size()-padding)
	}
}

// blockInTwoPasses takes a block that was sized for the fused route through the
// unfused one, which has room for only part of it at a time.
func (t *trainer) blockInTwoPasses(first, count int) {
	moments := make([]kernel.Moments, count)
	grads := make([]kernel.LogitGrad, count)
	pass := func(f gradsFunc) {
		for r := 0; r < count; r += t.capacity {
			t.block(first+r, min(t.capacity, count-r), f)
		}
	}
	pass(func(i int, part []kernel.Moments, _ []kernel.LogitGrad) error {
		copy(moments[i-first:], part)
		return nil
	})
	t.ask(t.job.Differentiate, first, moments, grads)
	pass(func(i int, _ []kernel.Moments, part []kernel.LogitGrad) error {
		copy(part, grads[i-first:])
		return nil
	})
}

func (t *trainer) ask(f gradsFunc, first int, moments []kernel.Moments, grads []kernel.LogitGrad) {
	if t.c.OK() {
		t.c.Fail(f(first, moments, grads))
		t.c.Bind()
	}
}

// blockRows is the host's side of one block, by row of the block.
type blockRows struct {
	first     int
	summaries []summary
	guesses   []float32
	grads     []rowGrad
	zero      []int // the rows without a gradient, rising
	missed    bool  // some guess was unsafe
}

func (t *trainer) block(first, count int, gradsOf gradsFunc) {
	c := t.c
	if !c.OK() {
		return
	}
	defer c.Recycle()
	if !t.replayed {
		t.fetchRows(first, count, 0, 0)
	}
	t.hidden = t.hiddenOf(first, count)
	rows := blockRows{first: first}
	var summaries, guesses, grads driver.Ptr
	rows.summaries, summaries = driver.Mapped[summary](c, count)
	rows.grads, grads = driver.Mapped[rowGrad](c, count)
	if t.keep == keepExponentials {
		rows.guesses, guesses = driver.Mapped[float32](c, count)
		t.guess(count)
	}

	// The host's work on the gradients hides behind the product for DX, or else behind the next part.
	t.ahead = t.job.Dense && t.keep == keepExponentials && t.dx != 0
	cuts := t.cutsOf(count)
	launch := func(part int) {
		if !t.replayed {
			t.multiply(cuts[part], cuts[part+1]-cuts[part])
		}
		t.merge(cuts[part], cuts[part+1]-cuts[part], summaries, guesses)
	}
	launch(0)
	for part := range len(cuts) - 1 {
		c.Mark()
		if part+2 < len(cuts) {
			launch(part + 1)
		} else if t.ahead {
			t.multiplyAhead(count)
		}
		if c.SyncToMark() {
			t.takeGrads(&rows, cuts[part], cuts[part+1], gradsOf)
		}
	}

	listed := rows.compact()
	if listed == 0 || !c.OK() {
		return
	}
	if rows.missed {
		t.keep = keepOffsets // for later blocks too, which are likely to miss again
		t.ahead = false
		t.multiply(0, count)
	}
	t.fetch(0, 0, grads, bytesOf[rowGrad](listed))
	t.backward(t.differentiate(listed, count), listed)
}

func (t *trainer) guess(count int) {
	if !t.replayed {
		w := t.weight()
		t.launch("score.cu", "guess_refs", warpEach(count), t.scratch[rowsPiece], driver.Int(count), t.hidden,
			driver.Int(t.H), w.Data, driver.Int(w.TokenStride), driver.Int(w.HiddenStride),
			t.bias, driver.Float(guessHeadroom))
	}
}

// cutsOf returns where the parts of a block begin and end. Each part takes the
// device about as long as the one before it takes the host.
func (t *trainer) cutsOf(count int) []int {
	const (
		pair        = 2 * tileRows
		leastCut    = 8 * pair // a smaller block does not repay another launch
		hostRowCost = 28e6     // the H·V at which a row takes the device as long as a policy loss takes the host
	)
	cuts := []int{count}
	if t.fused && t.job.Divisible && !t.replayed && !t.ahead && count >= leastCut {
		growth := max(1.5, float64(t.H*t.Vocab)/hostRowCost)
		for size := float64(max(2*pair, count/8)); float64(cuts[len(cuts)-1]) > 1.5*size; size *= growth {
			cuts = append(cuts, (cuts[len(cuts)-1]-int(size))/pair*pair)
		}
	}
	cuts = append(cuts, 0)
	slices.Reverse(cuts)
	return cuts
}

// takeGrads asks for the gradients of the block's rows lo to hi.
func (t *trainer) takeGrads(rows *blockRows, lo, hi int, gradsOf gradsFunc) {
	s := &t.backend.headState
	t.toMoments(resize(&s.moments, hi-lo), rows.first+lo, rows.summaries[lo:hi])
	clear(resize(&s.grads, hi-lo))
	t.ask(gradsOf, rows.first+lo, s.moments, s.grads)
	for r := lo; r < hi; r++ {
		grad := &s.grads[r-lo]
		sum := &rows.summaries[r]
		gain := t.gain(rows.first + r)
		if grad.IsZero() {
			rows.zero = append(rows.zero, r)
			continue
		}
		rows.grads[r] = rowGrad{
			Source: int32(r), Ref: sum.Moments.Ref, TargetU: sum.Target,
			RefLogProb: float32(gain*float64(sum.Moments.Ref) - grad.LogSumExp),
			Target:     float32(grad.Target), Prob: float32(grad.Prob), LogProb: float32(grad.LogProb),
			Uniform: float32(grad.Uniform),
		}
		if rows.guesses != nil && !(gain*math.Abs(float64(sum.Moments.Ref-rows.guesses[r])) <= safeMiss) {
			rows.missed = true
		}
	}
}

// compact fills the places of rows without a gradient from the end of the block,
// and returns how many have one.
func (b *blockRows) compact() int {
	count := len(b.grads)
	zero := b.zero
	for ; len(zero) > 0; count-- {
		if last := len(zero) - 1; zero[last] == count-1 {
			zero = zero[:last]
		} else {
			b.grads[zero[0]] = b.grads[count-1]
			zero = zero[1:]
		}
	}
	return count
}
