package cpu

import (
	"math"
	"unsafe"

	"github.com/logitless/logitless/internal/kernel"
)

// DistillWorkspace implements kernel.Distiller.
func (b *Backend) DistillWorkspace(student, teacher kernel.HeadShape) int {
	sums := forwardSplits(&student) * 2 * int(unsafe.Sizeof(float64(0)))
	return rowBytes(&student, kernel.TrainPass) + rowBytes(&teacher, kernel.SelectPass) + sums
}

// Distill implements kernel.Distiller.
func (b *Backend) Distill(job *kernel.DistillJob) error {
	bytes := b.DistillWorkspace(job.Student.HeadShape, job.Teacher.HeadShape)
	live := len(job.Student.Live)
	rows, err := rowsWithin(job.Student.Workspace, bytes, defaultWorkspace[kernel.TrainPass])
	if err != nil {
		return err
	}
	// Equal blocks, since even a short one reads both weights and all of dW.
	rows = b.fit(&job.Student, rows, bytes)
	rows = min(rows, roundUp(ceilDiv(live, ceilDiv(live, rows)), b.single.Lanes))
	return guarded("Distill", func() { b.engine(job.Student.FullType).distill(job, rows) })
}

// comparison is one block of rows under both heads.
//
// With p the student's probabilities, the gradient of a row's divergence D by the
// student's logits is pull_v − p_v·Σ pull, where pull_v = p_v·∂D/∂p_v. The pulls take
// the place of the teacher's logits, and the second term is an ordinary LogitGrad.
type comparison[F kernel.Float] struct {
	*engine[F]
	job              *kernel.DistillJob
	student, teacher *sweep[F]
}

func (e *engine[F]) distill(job *kernel.DistillJob, rows int) {
	student := e.open(&job.Student)
	teacher := e.open(&job.Teacher)
	defer student.close()
	defer teacher.close()
	e.zero(job.Grads.DX)
	e.zero(job.Grads.DBias)
	g := newBackward(student, job.Grads)
	student.sweeps(rows, func(s *sweep[F]) {
		c := comparison[F]{e, job, s, &sweep[F]{head: teacher, first: s.first, rows: s.rows}}
		c.student.runKeeping()
		c.teacher.runKeeping()
		grads := c.run()
		if job.Grads.DX.Present() {
			g.addend = c.teacher.kept
			g.block(s, grads)
		}
	})
	g.clearUnwritten(job.Grads.DW)
}

func (s *sweep[F]) runKeeping() {
	s.kept = s.scratch.logits.take(s.rows * s.Vocab)
	s.moments = s.scratch.moments.take(s.rows)
	s.run()
}

// run fills the block's divergences, and returns the part of its gradient that is not the pulls.
func (c comparison[F]) run() []kernel.LogitGrad {
	s := c.student
	splits := forwardSplits(&s.HeadShape)
	panels := ceilDiv(s.rows, c.panel)
	sums := s.scratch.sums.zeros(2 * splits * s.rows) // for each split and row: the divergence and the pull
	c.each(splits*panels, threadsFor(cost(s.rows, s.Vocab, 8*elementCost)), func(w *worker[F], task int) {
		split, top := task/panels, task%panels*c.panel
		lo, hi := share(s.Vocab, chunk, splits, split)
		rows := min(c.panel, s.rows-top)
		panelSums := sums[2*(split*s.rows+top):]
		direct := c.directKL(top, rows)
		for v := lo; v < hi; v += chunk {
			p := patch[F]{row: top, rows: rows, width: roundUp(rows, c.Lanes), token: v, tokens: min(chunk, hi-v)}
			if !direct.compare(w, &p, panelSums) {
				c.compare(w, &p, panelSums)
			}
		}
	})
	grads := s.scratch.grads.take(s.rows)
	for r := range grads {
		var divergence, pull float64
		for at := 2 * r; at < len(sums); at += 2 * s.rows {
			divergence += sums[at]
			pull += sums[at+1]
		}
		switch both := s.moments[r].Sum * c.teacher.moments[r].Sum; {
		case both == 0:
			divergence = math.Inf(1)
		case math.IsNaN(both):
			divergence = both
		}
		c.job.Divergences[s.first+r] = divergence
		grads[r] = kernel.LogitGrad{LogSumExp: s.moments[r].LogSumExp(), Prob: -c.job.Weight * pull}
	}
	return grads
}

// keptPatch returns its logits as [tokens,rows].
func (s *sweep[F]) keptPatch(p *patch[F]) []F {
	return s.kept[p.row*s.Vocab+p.token*p.rows:][:p.tokens*p.rows]
}

// exponentials returns keptPatch and exp(z − Ref), as [tokens,width].
func (s *sweep[F]) exponentials(w *worker[F], p *patch[F], into *buffer[F]) (z, e []F) {
	z = s.keptPatch(p)
	e = into.take(p.tokens * p.width)
	padded := z
	if p.rows < p.width {
		s.pack(e, rowMajor(z, p.rows), p.tokens, p.rows)
		padded = e
	}
	clear(w.ref[:p.width])
	for r, m := range s.moments[p.row:][:p.rows] {
		w.ref[r] = F(m.Ref)
	}
	for lane := 0; lane < p.width; lane += s.Lanes {
		end := lane + s.Lanes
		s.ExpSum(e[lane:], p.width, padded[lane:], p.width, p.tokens, w.ref[lane:end], w.sum[lane:end], w.dot[lane:end])
	}
	return z, e
}

// compare adds a patch to each of its rows' pair of sums, and stores its pulls.
func (c comparison[F]) compare(w *worker[F], p *patch[F], sums []float64) {
	h := c.student.Batch
	mix := c.job.Mix
	studentZ, studentE := c.student.exponentials(w, p, &w.block)
	teacherZ, teacherE := c.teacher.exponentials(w, p, &w.spare)
	for r := range p.rows {
		sm := &c.student.moments[p.row+r]
		tm := &c.teacher.moments[p.row+r]
		invTemp := h.InvTemp[c.student.first+p.row+r]
		shift := sm.LogSumExp() - tm.LogSumExp()
		studentUnit := 1 / sm.Sum
		teacherUnit := 1 / tm.Sum
		factor := c.job.Weight * h.Scale * invTemp
		limit := h.Softcap * invTemp
		var divergences, pulls float64
		for at, lane := r, r; at < len(studentZ); at, lane = at+p.rows, lane+p.width {
			z := float64(studentZ[at])
			s := float64(studentE[lane]) * studentUnit
			t := float64(teacherE[lane]) * teacherUnit
			gap := float64(teacherZ[at]) - z + shift
			var divergence, pull float64
			switch {
			case !(math.Abs(gap) <= math.MaxFloat64):
				divergence, pull = forbiddenTerms(s, t, gap, mix)
			case mix == 0:
				divergence = t * gap
				pull = -t
			case mix == 1:
				divergence = -s * gap
				pull = -s * gap
			default:
				divergence, pull = mixedTerms(s, t, gap, mix)
			}
			divergences += divergence
			pulls += pull
			if limit != 0 {
				pull *= max(1-z*z/(limit*limit), 0)
			}
			teacherZ[at] = F(factor * pull)
		}
		sums[2*r] += divergences
		sums[2*r+1] += pulls
	}
}

// mixedTerms takes a token's probabilities under the student and the teacher, and ln t − ln s.
func mixedTerms(s, t, gap, mix float64) (divergence, pull float64) {
	larger := max(s, t)
	if larger == 0 {
		return 0, 0
	}
	// ln M less the larger log-probability, which does not lose a small gap.
	lift := kernel.Log((mix*t + (1-mix)*s) / larger)
	pull = (1 - mix) * s * (-lift - max(gap, 0))
	return mix*t*(min(gap, 0)-lift) + pull, pull
}

// forbiddenTerms is for a token that either head forbids, or both.
func forbiddenTerms(s, t, gap, mix float64) (divergence, pull float64) {
	switch {
	case gap > 0 && mix == 0, gap < 0 && mix == 1:
		return math.Inf(1), 0
	case gap > 0 && mix > 0:
		return -mix * t * math.Log(mix), 0
	case gap < 0 && mix > 0:
		pull = -(1 - mix) * s * math.Log1p(-mix)
	}
	return pull, pull
}

// addKept adds the addend to a patch of gradients. Every row of the block is then in a group, in order.
func (g *backward[F]) addKept(p *patch[F]) {
	for top := 0; top < p.rows && g.addend != nil; top += g.panel {
		s := g.sources[top]
		for t := range p.tokens {
			dz := p.z[t*p.width+top:][:s.stride]
			g.Add(dz, dz, g.addend[s.offset+(p.token+t)*s.stride:][:s.stride])
		}
	}
}
