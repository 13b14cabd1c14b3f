package main

import (
	"cmp"
	"fmt"

	"github.com/logitless/logitless/cispo"
	"github.com/logitless/logitless/grpo"
	"github.com/logitless/logitless/nn"
)

const rlHelp = `Usage: toygpt rl -model FOLDER -out FOLDER [-eval FILE] [flags] FILE

Improves a model by reinforcement learning on the tasks in FILE, which has one
{"prompt": ..., "answer": ...} on each line. The model must earn a reward now and
then already: run sft first.`

// preset returns an objective for completions of at most maxTokens, and the advantages that go with it.
type preset func(maxTokens int) (grpo.Config, grpo.AdvantageOption)

func scaled(cfg grpo.Config) preset {
	return func(int) (grpo.Config, grpo.AdvantageOption) { return cfg, grpo.GroupDeviation }
}

var presets = map[string]preset{
	"grpo":   scaled(grpo.Default()),
	"cispo":  scaled(cispo.Default().GRPO()),
	"dapo":   scaled(grpo.DAPO()),
	"gspo":   scaled(grpo.GSPO()),
	"sapo":   scaled(grpo.SAPO()),
	"drgrpo": func(maxTokens int) (grpo.Config, grpo.AdvantageOption) { return grpo.DrGRPO(maxTokens), grpo.Unscaled },
}

func newRLJob() *rlJob { return &rlJob{prompts: 8, group: 8, updates: 2, temperature: 1} }

func (job *rlJob) declare(in *invocation) {
	choose(in, &job.preset, "objective", "grpo", presets, "the loss")
	in.count(&job.prompts, "prompts", 1, 4096, "prompts in a step")
	in.count(&job.group, "group", 2, 1024, "completions of each prompt")
	in.count(&job.updates, "updates", 1, 1024, "updates on the completions of a step")
	in.count(&job.microBatch, "micro-batch", 0, 1<<22, "completions in one pass through the model, to bound memory (default all)")
	in.amount(&job.temperature, "temperature", "of the policy, in sampling and in the loss")
	in.check("temperature", "more than 0", func() bool { return job.temperature > 0 })
	in.amount(&job.beta, "beta", "weight of the KL from the reference model")
	in.amount(&job.entropyBonus, "entropy-bonus", "weight of the entropy")
	in.flags.BoolVar(&job.shuffle, "shuffle-rewards", false, "give each completion another's reward: a control, which should learn nothing")
}

func rlCommand(in *invocation) error {
	var source modelSource
	job, s := newRLJob(), newSchedule(400, 1e-4)
	in.flags.StringVar(&source.dir, "model", "", "checkpoint `folder` to start from")
	reference := in.flags.String("reference", "", "checkpoint `folder` of the reference model (default -model)")
	evalFile := in.flags.String("eval", "", "`file` of held-out tasks")
	choose(in, &job.reward, "reward", "exact", rewards, "how a completion is scored")
	in.count(&job.maxTokens, "max-tokens", 0, 1<<17, "the most tokens in a completion (default those of the longest answer)")
	in.check("reference", "none while -beta is 0", func() bool { return *reference == "" || job.beta > 0 })
	job.declare(in)
	s.declare(in)
	in.require("model")
	in.require("out")
	files, err := in.parse(rlHelp, 1, 1)
	if err != nil {
		return err
	}
	start, tokens, err := source.open(in.device, s.seed)
	if err != nil {
		return err
	}
	context := start.Config().Context
	if job.tasks, err = readTasks(files[0], tokens, context, false); err != nil {
		return err
	}
	if *evalFile != "" {
		if job.heldOut.tasks, err = readTasks(*evalFile, tokens, context, false); err != nil {
			return err
		}
	}
	if job.tokenizer = tokens; *reference != "" {
		var theirs tokenizer
		if job.reference, theirs, err = (modelSource{dir: *reference}).open(in.device, s.seed); err != nil {
			return fmt.Errorf("the reference: %w", err)
		}
		if theirs.name != tokens.name {
			return fmt.Errorf("the reference has the tokenizer %s, but the model has %s", theirs.name, tokens.name)
		}
	}
	return job.run(in, s, start)
}

// run works out the settings that follow from the others, and trains start.
func (job *rlJob) run(in *invocation, s schedule, start *nn.Model) (err error) {
	job.heldOut = exam{job.heldOut.tasks, job.tokenizer, job.reward, job.temperature, job.maxTokens}
	prompt, answer, _ := longest(job.tasks)
	job.maxTokens = cmp.Or(job.maxTokens, answer)
	job.positions = min(prompt+job.maxTokens, start.Config().Context) - 1

	mostSequences := (job.prompts + in.team.size - 1) / in.team.size * job.group
	job.microBatch = min(cmp.Or(job.microBatch, mostSequences), mostSequences)

	job.loss, job.scaling = job.preset(job.maxTokens)
	job.loss.Beta, job.loss.EntropyBonus = job.beta, job.entropyBonus
	if job.beta > 0 && job.reference == nil {
		if job.reference, err = start.Frozen(); err != nil {
			return err
		}
	}
	return job.heldOut.around(in, "rl", s, start, job.tasks, job.reinforce)
}
