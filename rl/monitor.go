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
	warn     func(string)
	cfg      *Config
	patience int

	started    bool
	idleSteps  int
	recent     []float64           // the training rewards of the last steps
	peaks      map[string]Estimate // of the watched rewards
	warnedIdle bool
	warnedFall bool
}

// observe takes each step's metrics. history holds the earlier ones of a resumed run.
func (m *monitor) observe(history []Metrics, step Metrics) {
	if m.warn == nil {
		return
	}
	if !m.started {
		m.started = true
		for _, earlier := range history {
			m.raisePeaks(m.withRecentReward(earlier))
		}
	}
	step = m.withRecentReward(step)
	m.checkSignal(step)
	m.checkCollapse(step)
	m.raisePeaks(step)
}

// withRecentReward adds the mean training reward of the last steps, which shows a
// collapse between evaluations, or without any.
func (m *monitor) withRecentReward(step Metrics) Metrics {
	if m.recent = append(m.recent, step["reward"]); len(m.recent) < window {
		return step
	}
	var reward statistic
	for _, r := range m.recent {
		reward.add(r)
	}
	m.recent, step = m.recent[1:], maps.Clone(step)
	step[recentKey], step[recentKey+stdErrSuffix] = reward.mean, reward.estimate().StdErr
	return step
}

func (m *monitor) checkSignal(step Metrics) {
	allCutOff := step["truncated"] == 1
	if m.idleSteps++; step["no_signal"] < 1 && (!allCutOff || !m.cfg.MaskTruncated) {
		m.idleSteps = 0
	}
	if m.idleSteps < m.patience || m.warnedIdle {
		return
	}
	cause := fmt.Sprintf("within each group all completions get the same reward (%.3g on average), so the tasks are too hard or too easy", step["reward"])
	switch {
	case allCutOff && (m.cfg.MaskTruncated || step["reward"] <= 0): // open-ended text is always cut off, and may earn its reward
		cause = fmt.Sprintf("every completion is cut off, after %.0f tokens on average, so allow more tokens", step["length"])
	case step["unscored"] == 1:
		cause = "the rewards leave every completion unscored"
	}
	m.warnedIdle = true
	m.warn(fmt.Sprintf("nothing could be learnt in steps %d to %d: %s", step.step()-m.idleSteps+1, step.step(), cause))
}

// A fall counts from so many standard errors. The training reward is compared in
// every step, so chance has more tries.
var watchedRewards = []struct {
	key, name string
	stdErrs   float64
}{{evalRewardKey, "held-out reward", 3}, {evalGreedyKey, "held-out greedy reward", 3}, {recentKey, "training reward", 6}}

func (m Metrics) estimate(key string) (Estimate, bool) {
	value, evaluated := m[key]
	return Estimate{value, m[key+stdErrSuffix]}, evaluated
}

func (m *monitor) raisePeaks(step Metrics) {
	for _, reward := range watchedRewards {
		now, evaluated := step.estimate(reward.key)
		if peak, known := m.peaks[reward.key]; evaluated && (!known || now.Value > peak.Value) {
			m.peaks[reward.key] = now
		}
	}
}

// checkCollapse looks for a fall by half of the peak, and by more than chance explains.
func (m *monitor) checkCollapse(step Metrics) {
	for _, reward := range watchedRewards {
		now, evaluated := step.estimate(reward.key)
		peak := m.peaks[reward.key]
		if fall := peak.Value - now.Value; evaluated && !m.warnedFall && fall > max(math.Abs(peak.Value)/2, reward.stdErrs*math.Hypot(peak.StdErr, now.StdErr)) {
			m.warnedFall = true
			m.warn(fmt.Sprintf("the %s has collapsed from %.3f to %.3f at step %d: try a lower rate, fewer updates on the same samples, or more prompts",
				reward.name, peak.Value, now.Value, step.step()))
		}
	}
}
