package main

import (
	"fmt"

	"github.com/logitless/logitless/data"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/rl"
	"github.com/logitless/logitless/train"
)

const rlHelp = `Usage: toygpt rl -model MODEL -out FOLDER [-eval FILE] [flags] FILE...
       toygpt rl -model MODEL -out FOLDER -task NAME [flags]

Improves a model by reinforcement learning. The model must earn a reward now and
then already: start from a published one, or run sft first.

` + tasksHelp

func rlCommand(in *invocation) error {
	t, source, tasks := newTraining(in, train.Reinforcement, 400), newModelSource(in), newTaskFlags(in)
	e := newExperiment(t, &tasks.config, rl.DefaultPrompts)
	tasks.declareToy()
	evalFiles, samples := in.evalFlags()
	reference := in.flags.String("reference", "", "the reference of the KL term (default -model): "+modelUsage)
	in.needs("-beta beside it", func() bool { return e.loss.loss.Beta > 0 }, "reference", "reference-every")
	in.needs("none beside -task", func() bool { return tasks.toy == "" }, "eval")
	in.require("model", "out")
	files, err := in.parse(rlHelp, 0, many)
	if err != nil {
		return err
	}
	if (tasks.toy == "") == (len(files) == 0) {
		return in.usage("want either a file of tasks or -task")
	}
	m, err := t.open(source, tasks)
	if err != nil {
		return err
	}
	if tasks.config.Reference, err = in.openReference(*reference, m); err != nil {
		return fmt.Errorf("the reference: %w", err)
	}
	rows, heldOut := data.Read(files...), data.Rows(nil)
	if tasks.toy != "" {
		set := tasks.generate(m)
		rows, heldOut = set.Train, set.HeldOut
	} else if len(*evalFiles) > 0 {
		heldOut = data.Read(*evalFiles...)
	}
	t.schedule.Settings["the digest of the programs"] = tasks.judges.Digest()
	return tasks.with(func() error {
		e.plan.Rewards, e.plan.EvalSamples = tasks.rewards, *samples
		if err := e.encode(tasks.encoder, rows, heldOut); err != nil {
			return err
		}
		return e.run(m)
	})
}

// encode gives the experiment its tasks. heldOut may be nil.
func (e *experiment) encode(encoder *data.Encoder, rows, heldOut data.Rows) (err error) {
	if e.plan.Tasks, err = encoder.Tasks(rows); err != nil || heldOut == nil {
		return err
	}
	e.plan.HeldOut, err = encoder.Tasks(heldOut)
	e.in.warnOfRepeats(data.Repeated(e.plan.HeldOut, e.plan.Tasks), len(e.plan.HeldOut))
	return err
}

// openReference returns nil without a name.
func (in *invocation) openReference(name string, policy model) (*nn.Model, error) {
	if name == "" {
		return nil, nil
	}
	reference, err := in.loadWithTokenizer(name)
	if err == nil && reference.tokens.Fingerprint() != policy.tokens.Fingerprint() {
		err = fmt.Errorf("%s has another tokenizer than the model", name)
	}
	return reference.Model, err
}
