package rl

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/logitless/logitless/dist"
	"github.com/logitless/logitless/internal/graph"
)

// Step is [Trainer.Rollout] and then [Trainer.Update].
// If a reward fails, or ctx is done before the updates begin, no weight has changed.
// With a Lag, it starts groups for tasks, and trains on as many of all that are under way.
func (t *Trainer) Step(ctx context.Context, tasks []Task, rewards ...Reward) (Metrics, error) {
	const name = "Trainer.Step"
	rewards = t.cfg.allRewards(rewards)
	if err := t.checkStep(tasks, rewards); err != nil {
		return nil, fail(name, err)
	}
	metrics, _, err := t.step(ctx, t.steps(), exactly(tasks), rewards)
	return metrics, fail(name, err)
}

// Rollout samples a group for each task and scores it, without changing a weight. Dynamic sampling
// tries a task again, with new seeds. The seeds follow from Config.Seed and the number of steps so
// far. With Ranks, each gets its share of the groups, which is what [Trainer.Update] takes.
func (t *Trainer) Rollout(ctx context.Context, tasks []Task, rewards ...Reward) ([][]Sample, error) {
	const name = "Trainer.Rollout"
	rewards = t.cfg.allRewards(rewards)
	if err := t.checkStep(tasks, rewards); err != nil {
		return nil, fail(name, err)
	}
	groups, _, err := t.collect(ctx, t.steps(), exactly(tasks), rewards)
	return part(groups, t.cfg.Ranks.Rank(), t.cfg.Ranks.Size()), fail(name, err)
}

// steps returns how many have been taken.
func (t *Trainer) steps() int { return t.optimizer.Steps() / (t.cfg.Epochs * t.cfg.MiniBatches) }

func (t *Trainer) checkStep(tasks []Task, rewards []Reward) error {
	return cmp.Or(
		t.checkPrompts(len(tasks)), t.backlog.checkPrompts(len(tasks)),
		t.checkTasks(tasks), checkRewards(rewards),
	)
}

func (t *Trainer) checkPrompts(n int) error {
	switch {
	case n < 1 || n > maxSamples/t.cfg.GroupSize:
		return fmt.Errorf("a step has %d prompts, want 1 to %d", n, maxSamples/t.cfg.GroupSize)
	case n < t.cfg.MiniBatches:
		return fmt.Errorf("the groups of %d prompts cannot fill %d mini-batches, since a group stays whole",
			n, t.cfg.MiniBatches)
	}
	return nil
}

// supply is where a step's tasks come from.
type supply struct {
	prompts int                               // the step's slots
	pick    func(slot int, r *rand.Rand) Task // chooses the task for one
	observe func(group []Sample)              // or nil
}

func exactly(tasks []Task) supply {
	return supply{prompts: len(tasks), pick: func(slot int, _ *rand.Rand) Task { return tasks[slot] }}
}

// step returns its metrics and the groups that it trained on.
func (t *Trainer) step(ctx context.Context, step int, tasks supply, rewards []Reward) (Metrics, [][]Sample, error) {
	start := time.Now()
	clear(t.times)
	groups, metrics, err := t.collect(ctx, step, tasks, rewards)
	if err != nil {
		return nil, nil, err
	}
	if err := t.update(groups, metrics); err != nil {
		return nil, nil, err
	}
	maps.Copy(metrics, t.times)
	metrics.AddSpeed(start)
	return metrics, groups, nil
}

// collect fills a step's slots with groups. The metrics describe the first round,
// which dynamic sampling has not biased.
func (t *Trainer) collect(ctx context.Context, step int, tasks supply, rewards []Reward) ([][]Sample, Metrics, error) {
	draws := random(t.cfg.Seed, step, "prompts")
	shuffles := random(t.cfg.Seed, step, "shuffle")
	groups := make([][]Sample, tasks.prompts)
	open := make([]int, tasks.prompts)
	for slot := range open {
		open[slot] = slot
	}
	var metrics Metrics
	for round := 0; round <= t.cfg.Refills && len(open) > 0; round++ {
		sampled, lag, err := t.sample(ctx, step, open, tasks, draws, rewards)
		if err != nil {
			return nil, nil, err
		}
		if t.cfg.ShuffleRewards {
			shuffleRewards(sampled, shuffles)
		}
		if err := tasks.report(sampled); err != nil {
			return nil, nil, err
		}
		if round == 0 {
			metrics = describeSamples(sampled, rewards)
			if t.cfg.Lag > 0 {
				metrics["lag"] = lag
			}
		} else {
			metrics["refills"] += float64(len(sampled))
			metrics["tokens"] += countTokens(sampled)
		}
		for i, slot := range open {
			groups[slot] = sampled[i]
		}
		open = slices.DeleteFunc(open, func(slot int) bool { return hasSignal(groups[slot]) })
	}
	return groups, metrics, nil
}

// sample returns a scored group for each of some slots, and the mean number of steps since they were started.
func (t *Trainer) sample(
	ctx context.Context, step int, slots []int, tasks supply, r *rand.Rand, rewards []Reward,
) (sampled [][]Sample, lag float64, err error) {
	// Only an empty backlog needs more groups than there are slots, and then takes each several times.
	starting := make([]int, max(len(slots)+t.cfg.surplus(tasks.prompts)-len(t.backlog.Groups), 0))
	for i := range starting {
		starting[i] = slots[i%len(slots)]
	}
	groups, err := t.draw(starting, tasks, r)
	if err == nil {
		err = t.planMemory(groups, tasks.prompts)
	}
	if err := dist.Agree(t.cfg.Ranks, err); err != nil {
		return nil, 0, err
	}
	if t.cfg.Lag == 0 {
		sampled, err = t.rollout(ctx, groups, rewards)
		return sampled, 0, err
	}
	t.backlog.add(groups, step)
	return t.overtake(ctx, len(slots), step, tasks.prompts, rewards)
}

// planMemory refuses groups whose samples could be too long to train on. The replies of an environment are not counted.
func (t *Trainer) planMemory(groups []*group, prompts int) error {
	turns := 1
	if t.cfg.hasTurns() {
		turns = t.cfg.MaxTurns
	}
	context, longest := t.policy.Config().Context, 1
	for _, g := range groups {
		longest = max(longest, len(g.Task.Prompt)+turns*min(g.MaxTokens, context))
	}
	return t.learner.Plan(min(longest, context), prompts*t.cfg.GroupSize)
}

// draw returns a new group for each slot.
func (t *Trainer) draw(slots []int, tasks supply, r *rand.Rand) (groups []*group, err error) {
	defer func() { err = fail("the Source", err) }()
	defer graph.Recover(&err)
	model := t.policy.Config()
	for _, slot := range slots {
		task := tasks.pick(slot, r)
		if err := task.check(model); err != nil {
			return nil, fmt.Errorf("the task with ID %d: %w", task.ID, err)
		}
		if err := t.checkChat(task); err != nil {
			return nil, err
		}
		seeds := make([]int64, t.cfg.GroupSize)
		for j := range seeds {
			seeds[j] = r.Int64()
		}
		groups = append(groups, t.newGroup(task, seeds))
	}
	return groups, nil
}

// report shows scored groups to the source of their tasks.
func (s supply) report(groups [][]Sample) (err error) {
	if s.observe == nil {
		return nil
	}
	defer func() { err = fail("the Source", err) }()
	defer graph.Recover(&err)
	for _, group := range groups {
		s.observe(group)
	}
	return nil
}

func shuffleRewards(groups [][]Sample, r *rand.Rand) {
	size := len(groups[0])
	r.Shuffle(len(groups)*size, func(i, j int) {
		a, b := &groups[i/size][i%size], &groups[j/size][j%size]
		a.Reward, b.Reward = b.Reward, a.Reward
		a.Rewards, b.Rewards = b.Rewards, a.Rewards
		a.Parts, b.Parts = b.Parts, a.Parts
		a.EnvironmentReward, b.EnvironmentReward = b.EnvironmentReward, a.EnvironmentReward
	})
}

// random returns the random numbers for one purpose in one step. They follow from the
// seed and the step, so a checkpoint need not hold them.
func random(seed int64, step int, purpose string) *rand.Rand {
	return rand.New(rand.NewChaCha8(sha256.Sum256(fmt.Appendf(nil, "%d %d %s", seed, step, purpose))))
}
