package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"os/signal"
	"path/filepath"
	"strconv"
	"syscall"

	"github.com/logitless/logitless/nn"
)

var errInterrupted = errors.New("interrupted")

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
