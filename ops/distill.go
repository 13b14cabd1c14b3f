package ops

import (
	"fmt"

	"github.com/logitless/logitless/internal/graph"
	"github.com/logitless/logitless/internal/head"
)

// Distill returns the mean, over the rows that are not masked, of a divergence
// between two heads' distributions. It is a scalar, and 0 if there are no such rows.
// With M = mix·teacher + (1−mix)·student, the divergence is
//
//	KL(teacher‖student)                           if mix is 0
//	KL(student‖teacher)                           if mix is 1
//	mix·KL(teacher‖M) + (1−mix)·KL(student‖M)     in between
//
// hidden and teacherHidden are [...,H]. The heads have the same number of real
// tokens, and may differ in all else. The teacher gets no gradient. A temperature
// applies to both, and the result is not multiplied by its square.
//
// KL(p‖q) is infinite if q forbids a token that p allows, which is an error of the
// run. A mix in between allows any tokens to be forbidden.
//
// A step takes four matrix products, and holds the logits of one block of rows at a time.
func Distill(
	student Head, hidden *Node, teacher Head, teacherHidden *Node, mix float64, opts ...Option,
) (*Node, error) {
	spec := head.Spec{Name: "Distill", Head: head.Params(student), Hidden: hidden, Pass: head.NoPass}
	spec.Others = []*Node{teacherHidden, teacher.Weight, teacher.Bias}
	if !(mix >= 0 && mix <= 1) {
		return nil, graph.Fail(spec.Name, fmt.Errorf("mix is %v, want a value in [0, 1]", mix))
	}
	p, err := plan(spec, opts, head.Common&^head.Sharded)
	if err != nil {
		return nil, err
	}
	t, err := p.AddTeacher(head.Params(teacher), teacherHidden)
	if err != nil {
		return nil, graph.Fail(spec.Name, err)
	}
	out := p.HostOutput(p.Dtype, nil)
	forward := func() error {
		mean, err := t.Distill(mix)
		out.Set(0, mean)
		return err
	}
	return built(out, p.Build(forward, func() error { return p.Rescale(out) }))
}
