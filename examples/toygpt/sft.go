package main

const sftHelp = `Usage: toygpt sft -out FOLDER [-model FOLDER] [-eval FILE] [flags] FILE

Teaches a model the answers in FILE, which has one {"prompt": ..., "answer": ...}
on each line. The loss covers the answer and its end token, not the prompt.`

func sftCommand(in *invocation) error {
	var source modelSource
	s, batch, heldOut := newSchedule(1000, 2e-3), 64, exam{temperature: 1}
	source.declare(in)
	in.count(&batch, "batch", 1, 1<<16, "tasks in a step")
	choose(in, &heldOut.reward, "reward", "exact", rewards, "how -eval scores a completion")
	evalFile := in.flags.String("eval", "", "`file` of held-out tasks")
	s.declare(in)
	in.require("out")
	files, err := in.parse(sftHelp, 1, 1)
	if err != nil {
		return err
	}
	start, tokens, err := source.open(in.device, s.seed)
	if err != nil {
		return err
	}
	tasks, err := readTasks(files[0], tokens, start.Config().Context, true)
	if err != nil {
		return err
	}
	if heldOut.tokenizer = tokens; *evalFile != "" {
		if heldOut.tasks, err = readTasks(*evalFile, tokens, start.Config().Context, false); err != nil {
			return err
		}
	}
	return heldOut.around(in, "sft", s, start, tasks, func(t *training) error {
		l := answers(tasks, batch)
		l.evaluate = func(metrics record) error { return heldOut.give(t.model, t.team, metrics) }
		return supervise(t, l)
	})
}
