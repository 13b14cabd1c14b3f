package main

import (
	"fmt"
	"os"

	"github.com/logitless/logitless/nn"
)

const mergeHelp = `Usage: toygpt merge -model FOLDER -out FOLDER [flags]

Adds a LoRA adapter to the weights of its base, and saves them as a whole model.`

func mergeCommand(in *invocation) error {
	var save nn.SaveConfig
	name := in.flags.String("model", "", "the adapter's `folder`, or its name on the Hugging Face hub")
	out := in.flags.String("out", "", "a new or empty `folder` for the model")
	in.flags.BoolVar(&save.BFloat16, "save-bfloat16", false, "round the saved weights to bfloat16")
	in.require("model", "out")
	in.deviceFlags()
	if _, err := in.parse(mergeHelp, 0, 0); err != nil {
		return err
	}
	if files, _ := os.ReadDir(*out); len(files) > 0 {
		return fmt.Errorf("%s is not empty: name another folder", *out)
	}
	m, err := in.load(*name)
	if err != nil {
		return err
	}
	if err := m.MergeAdapter(); err != nil {
		return fmt.Errorf("%s: %w", *name, err)
	}
	return m.Save(*out, save)
}
