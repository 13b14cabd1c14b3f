package oracle

import (
	"math"
	"slices"

	"github.com/logitless/logitless/internal/kernel"
)

// DistillWorkspace implements kernel.Distiller.
func (o *Backend) DistillWorkspace(student, _ kernel.HeadShape) int {
	return student.Vocab * kernel.Float64.Size()
}

// Distill implements kernel.Distiller.
func (o *Backend) Distill(job *kernel.DistillJob) error {
	if err := o.reserve(&job.Student, 1); err != nil {
		return err
	}
	g := newHead(&job.Student).zeroGradients()
	teacher := newHead(&job.Teacher)
	for i := range job.Student.Live {
		z, derivatives := g.logits(i)
		teacherZ, _ := teacher.logits(i)
		var dz []float64
		job.Divergences[i], dz = divergence(z, teacherZ, job.Mix)
		for v, d := range dz {
			g.add(i, v, job.Weight*d*derivatives[v])
		}
	}
	return o.storeGradients(job.Grads, g, kernel.HeadGrads{})
}

// divergence compares two rows of logits, and returns the gradient by the student's too.
func divergence(studentZ, teacherZ []float64, mix float64) (value float64, dz []float64) {
	if slices.Max(studentZ) == negInf || slices.Max(teacherZ) == negInf {
		return math.Inf(1), nil
	}
	s, t := logSoftmax(studentZ), logSoftmax(teacherZ)
	dz = make([]float64, len(s))
	switch {
	case math.IsNaN(s[0] + t[0]):
		return math.NaN(), nil
	case mix == 0:
		for v := range dz {
			dz[v] = math.Exp(s[v]) - math.Exp(t[v])
		}
		return kl(t, s), dz
	}
	m := t
	weight := 1.0
	if mix < 1 {
		m = make([]float64, len(s))
		weight = 1 - mix
		for v := range m {
			m[v] = max(s[v], t[v])
			if m[v] != negInf {
				m[v] += math.Log(mix*math.Exp(t[v]-m[v]) + (1-mix)*math.Exp(s[v]-m[v]))
			}
		}
		value = mix * kl(t, m)
	}
	own := kl(s, m)
	for v := range dz {
		if s[v] != negInf {
			dz[v] = weight * math.Exp(s[v]) * (s[v] - m[v] - own)
		}
	}
	return value + weight*own, dz
}

func logSoftmax(z []float64) []float64 {
	m := moments(z, -1, false)
	out := make([]float64, len(z))
	for v, x := range z {
		out[v] = x - m.Ref - math.Log(m.Sum)
	}
	return out
}

// kl takes log-probabilities.
func kl(p, q []float64) (sum float64) {
	for v := range p {
		switch {
		case p[v] == negInf:
		case q[v] == negInf:
			return math.Inf(1)
		default:
			sum += math.Exp(p[v]) * (p[v] - q[v])
		}
	}
	return sum
}
