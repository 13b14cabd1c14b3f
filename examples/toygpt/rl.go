package main

import (
	"fmt"

	"github.com/logitless/logitless/examples/toygpt/internal/records"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/rl"
)

const rlHelp = `Usage: toygpt rl -model MODEL -out FOLDER [-eval FILE] [flags] FILE
       toygpt rl -model MODEL -out FOLDER -task NAME [flags]

Improves a model by reinforcement learning. The model must earn a reward now and
then already: start from a published one, or run sft first.

` + tasksHelp

func rlCommand(in *invocation) error {
	var (
		source   modelSource
		generate generator
	)
	e, rewards, eval := newExperiment(newTraining(in, 400, 1e-4), 8), newRewardFlags(in), newEvaluation(in)
	reader := newTaskReader(in, rewards)
	source.declare(in)
	reference := in.flags.String("reference", "", "the reference of the KL term (default -model): "+modelUsage)
	in.check("reference", "none while -beta is 0", func() bool { return *reference == "" || e.loss.loss.Beta > 0 })
	in.count(&e.maxTokens, "max-tokens", 0, 1<<17, "the most tokens in a completion (default those of the longest answer)")
	in.flags.String("task", "", "generate the tasks and the held-out ones, in place of FILE and -eval: "+names(generators))
	in.needs("one of "+names(generators)+", and no -eval beside it", func() bool {
		generate = generators[in.value("task")]
		return generate != nil && eval.file == ""
	}, "task")
	in.require("model")
	in.require("out")
	files, err := in.parse(rlHelp, 0, 1)
	if err != nil {
		return err
	}
	if (generate == nil) == (len(files) == 0) {
		return in.usage("want either a file of tasks or -task")
	}
	m, err := e.open(source)
	if err != nil {
		return err
	}
	reader.model, e.evalSamples = m, eval.samples
	tasks, heldOut, err := readExperiment(reader, files, eval, generate)
	if err != nil {
		return err
	}
	if rewards.command != "" {
		if e.settings[fieldsSetting], err = digestOfFields(reader.fields[:len(tasks)]); err != nil {
			return err
		}
	}
	if e.config.Reference, err = e.openReference(*reference, m); err != nil {
		return fmt.Errorf("the reference: %w", err)
	}
	return rewards.with(in, reader.fields, func(rewards []rl.Reward) error { return e.run(m, tasks, heldOut, rewards) })
}

func readExperiment(reader *taskReader, files []string, eval *evaluation, generate generator) (tasks, heldOut []task, err error) {
	if generate != nil {
		train, test := generate()
		tasks, err = records.Convert(append(train, test...), reader.toScore)
		if err != nil {
			return nil, nil, err
		}
		return tasks[:len(train)], tasks[len(train):], nil
	}
	if tasks, err = records.Map(files[0], reader.toScore); err != nil {
		return nil, nil, err
	}
	heldOut, err = eval.read(reader)
	return tasks, heldOut, err
}

// openReference returns nil where the trainer's own choice is the model as it starts.
func (e *experiment) openReference(name string, policy model) (*nn.Model, error) {
	if name == "" && policy.cameWithAdapter && e.loss.loss.Beta > 0 {
		return policy.Frozen() // the trainer would switch the adapter off
	}
	if name == "" {
		return nil, nil
	}
	reference, err := e.in.loadWithTokenizer(name)
	if err != nil {
		return nil, err
	}
	if theirs, ours := reference.tokens.Fingerprint(), policy.tokens.Fingerprint(); theirs != ours {
		return nil, fmt.Errorf("it has the tokenizer %.16s, but the model has %.16s", theirs, ours)
	}
	return reference.Model, nil
}
