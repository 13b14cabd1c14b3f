package main

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/logitless/logitless/nn"
)

var errInterrupted = errors.New("interrupted")

// schedule holds what every kind of training is told.
type schedule struct {
	steps, warmup int
	adamW         nn.AdamWConfig
	seed          int64

	out                  string
	resume, saveBFloat16 bool
	saveEvery, evalEvery int
}

func newSchedule(steps int, rate float64) schedule {
	return schedule{steps: steps, warmup: 20, adamW: nn.DefaultAdamW(rate), seed: 1, saveEvery: 200, evalEvery: 100}
}

func (s *schedule) declare(in *invocation) {
	const many = 1 << 30
	in.count(&s.steps, "steps", 1, many, "steps in the whole run")
	in.count(&s.warmup, "warmup", 0, many, "steps over which the rate rises; it then falls along a cosine, to a tenth")
	in.amount(&s.adamW.Rate, "rate", "highest learning rate")
	in.amount(&s.adamW.Decay, "decay", "weight decay")
	in.amount(&s.adamW.MaxNorm, "clip", "bound on the gradient's norm; 0 means none")
	in.flags.Int64Var(&s.seed, "seed", s.seed, "decides new weights, batches and samples")
	in.flags.StringVar(&s.out, "out", "", "`folder` for the checkpoint, "+metricsName+" and "+curvesName)
	in.flags.BoolVar(&s.resume, "resume", false, "go on from the checkpoint in -out; repeat the other flags")
	in.flags.BoolVar(&s.saveBFloat16, "save-bfloat16", false, "round the saved weights to bfloat16")
	in.count(&s.saveEvery, "save-every", 1, many, "steps between checkpoints; the last step and Ctrl-C save too")
	in.count(&s.evalEvery, "eval-every", 1, many, "steps between evaluations")
	in.check("resume", "-out beside it", func() bool { return !s.resume || s.out != "" })
	in.deviceFlags()
}

// random returns the random numbers for one purpose in one step. They follow from
// the seed and the step, which are thus all the random state that a checkpoint needs.
func random(seed int64, step int, purpose string) *rand.Rand {
	return rand.New(rand.NewChaCha8(sha256.Sum256(fmt.Appendf(nil, "%d %d %s", seed, step, purpose))))
}

// training is a run under way. It does what surrounds the steps: the rate,
// progress, metrics, checkpoints and Ctrl-C.
type training struct {
	*invocation
	schedule
	model     *nn.Model
	optimizer *nn.AdamW
	step      int // how many are done

	writes      bool // the one switch for every file
	interrupted context.Context
	log         metricsLog
	progress    *progress
}

// Keys of a checkpoint's metadata.
const (
	stepKey       = "step"
	settingPrefix = "setting "
)

// train starts or resumes a run from the model start, and hands it to loop.
// data is the digest of what it trains on.
func (in *invocation) train(label string, s schedule, start *nn.Model, data string, loop func(*training) error) error {
	t := &training{invocation: in, schedule: s, model: start, writes: s.out != "" && in.team.rank == 0}
	t.adamW.Reduce = in.team.sumGradients
	open := t.begin
	if s.resume {
		open = t.reopen
	}
	if err := open(in.settings(data)); err != nil {
		return err
	}
	if t.writes {
		if err := t.log.open(filepath.Join(s.out, metricsName), t.step); err != nil {
			return err
		}
	}
	interrupted, stop := signal.NotifyContext(in.ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(interrupted, stop) // a second Ctrl-C ends the process at once
	t.interrupted, t.progress = interrupted, newProgress(in.stderr, label, t.step, s.steps)

	err := t.optimizer.SetRate(t.rate())
	if err == nil {
		err = loop(t)
	}
	t.progress.close()
	if err != nil && !errors.Is(err, errInterrupted) {
		err = fmt.Errorf("step %d: %w", t.step+1, err)
	}
	return errors.Join(err, t.log.close())
}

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

// rate returns that of the step under way.
func (t *training) rate() float64 {
	if t.step < t.warmup {
		return t.adamW.Rate * float64(t.step+1) / float64(t.warmup)
	}
	through := float64(t.step-t.warmup) / float64(max(t.steps-t.warmup, 1))
	return t.adamW.Rate * (0.55 + 0.45*math.Cos(math.Pi*through))
}

// due reports whether the step under way is the last, or one of every so many.
func (t *training) due(every int) bool { return (t.step+1)%every == 0 || t.step+1 == t.steps }

// endStep records a step that has trained on so many tokens, and saves if it is time to.
func (t *training) endStep(metrics record, tokens int) error {
	if err := diverged(metrics, t.model.Config().Vocab); err != nil {
		return fmt.Errorf("%w: %s", err, divergedAdvice)
	}
	stops := []float64{oneIf(t.interrupted.Err() != nil)}
	if err := t.team.sum(stops); err != nil {
		return err
	}
	stop := stops[0] > 0 && t.step+1 < t.steps
	metrics[stepKey], metrics["rate"] = float64(t.step+1), t.rate()
	t.progress.update(t.step+1, tokens, metrics)
	if t.writes {
		if err := t.log.add(metrics); err != nil {
			return err
		}
		if stop || t.due(t.saveEvery) {
			if err := t.save(); err != nil {
				return err
			}
		}
	}
	switch t.step++; {
	case stop && t.out != "":
		return fmt.Errorf("%w after step %d, which is saved in %s: add -resume to go on", errInterrupted, t.step, t.out)
	case stop:
		return errInterrupted
	}
	return t.optimizer.SetRate(t.rate())
}

const divergedAdvice = "nothing of this step was saved; try a lower -rate"

// diverged says how the metrics of a step show that the model is ruined, if they do.
func diverged(metrics record, vocab int) error {
	for name, value := range metrics {
		if math.IsNaN(value) || math.IsInf(value, 0) {
			return fmt.Errorf("%s is %v", name, value)
		}
	}
	// Activations whose squares overflow give no NaN: RMSNorm turns them into zeros.
	uniform := func(name string) bool { return math.Abs(metrics[name]-math.Log(float64(vocab))) < 1e-4 }
	if metrics["gradient_norm"] == 0 && (uniform("loss") || uniform("entropy")) {
		return errors.New("the model has collapsed, with every token equally likely and no gradient")
	}
	return nil
}

// update steps the optimiser, unless the loss or its gradient is not finite.
func (t *training) update(loss float64) (norm float64, err error) {
	if norm, err = t.optimizer.Step(); errors.Is(err, nn.ErrNotFinite) {
		err = fmt.Errorf("the loss is %.4g: %w; %s", loss, err, divergedAdvice)
	}
	return norm, err
}

func (t *training) save() error {
	t.model.Metadata[stepKey] = strconv.Itoa(t.step + 1)
	if err := t.model.Save(t.out, nn.SaveConfig{Optimizer: t.optimizer, BFloat16: t.saveBFloat16}); err != nil {
		return err
	}
	return cmp.Or(t.log.file.Sync(), drawCurves(filepath.Join(t.out, curvesName), []history{{"", t.log.records}}))
}
