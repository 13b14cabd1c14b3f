package head

import (
	"math"

	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/internal/ranking"
)

// restricted is a head whose softmax runs over a list of tokens alone. The back
// end projects onto them, and the few logits per row are finished on the host.
type restricted struct {
	kernel.Heads
	ids *IDs

	ranker     ranking.Ranker[float64]
	rowZ       []float64
	rowIDs     []int32
	moments    []kernel.Moments
	logitGrads []kernel.LogitGrad
}

func (r *restricted) BlockRows(kernel.HeadShape, kernel.Pass, int) (int, error) {
	return math.MaxInt32, nil
}

// eachRow projects a batch, and calls visit with each row's tokens, less the padding.
func (r *restricted) eachRow(batch kernel.Batch, visit func(i int, z []float64, ids []int32)) error {
	all := r.ids.hostBuffer(&r.ids.z)
	if err := r.ids.project(batch, all); err != nil {
		return err
	}
	for i, row := range batch.Live {
		r.rowZ = r.rowZ[:0]
		r.rowIDs = r.rowIDs[:0]
		for k, id := range r.ids.of(row) {
			if id != padding {
				r.rowZ = append(r.rowZ, all.At(int(row)*r.ids.K+k))
				r.rowIDs = append(r.rowIDs, id)
			}
		}
		visit(i, r.rowZ, r.rowIDs)
	}
	return nil
}

func (r *restricted) Select(job *kernel.SelectJob) error {
	return r.eachRow(job.Batch, func(i int, z []float64, ids []int32) {
		ranking.Listed(&r.ranker, job, i, z, ids)
	})
}

func (r *restricted) Score(job *kernel.ScoreJob) error {
	return r.eachRow(job.Batch, func(i int, z []float64, ids []int32) {
		job.Moments[i] = ranking.Moments(z, ids, job.Targets, i)
	})
}

// Train has one block, since BlockRows sets no limit.
func (r *restricted) Train(job *kernel.TrainJob) error {
	moments := resize(&r.moments, len(job.Live))
	logitGrads := resize(&r.logitGrads, len(job.Live))
	if err := r.Score(&kernel.ScoreJob{Batch: job.Batch, Moments: moments}); err != nil {
		return err
	}
	if err := job.Differentiate(0, moments, logitGrads); err != nil {
		return err
	}
	z := r.ids.z
	dz := r.ids.hostBuffer(&r.ids.dy)
	for i, row := range job.Live {
		s := logitGrads[i]
		for k, id := range r.ids.of(row) {
			at := int(row)*r.ids.K + k
			logProb := z.At(at) - s.LogSumExp
			d := math.Exp(logProb)*(s.Prob+s.LogProb*logProb) + s.Uniform // NaN at -Inf, which addGrads does not read
			if job.Targets != nil && job.Targets[i] == id {
				d += s.Target
			}
			dz.Set(at, d)
		}
	}
	if err := r.ids.plan.ZeroGrads(); err != nil {
		return err
	}
	return r.ids.addGrads(job.Batch, z, dz)
}
