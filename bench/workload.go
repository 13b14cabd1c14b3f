package main

import (
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"

	"gorgonia.org/tensor"

	"github.com/logitless/logitless/internal/device"
	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/ops"
)

// The rollout batch.
const (
	sequences = 64
	groupSize = 8
)

var groupsWithEqualRewards = []int{1, 4, 6}

// mostDrift bounds the log of a ratio, far inside every clip.
const mostDrift = 0.05

// workload holds the operands of one shape, which all its rows share.
type workload struct {
	shape
	on ops.Device

	x, w   []float32 // as the device stores them
	weight tensor.Tensor

	targets    []int
	candidates []int // [N,K]
	dense      batch
	logProbs   []float32 // from our no-grad pass
	old        []float32

	exact []exactRow
}

// batch says which rows count, and how much.
type batch struct {
	mask       []bool
	advantages []float32
}

func newWorkload(s shape, on ops.Device) (*workload, error) {
	operandType, err := device.Handle(on).Backend().OperandType(kernel.Float32)
	if err != nil {
		return nil, err
	}
	random := rand.New(rand.NewPCG(0, 0))
	w := &workload{
		shape: s, on: on,
		x: normals(1, s.N*s.H, 1, operandType), w: normals(2, s.V*s.H, 1/math.Sqrt(float64(s.H)), operandType),
		targets: randomIDs(random, s.N, s.V), candidates: randomIDs(random, s.N*candidateCount, s.V),
		dense: batch{mask: slices.Repeat([]bool{true}, s.N)},
	}
	if w.weight, err = on.Upload(dense(w.w, s.V, s.H)); err != nil {
		return nil, err
	}
	if w.logProbs, err = w.score(); err != nil {
		return nil, err
	}
	for _, logProb := range w.logProbs {
		w.old = append(w.old, logProb+float32(mostDrift*(2*random.Float64()-1)))
		advantage := math.Copysign(0.5+random.Float64(), random.NormFloat64())
		w.dense.advantages = append(w.dense.advantages, float32(advantage))
	}
	w.exact = w.exactRows(sampledRows(s))
	return w, nil
}

func (w *workload) score() ([]float32, error) {
	t, err := w.build(noGradRow)
	if err != nil {
		return nil, err
	}
	if err := t.run(); err != nil {
		return nil, err
	}
	return ops.Values[float32](t.logProbs)
}

func (w *workload) batch(r row) batch {
	if r.rollout {
		return rolloutBatch(w.shape)
	}
	return w.dense
}

func hasRollout(s shape) bool { return s.N%sequences == 0 && s.N >= 4*sequences }

func rolloutBatch(s shape) batch {
	b := batch{mask: make([]bool, s.N), advantages: make([]float32, s.N)}
	positions := s.N / sequences
	prompt := positions / 4
	for i := range sequences {
		group, member := i/groupSize, i%groupSize
		// Every group has short and long completions.
		share := 1.0/8 + 7.0/8*float64(member*groupSize+group)/(sequences-1)
		length := max(1, int(math.Round(share*float64(positions-prompt))))
		for at := i*positions + prompt; at < i*positions+prompt+length; at++ {
			b.mask[at] = true
			if !slices.Contains(groupsWithEqualRewards, group) {
				b.advantages[at] = float32(1 - member%2*2)
			}
		}
	}
	return b
}

func (b batch) live() (n int) {
	for _, kept := range b.mask {
		if kept {
			n++
		}
	}
	return n
}

// sampledRows picks the rows to verify: some that every batch has, and the start of
// some of the rollout's completions, one of them without an advantage.
func sampledRows(s shape) []int {
	rows := []int{0, min(7, s.N-1), s.N - 1}
	for _, i := range []int{0, 9, 27, 45, 62} {
		rows = append(rows, (4*i+1)*s.N/(4*sequences))
	}
	slices.Sort(rows)
	return slices.Compact(rows)
}

// normals returns values that operandType holds exactly.
func normals(seed uint64, n int, deviation float64, operandType kernel.DType) []float32 {
	const chunk = 1 << 18
	values := make([]float32, n)
	inParallel((n+chunk-1)/chunk, func(lo, hi int) {
		for c := lo; c < hi; c++ {
			random := rand.New(rand.NewPCG(seed, uint64(c)))
			for i := c * chunk; i < min(n, (c+1)*chunk); i++ {
				values[i] = float32(deviation * random.NormFloat64())
				if operandType == kernel.BFloat16 {
					values[i] = kernel.ToBF16(values[i]).Float32()
				}
			}
		}
	})
	return values
}

func randomIDs(random *rand.Rand, n, vocab int) []int {
	ids := make([]int, n)
	for i := range ids {
		ids[i] = random.IntN(vocab)
	}
	return ids
}

// inParallel gives each thread a part of 0 to n.
func inParallel(n int, do func(lo, hi int)) {
	var group sync.WaitGroup
	parts := min(n, runtime.GOMAXPROCS(0))
	for i := range parts {
		group.Go(func() { do(i*n/parts, (i+1)*n/parts) })
	}
	group.Wait()
}

func dense[E float32 | int | bool](values []E, sizes ...int) *tensor.Dense {
	return tensor.New(tensor.WithShape(sizes...), tensor.WithBacking(values))
}

// cycle returns the first n elements of values repeated without end.
func cycle[E any](values []E, n int) []E {
	if n <= len(values) {
		return values[:n:n]
	}
	return slices.Repeat(values, (n+len(values)-1)/len(values))[:n]
}
