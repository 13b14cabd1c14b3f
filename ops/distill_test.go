package ops_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/logitless/logitless/internal/test/testenv"
	"github.com/logitless/logitless/ops"
)

func TestDistillReference(t *testing.T) {
	testenv.EachCase(t, "distill", func(_ *testing.T, c *testenv.Case) {
		teacher := ops.Head{Weight: c.Input("teacher_weight"), Vocab: c.Params.Vocab}
		opts := append(c.Options, ops.WithMask(c.Input("mask")))
		loss := c.Must(ops.Distill(c.Head, c.Hidden, teacher, c.Input("teacher_hidden"), c.Params.Mix, opts...))
		c.Differentiate(loss)
		for range 2 {
			c.Run()
			c.Want("loss", loss)
			c.WantGradients()
		}
	})
}

// The teacher is the student's own head on other hidden states, as under an adapter.
func TestDistillProperty(t *testing.T) {
	eachProblem(t, func(t *testing.T, g *testenv.Graph, r *rand.Rand, p *problem) {
		if p.tokens() < 3 {
			t.Skip("the gradient may be all rounding error")
		}
		p.workspace *= 2
		teacher, mix := *p, []float64{0, 1, 0.25}[r.IntN(3)]
		teacher.x = testenv.Normal(r, len(p.x), 1)
		var share float64
		for i := range p.n {
			if p.live(i) {
				share++
			} else {
				teacher.x[i*p.h] = math.NaN()
			}
		}
		share = 1 / max(share, 1)

		in := p.build(g)
		loss := g.Must(ops.Distill(in.head, in.hidden, in.head, g.Resident("teacher", teacher.x, p.n, p.h), mix, in.opts...))
		in.differentiate(g, g.Must(gorgonia.Mul(loss, g.Scalar("factor", -2))))
		g.Run()

		var want solution
		var mean float64
		p.backward(&want, func(i int, z, dz []float64) {
			teacherZ, _ := teacher.logits(i)
			value, derivatives := divergence(z, teacherZ, mix)
			mean += share * value
			for v, d := range derivatives {
				dz[v] = -2 * share * d
			}
		})
		g.Near([]float64{mean}, loss)
		in.wantGradients(g, want)
	})
}

// divergence applies the softmax's Jacobian to the derivatives by the student's probabilities.
func divergence(studentZ, teacherZ []float64, mix float64) (value float64, dz []float64) {
	studentSum, teacherSum := logSumExp(studentZ), logSumExp(teacherZ)
	dz = make([]float64, len(studentZ))
	var mean float64
	for v, z := range studentZ {
		s, t := math.Exp(z-studentSum), math.Exp(teacherZ[v]-teacherSum)
		switch m := mix*t + (1-mix)*s; {
		case z == negInf:
		case mix == 0:
			value, dz[v] = value+t*math.Log(t/s), -t
		case mix == 1:
			value, dz[v] = value+s*math.Log(s/t), s*(math.Log(s/t)+1)
		default:
			value, dz[v] = value+mix*t*math.Log(t/m)+(1-mix)*s*math.Log(s/m), s*(1-mix)*math.Log(s/m)
		}
		mean += dz[v]
	}
	for v, z := range studentZ {
		dz[v] -= math.Exp(z-studentSum) * mean
	}
	return value, dz
}

func TestDistillWithATokenThatOneHeadForbids(t *testing.T) {
	half, third := logs(0.5, 0.5, 0), logs(1.0/3, 1.0/3, 1.0/3)
	evenMix := 0.5*math.Log(1.2) + 0.5*(2*math.Log(0.8)+math.Log(2))/3
	testenv.Each(t, func(t *testing.T, env testenv.Env) {
		for _, c := range []struct {
			student, teacher []float64
			mix, want        float64
		}{
			{third, half, 0, math.Log(1.5)}, {third, half, 0.5, evenMix}, {third, half, 1, math.Inf(1)},
			{half, third, 1, math.Log(1.5)}, {half, third, 0.5, evenMix}, {half, third, 0, math.Inf(1)},
			{half, half, 0, 0}, {half, half, 1, 0}, {logs(1, 0, 0), logs(0, 1, 1), 0.5, math.Ln2},
			{logs(0, 0, 0), third, 0.5, math.Inf(1)},
		} {
			g := env.Graph(t)
			w, x := g.Resident("w", make([]float64, 24), 3, 8), g.Resident("x", make([]float64, 16), 2, 8)
			student := ops.Head{Weight: w, Bias: g.Resident("b", c.student)}
			teacher := ops.Head{Weight: w, Bias: g.Resident("tb", c.teacher)}
			loss := g.Must(ops.Distill(student, x, teacher, x, c.mix, g.Options()...))
			g.Grad(loss, student.Bias)
			if math.IsInf(c.want, 1) {
				require.ErrorContains(t, g.Try(), "at position [0]: the divergence is infinite")
				continue
			}
			g.Run()
			g.Near([]float64{c.want}, loss)
			require.False(t, slices.ContainsFunc(g.Values(student.Bias.Deriv()), math.IsNaN), "%+v", c)
		}
	})
}

func TestDistillWithEveryRowMasked(t *testing.T) {
	testenv.Each(t, func(t *testing.T, env testenv.Env) {
		p, g := fixedProblem(), env.Graph(t)
		p.mask = make([]float64, p.n)
		in := p.build(g)
		loss := g.Must(ops.Distill(in.head, in.hidden, in.head, in.hidden, 0.5, in.opts...))
		in.differentiate(g, loss)
		g.Run()
		require.Equal(t, []float64{0}, g.Values(loss))
		require.Equal(t, make([]float64, len(p.w)), g.Values(in.head.Weight.Deriv()))
	})
}

func TestDistillErrors(t *testing.T) {
	c := newCall(t, testenv.Best(t))
	distill := func(teacher ops.Head, hidden *ops.Node, mix float64, opts ...ops.Option) error {
		_, err := ops.Distill(c.head, c.hidden, teacher, hidden, mix, append(c.Options(), opts...)...)
		return err
	}
	for want, err := range map[string]error{
		"mix is -0.1":                       distill(c.head, c.hidden, -0.1),
		"mix is 1.5":                        distill(c.head, c.hidden, 1.5),
		"mix is NaN":                        distill(c.head, c.hidden, math.NaN()),
		"teacherHidden is nil":              distill(c.head, nil, 0),
		"the teacher: Head.Weight is nil":   distill(ops.Head{}, c.hidden, 0),
		"11 tokens and the teacher's 12":    distill(ops.Head{Weight: c.input(tensor.Float32, 12, 8)}, c.hidden, 0),
		"teacherHidden has shape (5, 8)":    distill(c.head, c.input(tensor.Float32, 5, 8), 0),
		"teacherHidden has dtype float64":   distill(c.head, c.input(tensor.Float64, 6, 8), 0),
		"the teacher: hidden has shape (6,": distill(c.head, c.input(tensor.Float32, 6, 9), 0),
		"WithCandidates is not honoured":    distill(c.head, c.hidden, 0, ops.WithCandidates(c.targets)),
		"workspace too small":               distill(c.head, c.hidden, 0, ops.WithWorkspace(16)),
	} {
		require.ErrorContains(t, err, want)
		require.ErrorContains(t, err, "Distill: ")
	}
}
