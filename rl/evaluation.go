package rl

import (
	"fmt"
	"math"
	"slices"
)

// Evaluation is the reward of a model on some tasks.
type Evaluation struct {
	Tasks int

	// Scores are those of the weighted sum. A sum has no pass@j, so it has Pass only
	// if a single reward has a weight: then that is the reward's own.
	Scores

	// Rewards holds those of each reward, without its weight, by its name; and those of its parts, by NAME/PART.
	Rewards map[string]Scores
}

// Scores are the results by one reward.
type Scores struct {
	Greedy Estimate // of the completion that always takes the most likely token
	Mean   Estimate // of k samples of each task: mean@k

	// Pass[j-1] is pass@j, for j up to k: the chance that one of j samples has a reward
	// of at least 1, by the unbiased estimator of arXiv 2107.03374.
	Pass []Estimate
}

// Estimate is a mean over tasks, with its standard error. Unscored is the share of
// completions that it leaves out, since they have no score. If that is all, Value is NaN.
type Estimate struct {
	Value, StdErr, Unscored float64
}

// Evaluation sums the attempts up.
func (a Attempts) Evaluation() Evaluation {
	e := Evaluation{Tasks: len(a.Greedy), Scores: a.scores(total), Rewards: map[string]Scores{}}
	var weighted []string
	for _, c := range columnsOf(a.rewards, append(slices.Clone(a.Samples), a.Greedy)) {
		scores := a.scores(c.of)
		if !c.isSum {
			scores.Pass = passRates(a.Samples, c.of)
		}
		if c.isWeighted {
			weighted = append(weighted, c.name)
		}
		e.Rewards[c.name] = scores
	}
	if len(weighted) == 1 {
		e.Pass = e.Rewards[weighted[0]].Pass
	}
	return e
}

// Gain returns by how much the reward exceeds that of other attempts at the same tasks, for the
// greedy completions and for the samples. Pairing the tasks makes its standard errors small.
func (a Attempts) Gain(over Attempts) (Scores, error) {
	if len(a.Greedy) != len(over.Greedy) || len(a.Samples) != len(over.Samples) {
		return Scores{}, fmt.Errorf("Attempts.Gain: the attempts at %d tasks and at %d do not pair up",
			len(a.Greedy), len(over.Greedy))
	}
	gain := func(ours, theirs [][]Sample) Estimate {
		var differences statistic
		for i := range ours {
			differences.add(meanOver(ours[i:i+1], total).value() - meanOver(theirs[i:i+1], total).value())
		}
		return differences.estimate(1 - differences.count/float64(max(len(ours), 1)))
	}
	return Scores{Greedy: gain(alone(a.Greedy), alone(over.Greedy)), Mean: gain(a.Samples, over.Samples)}, nil
}

func total(s Sample) float64 { return s.Reward }

// alone makes a group of each sample.
func alone(samples []Sample) [][]Sample { return slices.Collect(slices.Chunk(samples, 1)) }

func (a Attempts) scores(score func(Sample) float64) Scores {
	return Scores{Greedy: meanByTask(alone(a.Greedy), score), Mean: meanByTask(a.Samples, score)}
}

func meanByTask(groups [][]Sample, score func(Sample) float64) Estimate {
	var tasks statistic
	for i := range groups {
		tasks.add(meanOver(groups[i:i+1], score).value())
	}
	return tasks.estimate(unscoredShare(groups, score))
}

func unscoredShare(groups [][]Sample, score func(Sample) float64) float64 {
	return meanOver(groups, func(s Sample) float64 { return oneIf(math.IsNaN(score(s))) }).mean
}

// passRates gives the mean over tasks of pass@j = 1 − C(failed, j)/C(scored, j), for each j.
func passRates(groups [][]Sample, score func(Sample) float64) (rates []Estimate) {
	if len(groups) == 0 {
		return nil
	}
	pass := make([]statistic, len(groups[0]))
	for _, group := range groups {
		var scored, failed float64
		for _, s := range group {
			scored += oneIf(!math.IsNaN(score(s)))
			failed += oneIf(score(s) < 1)
		}
		allFail := 1.0
		for j := 0; j < len(pass) && scored > 0; j++ {
			if drawn := float64(j); drawn < scored {
				allFail *= max(failed-drawn, 0) / (scored - drawn)
			}
			pass[j].add(1 - allFail)
		}
	}
	unscored := unscoredShare(groups, score)
	for _, p := range pass {
		rates = append(rates, p.estimate(unscored))
	}
	return rates
}

// Keys of the metrics that an evaluation adds to its step.
const (
	evalRewardKey  = "eval_reward"
	evalGreedyKey  = "eval_greedy"
	stdErrSuffix   = "_stderr"
	unscoredSuffix = "_unscored"
)

// Metrics returns e as a run logs it, with pass@j for k and for the powers of two below it.
func (e Evaluation) Metrics() Metrics {
	m := Metrics{}
	e.addTo(m, "")
	for name, scores := range e.Rewards {
		scores.addTo(m, "/"+name)
	}
	return m
}

func (s Scores) addTo(m Metrics, name string) {
	add := func(key string, e Estimate) {
		if !math.IsNaN(e.Value) {
			m[key+name] = e.Value
			m[key+name+stdErrSuffix] = e.StdErr
		}
	}
	add(evalRewardKey, s.Mean)
	add(evalGreedyKey, s.Greedy)
	m[evalRewardKey+name+unscoredSuffix] = s.Mean.Unscored
	m[evalGreedyKey+name+unscoredSuffix] = s.Greedy.Unscored
	for j := 1; j <= len(s.Pass); j++ {
		if j == len(s.Pass) || j&(j-1) == 0 {
			add(fmt.Sprintf("eval_pass@%d", j), s.Pass[j-1])
		}
	}
}
