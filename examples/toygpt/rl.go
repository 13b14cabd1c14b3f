package main

import (
	"slices"

	"github.com/logitless/logitless/grpo"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
)

// rlJob describes a run of reinforcement learning.
//
// Against the GRPO paper (arXiv 2402.03300), the default loss is a mean over all
// the tokens of a step, not over sequences, and has no KL term unless beta is set.
type rlJob struct {
	tasks     []task
	heldOut   exam
	tokenizer tokenizer
	reward    reward
	shuffle   bool

	prompts, group int // a step samples prompts·group completions
	maxTokens      int
	temperature    float64

	updates               int // on each step's completions
	microBatch, positions int // B and T of the graphs

	preset             preset
	beta, entropyBonus float64
	loss               grpo.Config // from the three above
	scaling            grpo.AdvantageOption
	reference          *nn.Model // nil without a KL term
}

// reinforce is the whole loop. GRPO, CISPO and the rest differ only in job.loss.
func (job *rlJob) reinforce(t *training) error {
	// The generator and two graphs share the policy's weights. The reference has its own.
	generator, err := nn.NewGenerator(t.model, nn.GeneratorConfig{
		MaxTokens: job.maxTokens, Stop: []int{job.tokenizer.end}, Temperature: job.temperature,
	})
	if err != nil {
		return err
	}
	old, err := newScorer(t.model, job.microBatch, job.positions, job.temperature)
	if err != nil {
		return err
	}
	var reference scorer
	if job.reference != nil {
		if reference, err = newScorer(job.reference, job.microBatch, job.positions, job.temperature); err != nil {
			return err
		}
	}
	policy, err := newNetwork(t.model, grpo.Layout{
		Sequences: job.microBatch, Positions: job.positions, OldLogProbs: true, RefLogProbs: job.reference != nil, Normalizer: true,
	})
	if err != nil {
		return err
	}
	result, err := grpo.Loss(policy.head, policy.hidden, policy.feed.Batch, job.loss, ops.WithTemperature(job.temperature), ops.WithDevice(t.device))
	if err != nil {
		return err
	}
	if err := policy.differentiate(t.model, result.Loss); err != nil {
		return err
	}

	for t.step < t.steps {
		// 1. Sample a group of completions for each prompt.
		tasks, requests := job.draw(t)
		completions, err := generator.Generate(requests)
		if err != nil {
			return err
		}

		// 2. Score them, and compare each with its group.
		sequences, rewards := make([]grpo.Sequence, len(completions)), make([]float64, len(completions))
		for i, c := range completions {
			task := tasks[i/job.group]
			sequences[i] = grpo.Sequence{Prompt: task.promptIDs, Completion: c.Tokens}
			rewards[i] = job.reward(task, job.tokenizer.decode(c.Tokens))
		}
		if job.shuffle {
			random(t.seed, t.step, "shuffle").Shuffle(len(rewards), func(i, j int) { rewards[i], rewards[j] = rewards[j], rewards[i] })
		}
		advantages, err := grpo.Advantages(rewards, job.group, job.scaling)
		if err != nil {
			return err
		}

		// 3. Take their log-probabilities before any update, and the reference's.
		oldLogProbs, err := old.score(sequences)
		if err != nil {
			return err
		}
		refLogProbs := make([][]float64, len(sequences))
		if job.reference != nil {
			if refLogProbs, err = reference.score(sequences); err != nil {
				return err
			}
		}
		for i := range sequences {
			s := &sequences[i]
			s.Advantage, s.OldLogProbs, s.RefLogProbs = advantages[i], oldLogProbs[i], refLogProbs[i]
		}

		// 4. Divide by the size of the whole step, so that its micro-batches simply add up.
		rollout, err := sumRollout(t.team, sequences, rewards)
		if err != nil {
			return err
		}
		if err := policy.feed.SetNormalizer(job.loss.Normalizer(job.prompts*job.group, rollout.completionTokens)); err != nil {
			return err
		}

		// 5. Update. After the first time the policy has moved, and the clip comes into play.
		var (
			seen grpo.Metrics
			norm float64
		)
		for range job.updates {
			for batch := range slices.Chunk(sequences, job.microBatch) {
				if err := policy.run(batch); err != nil {
					return err
				}
				if err := t.optimizer.Accumulate(policy.graph); err != nil {
					return err
				}
				seen = seen.Merge(result.Metrics())
			}
			if norm, err = t.update(seen.Loss); err != nil {
				return err
			}
		}

		// 6. Report, and now and then evaluate and save.
		metrics, err := job.summarize(t.team, rollout, seen, norm)
		if err != nil {
			return err
		}
		if t.due(t.evalEvery) {
			if err := job.heldOut.give(t.model, t.team, metrics); err != nil {
				return err
			}
		}
		if err := t.endStep(metrics, rollout.tokens); err != nil {
			return err
		}
	}
	return nil
}

// draw picks the step's tasks, with a seed for each completion, and returns this process's share.
func (job *rlJob) draw(t *training) (tasks []task, requests []nn.Request) {
	r := random(t.seed, t.step, "prompts")
	for range job.prompts {
		task, seeds := job.tasks[r.IntN(len(job.tasks))], make([]int64, job.group)
		for i := range seeds {
			seeds[i] = r.Int64()
		}
		tasks, requests = append(tasks, task), append(requests, nn.Request{Prompt: task.promptIDs, Seeds: seeds})
	}
	from, to := t.team.share(job.prompts)
	return tasks[from:to], requests[from:to]
}

// rollout describes the completions of a step, in all processes.
type rollout struct {
	tokens, completionTokens int
	meanReward               float64
}

func sumRollout(team team, sequences []grpo.Sequence, rewards []float64) (rollout, error) {
	reward, scored := sumScored(rewards)
	sums := []float64{float64(countTokens(sequences)), float64(grpo.CountTokens(sequences)), reward, scored}
	err := team.sum(sums)
	return rollout{int(sums[0]), int(sums[1]), sums[2] / max(sums[3], 1)}, err
}

// summarize returns a step's metrics, as means over its updates and its tokens.
func (job *rlJob) summarize(team team, r rollout, seen grpo.Metrics, norm float64) (record, error) {
	sums := []float64{seen.Loss, seen.SumKL, seen.SumDrift, seen.SumEntropy, float64(seen.ClippedLow + seen.ClippedHigh)}
	err := team.sum(sums)
	tokens := float64(r.completionTokens * job.updates)
	metrics := record{
		"reward": r.meanReward, "length": float64(r.completionTokens) / float64(job.prompts*job.group), "gradient_norm": norm,
		"loss": sums[0] / float64(job.updates), "drift": sums[2] / tokens, "entropy": sums[3] / tokens, "clipped": sums[4] / tokens,
	}
	if job.reference != nil {
		metrics["kl"] = sums[1] / tokens
	}
	return metrics, err
}
