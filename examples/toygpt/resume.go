package main

import (
	"flag"
	"fmt"
	"slices"
	"strings"

	"github.com/logitless/logitless/train"
)

const commandSetting = "the command"

// unrecorded flags may change on resuming, or the run compares what they name. Records travel with the weights.
var unrecorded = []string{
	"out", "resume", "steps", "save-every", "save-bfloat16", "eval", "eval-every", "eval-samples", "device", "precision",
	"token-budget", "cache-tokens", "recompute", "reward-timeout", "model", "reference", "tokenizer", "system", "stop",
	"prompt-column", "messages-column", "answer-column", "text-column", "reward-command", "environment-command",
}

func (t *training) recordFlags() {
	t.schedule.Settings[commandSetting] = t.in.flags.Name()
	t.in.flags.VisitAll(func(f *flag.Flag) {
		if !slices.Contains(unrecorded, f.Name) && !slices.Contains(t.evaluationOnly, f.Name) {
			t.schedule.Settings["-"+f.Name] = f.Value.String()
		}
	})
}

// adoptRecordedFlags gives each flag that is left out the resumed run's value, since a default may have changed.
func (t *training) adoptRecordedFlags() error {
	recorded, err := t.schedule.Recorded()
	if err != nil || recorded[commandSetting] != t.in.flags.Name() {
		return err
	}
	if report, _ := train.ReadReport(t.schedule.Dir); report.Steps > 0 { // the run reports a damaged log
		recorded["-steps"] = fmt.Sprint(report.Steps)
	}
	for name, value := range recorded {
		f := t.in.flags.Lookup(name[min(1, len(name)):])
		if f == nil || name[0] != '-' || t.in.given(f.Name) || f.Name != "steps" && slices.Contains(unrecorded, f.Name) {
			continue
		}
		t.in.adopted[f.Name] = true
		// Beside a program, -reward counts only if it is given.
		if value != f.DefValue || f.Name == "reward" && strings.Contains(recorded["Rewards"], value+":") {
			if err := t.in.flags.Set(f.Name, value); err != nil {
				return fmt.Errorf("cannot resume %s, which records %s as %q: %w", t.schedule.Dir, name, value, err)
			}
		}
	}
	return nil
}
