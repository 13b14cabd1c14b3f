package grpo

import (
	"fmt"
	"math"
	"slices"
)

// Scaling chooses how [Advantages] scales a reward's distance from the mean of
// its group. Deviations are sample deviations, with the divisor n − 1.
type Scaling int

// The scalings.
const (
	GroupDeviation Scaling = iota // divided by the group's deviation + 1e-4; the default
	BatchDeviation                // divided by the deviation of all rewards + 1e-4
	Unscaled                      // as it is, as in Dr. GRPO
	LeaveOneOut                   // times n/(n − 1): the distance from the mean of the others
)

// deviationFloor keeps a nearly constant group from being blown up.
const deviationFloor = 1e-4

// Advantages compares each reward with the others of its group. Groups are
// consecutive runs of groupSize. A constant group gives exactly 0, which lets
// the loss skip its backward pass.
//
// A NaN reward means unscored: it is left out of the statistics and gets 0.
func Advantages(rewards []float64, groupSize int, opts ...Scaling) ([]float64, error) {
	scaling := GroupDeviation
	if len(opts) > 0 {
		scaling = opts[0]
	}
	const most = 1e150 // so that no difference or quotient overflows
	switch huge := slices.IndexFunc(rewards, func(r float64) bool { return math.Abs(r) > most }); {
	case len(opts) > 1 || scaling < GroupDeviation || scaling > LeaveOneOut:
		return nil, fmt.Errorf("Advantages: the options are %v, want at most one scaling", opts)
	case groupSize < 1 || len(rewards)%groupSize != 0:
		return nil, fmt.Errorf("Advantages: %d rewards do not fill groups of %d", len(rewards), groupSize)
	case huge >= 0:
		return nil, fmt.Errorf("Advantages: reward %d is %v, beyond the limit of ±%v", huge, rewards[huge], most)
	}
	batch := summarize(rewards)
	advantages := make([]float64, 0, len(rewards))
	for group := range slices.Chunk(rewards, groupSize) {
		s := summarize(group)
		scale := 1.0
		switch scaling {
		case GroupDeviation:
			scale = 1 / (s.deviation + deviationFloor)
		case BatchDeviation:
			scale = 1 / (batch.deviation + deviationFloor)
		case LeaveOneOut:
			scale = s.count / (s.count - 1)
		}
		for _, reward := range group {
			var advantage float64
			if !math.IsNaN(reward) && s.varies {
				advantage = (reward - s.mean) * scale
			}
			advantages = append(advantages, advantage)
		}
	}
	return advantages, nil
}

type summary struct {
	count, mean, deviation float64
	varies                 bool // known exactly, which a rounded mean cannot tell
}

func summarize(rewards []float64) (s summary) {
	scored := slices.DeleteFunc(slices.Clone(rewards), math.IsNaN)
	s.count = float64(len(scored))
	for _, r := range scored {
		s.mean += r / s.count
		s.varies = s.varies || r != scored[0]
	}
	if s.varies {
		for _, r := range scored {
			s.deviation = math.Hypot(s.deviation, r-s.mean)
		}
		s.deviation /= math.Sqrt(s.count - 1)
	}
	return s
}
