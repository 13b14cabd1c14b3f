package head

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"gorgonia.org/gorgonia"

	"github.com/logitless/logitless/internal/graph"
	"github.com/logitless/logitless/internal/kernel"
)

// Teacher is a second head on a Plan's rows. It gets no gradient.
type Teacher struct {
	plan        *Plan
	shape       kernel.HeadShape
	x, w, bias  *graph.Operand
	divergences []float64
}

// AddTeacher checks a teacher against the plan's own head, the student, and declares its operands.
func (p *Plan) AddTeacher(h Params, hidden *gorgonia.Node) (*Teacher, error) {
	if err := graph.CheckNode("teacherHidden", hidden, []graph.Dtype{p.Dtype}); err != nil {
		return nil, err
	}
	if shape := hidden.Shape(); len(shape) == 0 || !slices.Equal(shape[:len(shape)-1], p.Lead) {
		return nil, fmt.Errorf("teacherHidden has shape %v and hidden %v, which may differ in the last axis only",
			shape, p.spec.Hidden.Shape())
	}
	shape, err := h.Shape(hidden)
	if err != nil {
		return nil, fmt.Errorf("the teacher: %w", err)
	}
	if shape.Vocab != p.Vocab {
		return nil, fmt.Errorf("the student's vocabulary has %d tokens and the teacher's %d: "+
			"if the extra ones are padding, set Head.Vocab", p.Vocab, shape.Vocab)
	}
	if _, err := kernel.Budget(p.spec.Options.Workspace, p.backend.DistillWorkspace(p.shape, shape), 0); err != nil {
		return nil, err
	}

	// The two may share a node, which an op takes only once.
	operand := func(name string, n, students *gorgonia.Node, shared *graph.Operand, t kernel.DType) *graph.Operand {
		if n == students {
			return shared
		}
		return p.Constant(name, n, t)
	}
	operandType, err := p.backend.OperandType(shape.FullType)
	return &Teacher{
		plan: p, shape: shape,
		x:    operand("teacherHidden", hidden, p.spec.Hidden, p.x, operandType),
		w:    operand("the teacher's Head.Weight", h.Weight, p.spec.Head.Weight, p.w, operandType),
		bias: operand("the teacher's Head.Bias", h.Bias, p.spec.Head.Bias, p.bias, shape.FullType),
	}, err
}

var errInfiniteDivergence = errors.New("the divergence is infinite: " +
	"a head forbids every token, or one that the other allows (a mix strictly between 0 and 1 takes that)")

// Distill returns the mean divergence of the live rows. Like Fuse, it also computes
// any gradients, and Rescale is its backward function.
func (t *Teacher) Distill(mix float64) (mean float64, err error) {
	p := t.plan
	if len(p.Live) == 0 {
		return 0, p.ZeroGrads()
	}
	job := kernel.DistillJob{
		Student: p.batch(p.Live), Mix: mix, Grads: p.grads(), Weight: 1 / float64(len(p.Live)),
		Divergences: resize(&t.divergences, len(p.Live)),
	}
	job.Teacher = job.Student
	job.Teacher.HeadShape = t.shape
	job.Teacher.X = t.x.Buffer
	job.Teacher.W = t.w.Buffer
	job.Teacher.Bias = t.bias.Buffer
	if err := p.backend.Distill(&job); err != nil {
		return 0, err
	}
	for i, divergence := range job.Divergences {
		if math.IsInf(divergence, 1) {
			return 0, p.At(p.Live[i], errInfiniteDivergence)
		}
		mean += divergence * job.Weight
	}
	return mean, nil
}
