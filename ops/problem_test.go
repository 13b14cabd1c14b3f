package ops_test

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"

	"gorgonia.org/gorgonia"

	"github.com/logitless/logitless/internal/test/testenv"
	"github.com/logitless/logitless/ops"
)

var negInf = math.Inf(-1)

// problem is a head and its inputs, which solve works out from the full logits.
type problem struct {
	n, h, v, vocab int
	x, w, bias     []float64 // w is [V,H]
	transposed     bool
	scale, softcap float64
	temperature    []float64
	targets        []int
	mask           []float64
	candidates     [][]int // by row; nil for the whole vocabulary
	workspace      int

	gLogProb, gEntropy, gLogSumExp []float64
}

func newProblem(r *rand.Rand, n, h, v int) *problem {
	p := &problem{
		n: n, h: h, v: v,
		x: testenv.Normal(r, n*h, 1), w: testenv.Normal(r, v*h, 1.5/math.Sqrt(float64(h))), bias: testenv.Normal(r, v, 1),
		gLogProb: testenv.Normal(r, n, 1), gEntropy: testenv.Normal(r, n, 1), gLogSumExp: testenv.Normal(r, n, 1),
	}
	for range n {
		p.targets = append(p.targets, r.IntN(v))
	}
	return p
}

func fixedProblem() *problem { return newProblem(rand.New(rand.NewPCG(1, 2)), 6, 8, 11) }

// randomProblem has sizes on either side of the tile edges, and a random choice of features.
func randomProblem(r *rand.Rand) *problem {
	pick := func(sizes ...int) int { return sizes[r.IntN(len(sizes))] }
	p := newProblem(r, pick(1, 2, 7, 8, 9, 31, 33, 64, 65, 129), pick(1, 3, 8, 16, 17, 64, 72),
		pick(1, 2, 5, 13, 63, 64, 65, 255, 257))
	sometimes := func() bool { return r.IntN(3) == 0 }
	p.transposed = sometimes()
	if sometimes() {
		p.scale = 0.5 + r.Float64()
	}
	if sometimes() {
		p.softcap = 2 + 5*r.Float64()
	}
	if sometimes() {
		p.vocab = 1 + r.IntN(p.v)
		for i := range p.targets {
			p.targets[i] %= p.vocab
		}
	}
	if sometimes() {
		p.workspace = 64*(p.v+p.h) + 8192
	}
	if sometimes() {
		for range p.n {
			p.temperature = append(p.temperature, float64(5+r.IntN(8))/8)
		}
	}
	if forbidden := r.IntN(p.v); sometimes() {
		p.bias = nil
	} else if !slices.Contains(p.targets, forbidden) {
		p.bias[forbidden] = negInf
	}
	if sometimes() {
		for i := range p.n {
			if p.mask = append(p.mask, float64(r.IntN(3))); p.mask[i] == 0 {
				p.x[i*p.h], p.targets[i] = math.NaN(), -7
			}
		}
	}
	return p
}

func (p *problem) tokens() int     { return cmp.Or(p.vocab, p.v) }
func (p *problem) live(i int) bool { return p.mask == nil || p.mask[i] != 0 }

// restrict gives each row a list of up to k tokens with its target among them.
func (p *problem) restrict(r *rand.Rand, k int) {
	for _, target := range p.targets {
		list := r.Perm(p.tokens())[:1+r.IntN(min(k, p.tokens()))]
		if !slices.Contains(list, target) {
			list[0] = target
		}
		list = append(list, slices.Repeat([]int{-1}, k-len(list))...)
		r.Shuffle(k, func(i, j int) { list[i], list[j] = list[j], list[i] })
		p.candidates = append(p.candidates, list)
	}
}

func transpose(m []float64, rows, columns int) []float64 {
	t := make([]float64, len(m))
	for i, x := range m {
		t[i%columns*rows+i/columns] = x
	}
	return t
}

// nodes is a problem in a graph.
type nodes struct {
	head            ops.Head
	hidden, targets *gorgonia.Node
	opts            []ops.Option
}

func (p *problem) build(g *testenv.Graph) nodes {
	in := nodes{
		head:   ops.Head{Transposed: p.transposed, Vocab: p.vocab, Scale: p.scale, Softcap: p.softcap},
		hidden: g.Resident("x", p.x, p.n, p.h), targets: g.Ints("targets", p.targets), opts: g.Options(),
	}
	if p.transposed {
		in.head.Weight = g.Resident("w", transpose(p.w, p.v, p.h), p.h, p.v)
	} else {
		in.head.Weight = g.Resident("w", p.w, p.v, p.h)
	}
	if p.bias != nil {
		in.head.Bias = g.Resident("bias", p.bias)
	}
	if p.temperature != nil {
		in.opts = append(in.opts, ops.WithRowTemperature(g.Floats("temperature", p.temperature)))
	}
	if p.mask != nil {
		in.opts = append(in.opts, ops.WithMask(g.Floats("mask", p.mask)))
	}
	if p.workspace != 0 {
		in.opts = append(in.opts, ops.WithWorkspace(p.workspace))
	}
	if p.candidates != nil {
		in.opts = append(in.opts,
			ops.WithCandidates(g.Ints("candidates", slices.Concat(p.candidates...), p.n, len(p.candidates[0]))))
	}
	return in
}

func (in nodes) differentiate(g *testenv.Graph, cost *gorgonia.Node) {
	g.Grad(cost, in.hidden, in.head.Weight, in.head.Bias)
}

// logits returns row i's logits, and their derivatives by x·W + b.
func (p *problem) logits(i int) (z, slope []float64) {
	for v := range p.tokens() {
		var y float64
		for j := range p.h {
			y += p.x[i*p.h+j] * p.w[v*p.h+j]
		}
		if p.bias != nil {
			y += p.bias[v]
		}
		d := cmp.Or(p.scale, 1)
		if y *= d; p.softcap != 0 && y != negInf {
			y, d = p.softcap*math.Tanh(y/p.softcap), d/math.Pow(math.Cosh(y/p.softcap), 2)
		}
		if p.temperature != nil {
			y, d = y/p.temperature[i], d/p.temperature[i]
		}
		if y == negInf || p.candidates != nil && !slices.Contains(p.candidates[i], v) {
			y, d = negInf, 0
		}
		z, slope = append(z, y), append(slope, d)
	}
	return z, slope
}

func logSumExp(z []float64) float64 {
	sum, largest := 0.0, slices.Max(z)
	for _, x := range z {
		sum += math.Exp(x - largest)
	}
	return largest + math.Log(sum)
}

type solution struct {
	logProb, entropy, logSumExp []float64
	dx, dw, dBias               []float64
}

// solve returns the statistics, and the gradients of their sum weighted by the g fields.
func (p *problem) solve() solution {
	s := solution{logProb: make([]float64, p.n), entropy: make([]float64, p.n), logSumExp: make([]float64, p.n)}
	at := func(g []float64, i int) float64 {
		if g == nil {
			return 0
		}
		return g[i]
	}
	p.backward(&s, func(i int, z, dz []float64) {
		lse := logSumExp(z)
		s.logProb[i], s.logSumExp[i] = z[p.targets[i]]-lse, lse
		for _, x := range z {
			if x != negInf {
				s.entropy[i] -= math.Exp(x-lse) * (x - lse)
			}
		}
		for v, x := range z {
			if x != negInf {
				dz[v] = math.Exp(x-lse) * (at(p.gLogSumExp, i) - at(p.gLogProb, i) - at(p.gEntropy, i)*(x-lse+s.entropy[i]))
			}
		}
		dz[p.targets[i]] += at(p.gLogProb, i)
	})
	return s
}

// backward sets the gradients of s from those of each live row's logits.
func (p *problem) backward(s *solution, row func(i int, z, dz []float64)) {
	s.dx, s.dw, s.dBias = make([]float64, p.n*p.h), make([]float64, p.v*p.h), make([]float64, p.v)
	for i := range p.n {
		if !p.live(i) {
			continue
		}
		z, slope := p.logits(i)
		dz := make([]float64, len(z))
		row(i, z, dz)
		for v := range dz {
			dy := dz[v] * slope[v]
			s.dBias[v] += dy
			for j := range p.h {
				s.dx[i*p.h+j] += dy * p.w[v*p.h+j]
				s.dw[v*p.h+j] += dy * p.x[i*p.h+j]
			}
		}
	}
	if p.transposed {
		s.dw = transpose(s.dw, p.v, p.h)
	}
}

func (in nodes) wantGradients(g *testenv.Graph, s solution) {
	g.GradNear(s.dx, in.hidden)
	g.GradNear(s.dw, in.head.Weight)
	if in.head.Bias != nil {
		g.GradNear(s.dBias, in.head.Bias)
	}
}
