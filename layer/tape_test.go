package layer_test

import (
	"math"
	"slices"
)

// tape is reverse-mode differentiation of float64 scalars. With twin_test.go it is
// an oracle that shares nothing with the library or its kernels.
type tape struct{ scalars []*scalar }

type scalar struct {
	value, gradient float64
	parents         []*scalar
	slopes          []float64 // by each parent
}

type (
	vector = []*scalar
	matrix = []vector
)

func (t *tape) add(s scalar) *scalar {
	t.scalars = append(t.scalars, &s)
	return &s
}

func (t *tape) constant(x float64) *scalar { return t.add(scalar{value: x}) }

// apply takes the slope of f by a central difference.
func (t *tape) apply(f func(float64) float64, x *scalar) *scalar {
	h := 1e-6 * max(math.Abs(x.value), 1e-3)
	return t.add(scalar{value: f(x.value), parents: vector{x},
		slopes: []float64{(f(x.value+h) - f(x.value-h)) / (2 * h)}})
}

// mix returns Σ factors[i]·xs[i].
func (t *tape) mix(xs vector, factors ...float64) *scalar {
	s := scalar{parents: xs, slopes: factors}
	for i, x := range xs {
		s.value += factors[i] * x.value
	}
	return t.add(s)
}

func (t *tape) plus(x, y *scalar) *scalar  { return t.mix(vector{x, y}, 1, 1) }
func (t *tape) times(x, y *scalar) *scalar { return t.dot(vector{x}, vector{y}) }

func (t *tape) dot(xs, ys vector) *scalar {
	var s scalar
	for i, x := range xs {
		s.value += x.value * ys[i].value
		s.parents, s.slopes = append(s.parents, x, ys[i]), append(s.slopes, ys[i].value, x.value)
	}
	return t.add(s)
}

func (t *tape) scaledSum(xs vector, factor float64) *scalar {
	return t.mix(xs, each(xs, func(*scalar) float64 { return factor })...)
}

func (t *tape) logSoftmax(zs vector) vector {
	peak := t.constant(slices.Max(each(zs, func(z *scalar) float64 { return z.value })))
	zs = each(zs, func(z *scalar) *scalar { return t.mix(vector{z, peak}, 1, -1) })
	logSum := t.apply(math.Log, t.scaledSum(each(zs, func(z *scalar) *scalar { return t.apply(math.Exp, z) }), 1))
	return each(zs, func(z *scalar) *scalar { return t.mix(vector{z, logSum}, 1, -1) })
}

// backward spreads the gradients that have been set to the scalars before them.
func (t *tape) backward() {
	for i := len(t.scalars) - 1; i >= 0; i-- {
		s := t.scalars[i]
		for j, parent := range s.parents {
			parent.gradient += s.gradient * s.slopes[j]
		}
	}
}

func each[A, B any](list []A, f func(A) B) (results []B) {
	for _, x := range list {
		results = append(results, f(x))
	}
	return results
}

func zip[A any](xs, ys []A, f func(x, y A) A) (results []A) {
	for i, x := range xs {
		results = append(results, f(x, ys[i]))
	}
	return results
}
