package main

import (
	"cmp"
	"slices"

	"github.com/logitless/logitless/nn"
)

// exam measures a model's reward on tasks.
type exam struct {
	tasks       []task
	tokenizer   tokenizer
	reward      reward
	temperature float64
	maxTokens   int // 0 is the longest answer
}

// mean returns the mean reward of one completion of each task. Every call uses the same seeds.
func (e exam) mean(model *nn.Model, team team, temperature float64) (float64, error) {
	_, answer, _ := longest(e.tasks)
	generator, err := nn.NewGenerator(model, nn.GeneratorConfig{
		MaxTokens: cmp.Or(e.maxTokens, answer), Stop: []int{e.tokenizer.end}, Temperature: temperature,
	})
	if err != nil {
		return 0, err
	}
	from, to := team.share(len(e.tasks))
	var scores []float64
	for tasks := range slices.Chunk(e.tasks[from:to], generatedTogether) {
		requests := make([]nn.Request, len(tasks))
		for i, t := range tasks {
			requests[i] = nn.Request{Prompt: t.promptIDs, Seeds: []int64{int64(from + len(scores) + i)}}
		}
		completions, err := generator.Generate(requests)
		if err != nil {
			return 0, err
		}
		for i, c := range completions {
			scores = append(scores, e.reward(tasks[i], e.tokenizer.decode(c.Tokens)))
		}
	}
	sum, scored := sumScored(scores)
	sums := []float64{sum, scored}
	err = team.sum(sums)
	return sums[0] / max(sums[1], 1), err
}

// give adds to metrics the reward of sampled completions and of the most likely
// ones, unless there are no tasks.
func (e exam) give(model *nn.Model, team team, metrics record) (err error) {
	if len(e.tasks) == 0 {
		return nil
	}
	if metrics["eval_reward"], err = e.mean(model, team, e.temperature); err != nil {
		return err
	}
	metrics["eval_greedy"], err = e.mean(model, team, 0)
	return err
}

// around is invocation.train, with the exam given before and after.
func (e exam) around(in *invocation, label string, s schedule, start *nn.Model, tasks []task, loop func(*training) error) error {
	before, after := record{}, record{}
	if err := e.give(start, in.team, before); err != nil {
		return err
	}
	err := in.train(label, s, start, digestOfTasks(tasks), func(t *training) error {
		if err := loop(t); err != nil {
			return err
		}
		return e.give(t.model, in.team, after)
	})
	if err == nil && len(e.tasks) > 0 {
		in.printf("greedy, on %d held-out prompts: %.3f -> %.3f\n", len(e.tasks), before["eval_greedy"], after["eval_greedy"])
		in.printf("held-out reward: %.2f -> %.2f\n", before["eval_reward"], after["eval_reward"])
	}
	return err
}
