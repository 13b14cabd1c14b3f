package conformance

import (
	"fmt"
	"math"
	"slices"

	"github.com/stretchr/testify/assert"

	"github.com/logitless/logitless/internal/kernel"
)

func testDistill(s suite) {
	for i, c := range append(featureCases(), sizeCases()...) {
		if c.vocab > 1 { // one token has no gradient but rounding error
			s.forEachHead([]headCase{c}, func(h *head) { checkDistill(h, h.drawTeacher(), []float64{0, 1, 0.3}[i%3]) })
		}
	}
	for _, mix := range []float64{0, 0.9, 1} {
		s.group(fmt.Sprint("mix", mix), func(s suite) { s.testMix(mix) })
	}
	s.forEachHead([]headCase{featured("workspace", nil)}, func(h *head) {
		teacher := h.drawTeacher()
		h.Workspace = s.backend.DistillWorkspace(h.HeadShape, teacher.HeadShape) - 1
		h.tr.onBackend(func(r *rig) tensors {
			assert.ErrorIs(h.tr.t, r.Distill(h.distillJob(r, teacher, 0)), kernel.ErrWorkspace)
			return nil
		})
	})
}

func (s suite) testMix(mix float64) {
	with := func(edit func(student, teacher *head), cases ...headCase) {
		s.forEachHead(cases, func(h *head) {
			teacher := h.drawTeacher()
			edit(h, teacher)
			checkDistill(h, teacher, mix)
		})
	}
	// A student that is certain of one token has a gradient of 1e-80 under any other mix.
	certain := func(c headCase) bool { return mix > 0 && (c.name == "large_first" || c.name == "large_last") }
	with(func(_, _ *head) {},
		append(slices.DeleteFunc(valueCases(), certain),
			featured("no_grads", nil, noGrads),
			featured("frozen", nil, biased, noDW, noDBias))...)
	with(func(_, teacher *head) { teacher.bias[5] = negInf },
		featured("only_teacher_forbids", nil), featured("only_teacher_forbids_softcap", nil, capped))
	with(func(student, _ *head) { student.bias[5] = negInf },
		featured("only_student_forbids", nil, biased), featured("only_student_forbids_softcap", nil, biased, capped))
	with(func(_, teacher *head) { teacher.bias[5] = nan }, featured("nan_teacher", nil))
}

// drawTeacher returns another head on h's rows, which forbids the same tokens.
func (h *head) drawTeacher() *head {
	rng := h.tr.rng
	c := sized("teacher of "+h.name, h.live, pick(rng, 8, 40, 13), h.vocab)
	c.features = append(slices.DeleteFunc(c.features, func(f feature) bool { return f == forbidding }), biased)
	teacher := &head{headCase: c, tr: h.tr, n: h.n}
	teacher.drawShape()
	teacher.Live, teacher.InvTemp = h.Live, h.InvTemp
	teacher.drawOperands()
	for v, bias := range h.bias {
		if bias == negInf {
			teacher.bias[v] = negInf
		}
	}
	teacher.spoilUnread()
	h.tr.describe("teacher %+v", teacher.HeadShape)
	return teacher
}

func (h *head) distillJob(r *rig, teacher *head, mix float64) *kernel.DistillJob {
	h.Targets = nil
	teacher.Workspace = h.Workspace
	job := &kernel.DistillJob{
		Student: h.batch(r), Teacher: teacher.batch(r),
		Mix: mix, Weight: 0.7, Divergences: filled(len(h.Live), -7),
	}
	if !h.has(noGrads) {
		job.Grads = h.grads(r, func(n int) []float64 { return filled(n, nan) })
	}
	return job
}

func checkDistill(h, teacher *head, mix float64) {
	switch least := h.tr.backend.DistillWorkspace(h.HeadShape, teacher.HeadShape); {
	case h.has(leastSpace):
		h.Workspace = least
	case h.has(smallSpace):
		h.Workspace = 9 * least / 2
	}
	h.tr.describe("mix %v", mix)
	c := h.tr.both(func(r *rig) tensors {
		job := h.distillJob(r, teacher, mix)
		h.finished(r, r.Distill(job))
		out := tensors{"divergence": job.Divergences}
		if slices.ContainsFunc(job.Divergences, func(d float64) bool { return math.IsNaN(d) || math.IsInf(d, 0) }) {
			return out
		}
		return r.readGrads(out, job.Grads)
	})
	a := h.accuracy(h.tr.onOracle(h.score)["logsumexp"], c.want["divergence"])
	c.absolute("divergence", 1, a.absolute)
	if !h.tr.t.Failed() {
		h.compareGrads(c, a)
	}
}
