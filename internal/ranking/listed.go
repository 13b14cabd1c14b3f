package ranking

import (
	"math"

	"github.com/logitless/logitless/internal/kernel"
)

// Listed is Ranker.Row for a softmax over the tokens ids alone, so it fills Selection.Full too.
func Listed(r *Ranker[float64], job *kernel.SelectJob, i int, z []float64, ids []int32) {
	r.Row(job, i, z, ids)
	job.Selections[i].Full = Moments(z, ids, job.Targets, i)
}

// Moments summarises the listed tokens of live row i.
func Moments(z []float64, ids, targets []int32, i int) kernel.Moments {
	m := kernel.NoMoments()
	for k, logit := range z {
		m.Ref = max(m.Ref, logit)
		m.Total += logit
		if targets != nil && targets[i] == ids[k] {
			m.Target = logit
		}
	}
	for _, logit := range z {
		if !math.IsInf(logit, -1) {
			weight := math.Exp(logit - m.Ref)
			m.Sum += weight
			m.Dot += weight * (logit - m.Ref)
		}
	}
	return m
}
