package rl

import (
	"context"
	"fmt"
	"slices"
)

// backlog is the groups that a trainer with a Lag has started, and not yet trained on, the oldest
// first. All ranks have all of them, and each plays those whose Number falls to it.
//
// They advance in rounds, in which every attempt draws the same number of tokens. So which
// finish first follows from their lengths alone, and not from the time that anything takes.
type backlog struct {
	Groups  []*group
	Started int

	prompts int // of the latest step
}

// surplus returns how many groups are under way beyond those of a step. More than two steps'
// worth would gain little, since all are encoded again whenever the weights change.
func (c *Config) surplus(prompts int) int { return min(c.Lag, 2) * prompts }

// roundTokens is short enough to tell long completions from short ones, and long enough to make its pause cheap.
func (c *Config) roundTokens() int { return min(max(c.Sampling.MaxTokens/8, 1), 64) }

// checkPrompts refuses a step so short that the groups under way would leave no room for its tasks.
func (b *backlog) checkPrompts(n int) error {
	if n < b.prompts {
		return fmt.Errorf("with a Lag, a step needs at least the %d tasks of the one before, not %d, "+
			"unless Close drops the groups under way", b.prompts, n)
	}
	return nil
}

func (b *backlog) add(groups []*group, step int) {
	for _, g := range groups {
		g.Number = b.Started
		g.Born = step
		b.Started++
	}
	b.Groups = append(b.Groups, groups...)
}

// ready returns the n oldest groups that have finished, or nil if the step must wait: for more of
// them, or for older ones that the steps to come could not all take within the lag.
func (b *backlog) ready(n, step, lag, prompts int) []*group {
	var taken []*group
	left, overdue, finished := 0, false, true
	for _, g := range b.Groups {
		finished = finished && g.done()
		if len(taken) < n && g.done() {
			taken = append(taken, g)
			continue
		}
		left++
		overdue = overdue || left > (g.Born+lag-step)*prompts
	}
	if len(taken) < n || overdue && !finished {
		return nil
	}
	return taken
}

// overtake plays the backlog until n of its groups are ready, and returns them scored, with the mean
// number of steps since they were started.
func (t *Trainer) overtake(ctx context.Context, n, step, prompts int, rewards []Reward) ([][]Sample, float64, error) {
	b := &t.backlog
	b.prompts = prompts
	taken := b.ready(n, step, t.cfg.Lag, prompts)
	for taken == nil {
		if err := t.playRound(ctx); err != nil {
			return nil, 0, err
		}
		taken = b.ready(n, step, t.cfg.Lag, prompts)
	}
	scored, err := t.rollout(ctx, taken, rewards)
	if err != nil {
		return nil, 0, err
	}
	var lag statistic
	for _, g := range taken {
		lag.add(float64(step - g.Born))
	}
	b.Groups = only(b.Groups, func(g *group) bool { return !slices.Contains(taken, g) })
	return scored, lag.mean, nil
}

func (t *Trainer) playRound(ctx context.Context) error {
	ranks, groups := t.cfg.Ranks, t.backlog.Groups
	isOwn := func(g *group) bool { return g.Number%ranks.Size() == ranks.Rank() }
	own := only(groups, func(g *group) bool { return isOwn(g) && !g.done() })
	played, err := gather(ranks, own, t.play(ctx, own, t.cfg.roundTokens()))
	for _, g := range played {
		if !isOwn(g) {
			groups[slices.IndexFunc(groups, func(old *group) bool { return old.Number == g.Number })] = g
		}
	}
	return err
}

// Close drops the groups that Step or Rollout have left under way with a Lag, and closes their
// environments. Run does so by itself. The trainer can still be used.
func (t *Trainer) Close() error {
	err := t.suspend(t.backlog.Groups)
	t.backlog = backlog{}
	return fail("Trainer.Close", err)
}
