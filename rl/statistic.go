package rl

import "math"

// statistic summarises the numbers that it is given, but for NaN.
type statistic struct {
	count, sum, mean float64
	squares          float64 // of the distances from the mean, by Welford's rule
}

func (s *statistic) add(x float64) {
	if math.IsNaN(x) {
		return
	}
	before := s.mean
	s.count++
	s.sum += x
	s.mean = s.sum / s.count
	s.squares += (x - before) * (x - s.mean)
}

// value is the mean, or NaN if there are no numbers.
func (s statistic) value() float64 { return s.sum / s.count }

func (s statistic) deviation() float64 { return math.Sqrt(max(s.squares, 0) / max(s.count-1, 1)) }

func (s statistic) estimate(unscored float64) Estimate {
	return Estimate{Value: s.value(), StdErr: s.deviation() / math.Sqrt(max(s.count, 1)), Unscored: unscored}
}

func meanOver(groups [][]Sample, value func(Sample) float64) (s statistic) {
	for _, group := range groups {
		for _, sample := range group {
			s.add(value(sample))
		}
	}
	return s
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
