package oracle

import (
	"math"
	"slices"

	"github.com/logitless/logitless/internal/kernel"
)

// rotate turns the queries and keys of one row of QKV to a position. A negative
// position turns them back, which is also the rotation's backward pass.
func rotate(s kernel.AttentionShape, qkv []float64, position int) {
	half := s.HeadDim / 2
	for i := range half {
		sin, cos := math.Sincos(float64(position) * math.Pow(s.Theta, -2*float64(i)/float64(s.HeadDim)))
		for h := range s.Heads + s.KVHeads {
			x := row(qkv, h, s.HeadDim)
			x[i], x[i+half] = x[i]*cos-x[i+half]*sin, x[i+half]*cos+x[i]*sin
		}
	}
}

// keysAndValues returns the part of a row of QKV that a cache slot holds.
func keysAndValues(s kernel.AttentionShape, qkv []float64) []float64 { return qkv[s.OutWidth():] }

// keyAndValue returns what query h uses of a slot.
func keyAndValue(s kernel.AttentionShape, slot []float64, h int) (key, value []float64) {
	group := h / (s.Heads / s.KVHeads)
	return row(slot, group, s.HeadDim), row(slot, s.KVHeads+group, s.HeadDim)
}

// attentionWeights returns the softmax of query h over the slots.
func attentionWeights(s kernel.AttentionShape, qkv []float64, h int, slots [][]float64) []float64 {
	p := make([]float64, len(slots))
	for j, slot := range slots {
		key, _ := keyAndValue(s, slot, h)
		p[j] = dot(row(qkv, h, s.HeadDim), key) / math.Sqrt(float64(s.HeadDim))
	}
	largest, sum := slices.Max(p), 0.0
	for j := range p {
		p[j] = math.Exp(p[j] - largest)
		sum += p[j]
	}
	for j := range p {
		p[j] /= sum
	}
	return p
}

// attend adds the result of every query in a rotated row to out.
func attend(s kernel.AttentionShape, out, qkv []float64, slots [][]float64) {
	for h := range s.Heads {
		for j, p := range attentionWeights(s, qkv, h, slots) {
			_, value := keyAndValue(s, slots[j], h)
			addScaled(row(out, h, s.HeadDim), p, value)
		}
	}
}

func rotated(job kernel.AttentionJob) []float64 {
	qkv := Values(job.QKV)
	for n := range job.B * job.T {
		rotate(job.AttentionShape, row(qkv, n, job.QKVWidth()), n%job.T)
	}
	return qkv
}

// visible returns the keys and values of row n's sequence, up to its own.
func visible(job kernel.AttentionJob, qkv []float64, n int) [][]float64 {
	var slots [][]float64
	for m := n - n%job.T; m <= n; m++ {
		slots = append(slots, keysAndValues(job.AttentionShape, row(qkv, m, job.QKVWidth())))
	}
	return slots
}

// Attention implements kernel.Layers. It keeps nothing for AttentionGrad.
func (o *Backend) Attention(job kernel.AttentionJob) error {
	qkv, out := rotated(job), make([]float64, job.B*job.T*job.OutWidth())
	for n := range job.B * job.T {
		attend(job.AttentionShape, row(out, n, job.OutWidth()), row(qkv, n, job.QKVWidth()), visible(job, qkv, n))
	}
	return o.store(job.Out, out)
}

// AttentionGrad implements kernel.Layers.
func (o *Backend) AttentionGrad(job kernel.AttentionJob, dQKV, dOut kernel.Buffer) error {
	s, width := job.AttentionShape, job.QKVWidth()
	qkv, upstream := rotated(job), Values(dOut)
	grad := make([]float64, len(qkv))
	for n := range job.B * job.T {
		slots, dSlots := visible(job, qkv, n), visible(job, grad, n)
		for h := range s.Heads {
			query, dQuery := row(row(qkv, n, width), h, s.HeadDim), row(row(grad, n, width), h, s.HeadDim)
			dResult := row(upstream, n*s.Heads+h, s.HeadDim)
			p, dp := attentionWeights(s, row(qkv, n, width), h, slots), make([]float64, len(slots))
			for j, slot := range slots {
				_, value := keyAndValue(s, slot, h)
				dp[j] = dot(dResult, value)
			}
			mean := dot(p, dp)
			for j, slot := range slots {
				key, _ := keyAndValue(s, slot, h)
				dKey, dValue := keyAndValue(s, dSlots[j], h)
				dScore := p[j] * (dp[j] - mean) / math.Sqrt(float64(s.HeadDim))
				addScaled(dQuery, dScore, key)
				addScaled(dKey, dScore, query)
				addScaled(dValue, p[j], dResult)
			}
		}
	}
	for n := range job.B * job.T {
		rotate(s, row(grad, n, width), -(n % job.T))
	}
	return o.store(dQKV, grad)
}

// CachedAttention implements kernel.Layers.
func (o *Backend) CachedAttention(job kernel.CachedAttentionJob) error {
	s := job.AttentionShape
	qkv, cache := Values(job.QKV), Values(job.Cache)
	for n, r := range job.Rows {
		own := row(qkv, n, s.QKVWidth())
		rotate(s, own, int(r.PrefixLen+r.Slot-r.Start))
		copy(row(cache, int(r.Slot), s.CacheWidth()), keysAndValues(s, own))
	}
	out := make([]float64, len(job.Rows)*s.OutWidth())
	for n, r := range job.Rows {
		var slots [][]float64
		for slot := r.Prefix; slot < r.Prefix+r.PrefixLen; slot++ {
			slots = append(slots, row(cache, int(slot), s.CacheWidth()))
		}
		for slot := r.Start; slot <= r.Slot; slot++ {
			slots = append(slots, row(cache, int(slot), s.CacheWidth()))
		}
		attend(s, row(out, n, s.OutWidth()), row(qkv, n, s.QKVWidth()), slots)
	}
	if err := o.store(job.Cache, cache); err != nil {
		return err
	}
	return o.store(job.Out, out)
}
