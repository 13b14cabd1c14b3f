package main

import (
	"crypto/sha256"
	"encoding/binary"
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/logitless/logitless/nn"
)

// Keys of a checkpoint's metadata.
const (
	stepKey       = "step"
	settingPrefix = "setting "
)

// settings are what a resumed run must share with the run that it continues.
func (in *invocation) settings(data string) map[string]string {
	free := []string{"out", "resume", "steps", "save-every", "save-bfloat16", "eval", "eval-every", "micro-batch", "device", "precision"}
	settings := map[string]string{"the command": in.flags.Name(), "the digest of the training data": data}
	in.flags.VisitAll(func(f *flag.Flag) {
		if !slices.Contains(free, f.Name) {
			settings["-"+f.Name] = f.Value.String()
		}
	})
	return settings
}

func digestOf(sequences ...[]int) string {
	hash := sha256.New()
	var data []byte
	for _, ids := range sequences {
		data = binary.AppendVarint(data[:0], int64(len(ids)))
		for _, id := range ids {
			data = binary.AppendVarint(data, int64(id))
		}
		hash.Write(data)
	}
	return fmt.Sprintf("%.8x", hash.Sum(nil))
}

func digestOfTasks(tasks []task) string {
	var sequences [][]int
	for _, t := range tasks {
		sequences = append(sequences, t.promptIDs, t.answerIDs)
	}
	return digestOf(sequences...)
}

func (t *training) begin(settings map[string]string) (err error) {
	for _, name := range []string{"model.safetensors", "config.json"} {
		if _, err := os.Stat(filepath.Join(t.out, name)); t.out != "" && err == nil {
			return fmt.Errorf("%s already holds %s: add -resume to go on from it, or name another folder", t.out, name)
		}
	}
	maps.DeleteFunc(t.model.Metadata, func(key, _ string) bool { return strings.HasPrefix(key, settingPrefix) })
	for name, value := range settings {
		t.model.Metadata[settingPrefix+name] = value
	}
	t.optimizer, err = nn.NewAdamW(t.model, t.adamW)
	return err
}

func (t *training) reopen(settings map[string]string) (err error) {
	if t.model, t.optimizer, err = nn.Resume(t.out, t.device, t.adamW); err != nil {
		return err
	}
	// In this order the command comes first, and explains the other differences.
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(settings))) {
		if was, recorded := t.model.Metadata[settingPrefix+name]; recorded && was != settings[name] {
			return fmt.Errorf("cannot resume %s: %s was %q, and is now %q", t.out, name, was, settings[name])
		}
	}
	switch t.step, err = strconv.Atoi(t.model.Metadata[stepKey]); {
	case err != nil || t.step < 0:
		return fmt.Errorf("cannot resume %s: it records its step as %q", t.out, t.model.Metadata[stepKey])
	case t.step > t.steps:
		return fmt.Errorf("cannot resume %s: it is at step %d, beyond -steps %d", t.out, t.step, t.steps)
	}
	t.logf("resuming %s after step %d\n", t.out, t.step)
	return nil
}
