package rl

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"

	"github.com/logitless/logitless/grpo"
	"github.com/logitless/logitless/nn"
)

// setting is something that a resumed run must share with the run that it continues.
// Checkpoints record names and values, so neither may change between releases.
type setting struct{ name, value string }

func set[T any](name string, value T) setting { return setting{name, fmt.Sprint(value)} }

// gatherSettings puts the caller's first: a difference is then reported in their words.
func (l *loop) gatherSettings(own func() ([]setting, error)) (settings []setting, err error) {
	// In this order, words such as "the command" come before flags, and explain their differences.
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(l.Settings))) {
		settings = append(settings, setting{name, l.Settings[name]})
	}
	if own != nil {
		more, err := own()
		if err != nil {
			return nil, err
		}
		settings = append(settings, more...)
	}
	if _, adapted := l.model.Adapter(); adapted {
		// An adapter's checkpoint does not hold the weights beneath it.
		trainable := l.model.Trainable()
		digest, err := digestOfWeights(l.model, slices.DeleteFunc(l.model.Names(), func(name string) bool { return slices.Contains(trainable, name) }))
		return append(settings, setting{"the digest of the adapter's base", digest}), err
	}
	return settings, nil
}

// settings lists what decides the results of e. TokenBudget and Ranks do not.
func (t *Trainer) settings(e Experiment) ([]setting, error) {
	c := &t.cfg
	loss, adamW, sampling := c.Loss, c.Optimizer, c.Sampling
	settings := []setting{
		set("the digest of the tasks", digestOfTasks(e.Tasks)), set("Prompts", e.Prompts), set("Rewards", namesAndWeights(e.Rewards)),
		set("the digest of Loss.Objective", digestOfObjective(loss.Objective)),
		set("Loss.Ratio", int(loss.Ratio)), set("Loss.Aggregation", int(loss.Aggregation)), set("Loss.MaxLength", loss.MaxLength),
		set("Loss.Beta", loss.Beta), set("Loss.KL", int(loss.KL)), set("Loss.EntropyBonus", loss.EntropyBonus), set("Scaling", int(c.Scaling)),
		set("Optimizer.Rate", adamW.Rate), set("Optimizer.Beta1", adamW.Beta1), set("Optimizer.Beta2", adamW.Beta2),
		set("Optimizer.Eps", adamW.Eps), set("Optimizer.Decay", adamW.Decay), set("Optimizer.MaxNorm", adamW.MaxNorm),
		set("Sampling.MaxTokens", sampling.MaxTokens), set("Sampling.Stop", sampling.Stop), set("Sampling.Temperature", sampling.Temperature),
		set("Sampling.TopK", sampling.TopK), set("Sampling.TopP", sampling.TopP),
		set("GroupSize", c.GroupSize), set("Seed", c.Seed), set("Epochs", c.Epochs), set("MiniBatches", c.MiniBatches),
		set("MaskTruncated", c.MaskTruncated), set("LengthPenalty", c.LengthPenalty), set("Refills", c.Refills), set("ShuffleRewards", c.ShuffleRewards),
		set("Environment", c.Environment != nil), set("MaxTurns", c.MaxTurns), set("Correction", c.Correction != nil),
	}
	if c := c.Correction; c != nil {
		settings = append(settings, set("Correction.PerSequence", c.PerSequence), set("Correction.Cap", c.Cap), set("Correction.Zero", c.Zero))
	}
	// An adapter's base has a digest already.
	if reference := t.reference.model; reference != nil && (c.Reference != nil || !trainsAdapterOnly(t.policy)) {
		digest, err := digestOfWeights(reference, reference.Names())
		return append(settings, setting{"the digest of the reference", digest}), err
	}
	return settings, nil
}

func namesAndWeights(rewards []Reward) (list []string) {
	for _, r := range rewards {
		list = append(list, fmt.Sprintf("%s:%v", r.Name, r.Weight))
	}
	return list
}

// digestOfTasks leaves out the ids, which may be lines of a file that has only been laid out anew.
func digestOfTasks(tasks []Task) string {
	hash := sha256.New()
	var data []byte
	for _, task := range tasks {
		data = data[:0]
		for _, n := range slices.Concat([]int{len(task.Prompt), len(task.Answer), task.MaxTokens}, task.Prompt) {
			data = binary.AppendVarint(data, int64(n))
		}
		hash.Write(append(data, task.Answer...))
	}
	return fmt.Sprintf("%.8x", hash.Sum(nil))
}

// digestOfObjective goes by what an objective does, since it may hold pointers. Six
// digits are the same on every processor.
func digestOfObjective(o grpo.Objective) string {
	var text []byte
	for _, term := range slices.Concat(termsOf(o, 1), termsOf(o, -1)) {
		text = fmt.Appendf(text, "%.6g %.6g %.6g\n", term.Loss, term.DLogRatio, term.DLogProb)
	}
	return fmt.Sprintf("%.8x", sha256.Sum256(text))
}

// digestOfWeights rounds to bfloat16, in which a device may hold weights that do not
// train, so that a run can resume on another device.
func digestOfWeights(model *nn.Model, names []string) (string, error) {
	hash := sha256.New()
	var data []byte
	for _, name := range slices.Sorted(slices.Values(names)) {
		weight, err := model.Weight(name)
		if err != nil {
			return "", err
		}
		data = append(data[:0], name...)
		for _, x := range weight.Float32s() {
			bits := math.Float32bits(x)
			data = binary.LittleEndian.AppendUint16(data, uint16((bits+0x7fff+bits>>16&1)>>16))
		}
		hash.Write(data)
	}
	return fmt.Sprintf("%.8x", hash.Sum(nil)), nil
}

// describe writes the run's configuration, for people and plots. Resuming never reads it.
func (l *loop) describe() error {
	description := struct {
		Steps    int               `json:"steps"`
		Ranks    int               `json:"ranks"`
		Settings map[string]string `json:"settings,omitempty"`
		Config   map[string]string `json:"config"`
	}{l.Steps, l.ranks.Size(), l.Settings, map[string]string{}}
	for _, s := range slices.Concat(l.settings[len(l.Settings):], l.remarks) {
		description.Config[s.name] = s.value
	}
	data, err := json.MarshalIndent(description, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(l.Dir, runName), append(data, '\n'), 0o666)
}
