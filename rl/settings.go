package rl

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"

	"github.com/logitless/logitless/grpo"
	"github.com/logitless/logitless/train"
)

// unrecorded are the fields of a Config that may change when a run resumes, or that are recorded in another way.
var unrecorded = []string{
	"TokenBudget", "Timeout", "Decode", "Ranks", "Sampling.MaxSequences", "Sampling.CacheTokens", "Sampling.OnToken",
	"Sampling.Decode", "Sampling.StopTexts", "Optimizer", "Reference", "Tokenizer", "Loss.Objective",
}

// settings lists what decides the results of e, which a resumed run must share.
func (t *Trainer) settings(e Experiment) (map[string]string, error) {
	settings := train.OptimizerSettings(t.cfg.Optimizer)
	addFields(settings, "", reflect.ValueOf(t.cfg))
	maps.Copy(settings, map[string]string{
		"Prompts":                       fmt.Sprint(e.Prompts),
		"Rewards":                       namesAndWeights(e.Rewards),
		"the digest of the tasks":       digestOfTasks(e.Tasks),
		"the digest of the tasks' rows": digestOfRows(e.Tasks),
		"the digest of the stop texts":  digestOfTexts(t.cfg.Sampling.StopTexts),
		"the digest of Loss.Objective":  digestOfObjective(t.cfg.Loss.Objective),
	})
	if t.cfg.Tokenizer != nil {
		settings["the digest of the tokenizer"] = t.cfg.Tokenizer.Fingerprint()
	}
	if t.reference.Model == nil {
		return settings, nil
	}
	var err error
	settings["the digest of the reference"], err = t.reference.digest()
	return settings, err
}

// addFields records every field of a struct, so that a new setting cannot be forgotten.
// Of a function or the like, it records only whether there is one.
func addFields(settings map[string]string, prefix string, config reflect.Value) {
	for field, value := range config.Fields() {
		name := prefix + field.Name
		if !field.IsExported() || slices.Contains(unrecorded, name) {
			continue
		}
		switch value.Kind() {
		case reflect.Struct:
			addFields(settings, name+".", value)
		case reflect.Pointer, reflect.Func, reflect.Interface:
			settings[name] = fmt.Sprint(!value.IsNil())
			if target := reflect.Indirect(value); target.Kind() == reflect.Struct {
				addFields(settings, name+".", target)
			}
		default:
			settings[name] = fmt.Sprint(value)
		}
	}
}

func namesAndWeights(rewards []Reward) string {
	var list []string
	for _, r := range rewards {
		list = append(list, fmt.Sprintf("%s:%v", r.Name, r.Weight))
	}
	return fmt.Sprint(list)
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

func digestOfRows(tasks []Task) string {
	hash := sha256.New()
	for _, task := range tasks {
		hash.Write(fmt.Appendf(nil, "%v%s\n", task.Candidates, task.Fields))
	}
	return fmt.Sprintf("%.8x", hash.Sum(nil))
}

// digestOfTexts keeps them out of the settings, which travel with the weights.
func digestOfTexts(texts []string) string {
	return fmt.Sprintf("%.8x", sha256.Sum256(fmt.Appendf(nil, "%q", texts)))
}

// digestOfObjective goes by what an objective does, since it may hold pointers. Six
// digits are the same on every processor.
func digestOfObjective(o grpo.Objective) string {
	var text []byte
	for _, advantage := range []float64{1, -1} {
		for _, logProb := range []float64{-0.1, -10} {
			for i := -400.0; i <= 400; i++ {
				logRatio := 20 * (i * i * i) / (400 * 400 * 400) // densest near a ratio of 1, where the bounds are
				term := o.Term(grpo.Token{LogProb: logProb, Ratio: math.Exp(logRatio), Advantage: advantage})
				text = fmt.Appendf(text, "%.6g %.6g %.6g\n", term.Loss, term.DLogRatio, term.DLogProb)
			}
		}
	}
	return fmt.Sprintf("%.8x", sha256.Sum256(text))
}

// measure is a digest of what an evaluation of e measures.
func measure(e Experiment) string {
	parts := fmt.Append(nil, digestOfTasks(e.HeldOut), digestOfRows(e.HeldOut), e.EvalSamples)
	return fmt.Sprintf("%.8x", sha256.Sum256(parts))
}
