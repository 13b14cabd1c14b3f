package kernel

import (
	"cmp"
	"fmt"
)

// Distiller is the part of a Backend that compares the distributions of two heads.
type Distiller interface {
	// DistillWorkspace returns the least workspace that Distill takes, in bytes.
	DistillWorkspace(student, teacher HeadShape) int

	// Distill takes two products for the divergences, and two more for the gradients.
	Distill(job *DistillJob) error
}

// DistillJob is the argument of Distiller.Distill. With the student's probabilities
// s, the teacher's t and M = Mix·t + (1−Mix)·s, a row's divergence is
//
//	KL(t‖s)                           if Mix is 0
//	KL(s‖t)                           if Mix is 1
//	Mix·KL(t‖M) + (1−Mix)·KL(s‖M)     in between
type DistillJob struct {
	// The batches have the same FullType, Vocab, Live, InvTemp and Workspace, and no Targets.
	Student, Teacher Batch
	Mix              float64

	// Grads, unless DX is absent, is overwritten in full with the student's
	// gradient of Weight·Σ Divergences. It may hold anything if one is not finite.
	Grads  HeadGrads
	Weight float64

	// Divergences receives one for each live row. It is NaN if a logit is NaN or
	// +Inf. Otherwise it is +Inf where the formula is, and also if a head forbids
	// every token.
	Divergences []float64
}

// Budget returns the bytes that a call may use, given the caller's bound or 0, the
// least that would do, and the back end's default.
func Budget(workspace, least, byDefault int) (int, error) {
	if budget := cmp.Or(workspace, max(least, byDefault)); budget >= least {
		return budget, nil
	}
	return 0, fmt.Errorf("%w: %d bytes, and one row takes %d", ErrWorkspace, workspace, least)
}
