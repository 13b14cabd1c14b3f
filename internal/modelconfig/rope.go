package modelconfig

import (
	"maps"
	"slices"

	"github.com/logitless/logitless/models"
)

const defaultTheta = 10000

// readRope takes rope_scaling, of transformers 4, or else rope_parameters, of 5.
func readRope(r *reader, context int) (theta float64, scaling models.RopeScaling) {
	key, other := "rope_scaling", "rope_parameters"
	if isOff(r.rest[key]) {
		key, other = other, key
	}
	delete(r.rest, other)
	inner, raw := &reader{}, r.rest[key]
	take(r, key, &inner.rest)

	hasOuter := !isOff(r.rest["rope_theta"])
	outer := r.positive("rope_theta", defaultTheta)
	theta = inner.positive("rope_theta", outer)
	if hasOuter && theta != outer && key == "rope_parameters" && inner.err == nil {
		r.failf("rope_theta is %v, but rope_parameters gives it as %v: make them equal, since transformers 4 reads the first and 5 the second", outer, theta)
	}
	r.only("partial_rotary_factor", "1")
	inner.only("partial_rotary_factor", "1")

	scaling = readScaling(inner, context)
	if len(inner.rest) > 0 {
		inner.failf("its key %s is not implemented", slices.Sorted(maps.Keys(inner.rest))[0])
	}
	if inner.err != nil {
		r.refuse(key, raw, inner.err.Error())
	}
	return theta, scaling
}

func readScaling(r *reader, context int) (s models.RopeScaling) {
	kind := "default"
	take(r, "type", &kind)
	take(r, "rope_type", &kind)
	original := r.size("original_max_position_embeddings", context, MaxTokens)
	switch kind {
	case "default":
	case "linear":
		s.Factor = r.positive("factor", 0)
	case "llama3":
		s.Factor, s.OriginalContext = r.positive("factor", 0), original
		s.LowFreqFactor, s.HighFreqFactor = r.positive("low_freq_factor", 0), r.positive("high_freq_factor", 0)
	default:
		r.failf(`its rope_type is %.40q, want "default", "linear" or "llama3"`, kind)
	}
	return s
}

func writeRope(theta float64, s models.RopeScaling) keys {
	switch {
	case s == models.RopeScaling{}:
		return keys{"rope_theta": theta, "rope_parameters": keys{"rope_type": "default", "rope_theta": theta}}
	case s.OriginalContext == 0:
		return keys{"rope_theta": theta, "rope_scaling": keys{"rope_type": "linear", "factor": s.Factor}}
	}
	return keys{"rope_theta": theta, "rope_scaling": keys{
		"rope_type": "llama3", "factor": s.Factor, "original_max_position_embeddings": s.OriginalContext,
		"low_freq_factor": s.LowFreqFactor, "high_freq_factor": s.HighFreqFactor,
	}}
}
