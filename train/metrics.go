package train

import (
	"fmt"
	"math"
	"time"
)

// Metrics describes a step, or an evaluation. The manual of each trainer explains its keys.
// Keys that start with "time/" differ from run to run, and no others do.
type Metrics map[string]float64

const (
	stepKey    = "step" // also in a checkpoint's metadata
	timePrefix = "time/"
)

// Step returns the number of the step, counted from 1.
func (m Metrics) Step() int { return int(m[stepKey]) }

// AddTime adds the seconds since start to those of a phase, under the key "time/PHASE".
func (m Metrics) AddTime(phase string, start time.Time) {
	m[timePrefix+phase] += time.Since(start).Seconds()
}

// AddSpeed records that the step began at start and has now ended, and its tokens a second.
func (m Metrics) AddSpeed(start time.Time) {
	seconds := max(time.Since(start), time.Nanosecond).Seconds()
	m[timePrefix+"step"] = seconds
	if tokens, counted := m["tokens"]; counted {
		m[timePrefix+"tokens_per_second"] = tokens / seconds
	}
}

func finite(x float64) bool { return !math.IsNaN(x) && !math.IsInf(x, 0) }

// fail heads an error, unless it is nil.
func fail(heading string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", heading, err)
}
