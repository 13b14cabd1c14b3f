package rl

import (
	"fmt"
	"maps"
	"math"
)

const (
	patience  = 5  // steps in a row that must teach nothing before that is worth a warning
	window    = 10 // steps over which the training reward is averaged
	recentKey = "recent_reward"
)

// monitor warns of a run that is going nowhere.
type monitor struct {
	warn          func(string) // or nil
	maskTruncated bool
	patience      int

	idleSteps  int
	recent     []float64           // the training rewards of the last steps
	peaks      map[string]Estimate // of the watched rewards
	warnedIdle bool
	warnedFall bool
}

func newMonitor(warn func(string), maskTruncated bool, steps int) *monitor {
	return &monitor{warn: warn, maskTruncated: maskTruncated, patience: min(patience, steps), peaks: map[string]Estimate{}}
}

// observe takes each step's metrics. Of the earlier steps of a resumed run it takes only the
// training reward, since they may have had other held-out tasks.
func (m *monitor) observe(step Metrics, earlier bool) {
	if m.warn == nil {
		return
	}
	recent := m.recentReward(step)
	if earlier {
		m.raisePeaks(recent)
		return
	}
	maps.Copy(recent, step)
	m.checkSignal(recent)
	m.checkCollapse(recent)
	m.raisePeaks(recent)
}

// recentReward returns the mean training reward of the last steps, once there are enough.
// It shows a collapse between evaluations, or without any.
func (m *monitor) recentReward(step Metrics) Metrics {
	if reward, scored := step["reward"]; scored {
		m.recent = append(m.recent, reward)
	}
	if len(m.recent) < window {
		return Metrics{}
	}
	var reward statistic
	for _, r := range m.recent {
		reward.add(r)
	}
	m.recent = m.recent[1:]
	return Metrics{recentKey: reward.mean, recentKey + stdErrSuffix: reward.estimate(0).StdErr}
}

func (m *monitor) checkSignal(step Metrics) {
	allCutOff := step["truncated"] == 1
	m.idleSteps++
	if step["no_signal"] < 1 && (!allCutOff || !m.maskTruncated) {
		m.idleSteps = 0
	}
	if m.idleSteps < m.patience || m.warnedIdle {
		return
	}
	cause := fmt.Sprintf("within each group all completions get the same reward (%.3g on average), "+
		"so the tasks are too hard or too easy", step["reward"])
	switch {
	// Open-ended text is always cut off, and may still earn its reward.
	case allCutOff && (m.maskTruncated || step["reward"] <= 0):
		cause = fmt.Sprintf("every completion is cut off, after %.0f tokens on average, "+
			"so allow more tokens, or an episode more turns", step["length"])
	case step["unscored"] == 1:
		cause = "the rewards leave every completion unscored"
	}
	m.warnedIdle = true
	m.warn(fmt.Sprintf("nothing could be learnt in steps %d to %d: %s", step.Step()-m.idleSteps+1, step.Step(), cause))
}

// A fall counts from so many standard errors. The training reward is compared in
// every step, so chance has more tries.
var watchedRewards = []struct {
	key, name string
	stdErrs   float64
}{
	{evalRewardKey, "held-out reward", 3},
	{evalGreedyKey, "held-out greedy reward", 3},
	{recentKey, "training reward", 6},
}

func estimateIn(m Metrics, key string) (Estimate, bool) {
	value, evaluated := m[key]
	return Estimate{Value: value, StdErr: m[key+stdErrSuffix]}, evaluated
}

func (m *monitor) raisePeaks(step Metrics) {
	for _, reward := range watchedRewards {
		now, evaluated := estimateIn(step, reward.key)
		if peak, known := m.peaks[reward.key]; evaluated && (!known || now.Value > peak.Value) {
			m.peaks[reward.key] = now
		}
	}
}

// checkCollapse looks for a fall by half of the peak, and by more than chance explains.
func (m *monitor) checkCollapse(step Metrics) {
	for _, reward := range watchedRewards {
		now, evaluated := estimateIn(step, reward.key)
		peak := m.peaks[reward.key]
		tolerated := max(math.Abs(peak.Value)/2, reward.stdErrs*math.Hypot(peak.StdErr, now.StdErr))
		if evaluated && !m.warnedFall && peak.Value-now.Value > tolerated {
			m.warnedFall = true
			m.warn(fmt.Sprintf("the %s has collapsed from %.3f to %.3f at step %d: "+
				"try a lower rate, fewer updates on the same samples, or more prompts",
				reward.name, peak.Value, now.Value, step.Step()))
		}
	}
}
