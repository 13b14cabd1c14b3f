package rl

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
)

// warningsFor watches 400 steps, each of 8 tasks that are solved with some chance.
func warningsFor(seed uint64, chance func(step int) float64) (warnings []string) {
	m := newMonitor(func(w string) { warnings = append(warnings, w) }, false, 400)
	random := rand.New(rand.NewPCG(seed, 0))
	for step := range 400 {
		var reward statistic
		for range 8 {
			reward.add(oneIf(random.Float64() < chance(step)))
		}
		m.observe(Metrics{"step": float64(step + 1), "reward": reward.mean}, false)
	}
	return warnings
}

func TestTrainingRewardThatCollapsesAndRecoversIsWarnedOfOnce(t *testing.T) {
	warnings := warningsFor(1, func(step int) float64 { return 0.5 * oneIf(step/20 != 3) })
	if assert.Len(t, warnings, 1) {
		assert.Contains(t, warnings[0], "the training reward has collapsed")
	}
}

func TestNoiseInTheTrainingRewardIsSeldomTakenForACollapse(t *testing.T) {
	for _, chance := range []float64{0.01, 0.15, 0.5, 0.9} {
		alarms := 0
		for seed := range uint64(100) {
			alarms += len(warningsFor(seed, func(int) float64 { return chance }))
		}
		assert.LessOrEqual(t, alarms, 5, "of 100 runs at a steady %v", chance)
	}
}
