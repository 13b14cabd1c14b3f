package rl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/logitless/logitless/dist"
	"github.com/logitless/logitless/nn"
)

// Schedule says how long training goes on, and what it keeps.
type Schedule struct {
	Steps int                    // in the whole run, those before a Resume included
	Rate  func(step int) float64 // of a step, counted from 0; nil means the configured one throughout

	// Dir is the folder for checkpoints and logs; "" keeps nothing. One run at a time
	// may use it. Without Resume it must hold no checkpoint.
	Dir          string
	Resume       bool // go on from Dir's checkpoint, or start afresh if it has none yet
	SaveEvery    int  // steps between checkpoints; the last step is saved in any case
	SaveBFloat16 bool // as nn.SaveConfig.BFloat16

	// Settings are whatever else must be the same when the run resumes, such as a
	// tokenizer's fingerprint. One that the checkpoint does not record passes.
	Settings map[string]string

	// These are optional. An error ends the run, and is returned.
	OnStart func(step int)                // with the number of steps that are already done
	OnStep  func(Metrics) error           // once the step is logged and, if due, saved
	OnSave  func(history []Metrics) error // after each checkpoint, on rank 0 only
}

// Cosine returns a Schedule.Rate that rises to peak over the first warmup steps, and
// then falls along a cosine to a tenth of it.
func Cosine(peak float64, warmup, steps int) func(step int) float64 {
	return func(step int) float64 {
		if step < warmup {
			return peak * float64(step+1) / float64(warmup)
		}
		through := float64(step-warmup) / float64(max(steps-warmup, 1))
		return peak * (0.55 + 0.45*math.Cos(math.Pi*through))
	}
}

// Loop surrounds steps of your own, such as supervised ones, with the schedule, logs,
// checkpoints and resuming of [Trainer.Run]. It calls step with numbers from 0; step
// updates model by optimizer, and returns metrics to log. Resuming is exact if a step
// depends on its number and on nothing else that changes.
//
// When ctx is done, Loop finishes the step under way, saves it, and returns ctx's error.
func Loop(ctx context.Context, model *nn.Model, optimizer *nn.AdamW, s Schedule, step func(step int) (Metrics, error)) error {
	const name = "rl.Loop"
	if model == nil || optimizer == nil || step == nil {
		return fail(name, errors.New("the model, the optimiser and the step must not be nil"))
	}
	l := &loop{Schedule: s, model: model, optimizer: optimizer, ranks: dist.Alone()}
	if err := l.open(nil); err != nil {
		return fail(name, err)
	}
	return fail(name, errors.Join(l.run(ctx, step), l.close()))
}

// loop is training under way.
type loop struct {
	Schedule
	model     *nn.Model
	optimizer *nn.AdamW
	ranks     dist.Group

	// record, if set, sees each sound step before it is logged, and may write files.
	record func(Metrics) error

	done     int       // steps
	history  []Metrics // of those steps, without times; kept where there is a folder
	settings []setting
	remarks  []setting // written to run.json, but free to change
	folder   *folder   // nil where nothing is written
	probe    probe
}

func (s Schedule) check() error {
	if s.Resume && s.Dir == "" {
		return errors.New("Schedule.Resume is set, but there is no Dir to resume from")
	}
	return checkBounds(bounded{"Schedule.Steps", s.Steps, 1, math.MaxInt32}, bounded{"Schedule.SaveEvery", s.SaveEvery, 0, math.MaxInt32})
}

// due reports whether a step, counted from 1, is the last, or one of every so many.
func (s Schedule) due(step, every int) bool { return step == s.Steps || every > 0 && step%every == 0 }

func (l *loop) run(ctx context.Context, step func(int) (Metrics, error)) error {
	if err := dist.Agree(l.ranks, l.restore()); err != nil {
		return err
	}
	if l.OnStart != nil {
		l.OnStart(l.done)
	}
	for l.done < l.Steps {
		metrics, err := l.step(step)
		if err != nil {
			return fmt.Errorf("step %d: %w", l.done+1, err)
		}
		l.done++
		stops, err := dist.Sum(l.ranks, oneIf(ctx.Err() != nil))
		if err != nil {
			return err
		}
		stop := stops[0] > 0 && l.done < l.Steps
		if err := dist.Agree(l.ranks, l.finishStep(metrics, stop || l.due(l.done, l.SaveEvery))); err != nil {
			return fmt.Errorf("step %d: %w", l.done, err)
		}
		if stop {
			return l.stopped(cmp.Or(ctx.Err(), context.Canceled))
		}
	}
	return nil
}

func (l *loop) stopped(cause error) error {
	if l.Dir == "" {
		return fmt.Errorf("stopped after step %d: %w", l.done, cause)
	}
	return fmt.Errorf("stopped after step %d, which is saved in %s: %w", l.done, l.Dir, cause)
}

// step takes a step, and makes sure that its metrics are sound.
func (l *loop) step(step func(int) (Metrics, error)) (Metrics, error) {
	start, metrics := time.Now(), Metrics{stepKey: float64(l.done + 1)}
	if l.Rate != nil {
		metrics["rate"] = l.Rate(l.done)
		if err := l.optimizer.SetRate(metrics["rate"]); err != nil {
			return nil, err
		}
	}
	own, err := step(l.done)
	if err != nil {
		return nil, l.probe.explain(err)
	}
	for _, key := range slices.Sorted(maps.Keys(own)) {
		if !finite(own[key]) {
			return nil, fmt.Errorf("%w: %s is %v", ErrDiverged, key, own[key])
		}
		if _, taken := metrics[key]; !taken {
			metrics[key] = own[key]
		}
	}
	if _, timed := metrics[timePrefix+"step"]; !timed {
		metrics.addSpeed(start)
	}
	return metrics, nil
}

// finishStep logs a step and perhaps saves it. Metrics show the model before the step's
// last update, so the model itself is tried before it may replace a checkpoint.
func (l *loop) finishStep(metrics Metrics, save bool) error {
	if norm, known := metrics["gradient_norm"]; save || known && norm == 0 {
		if err := l.probe.check(); err != nil {
			return err
		}
	}
	if l.record != nil {
		if err := l.record(metrics); err != nil {
			return err
		}
	}
	if l.folder != nil {
		if err := l.keep(metrics, save); err != nil {
			return err
		}
	}
	if l.OnStep == nil {
		return nil
	}
	return l.OnStep(metrics)
}

func (l *loop) keep(metrics Metrics, save bool) error {
	logged, err := l.folder.log(metrics)
	if l.history = append(l.history, logged); err != nil || !save {
		return err
	}
	// The logs reach the disk first, so that they never lack a step of the checkpoint.
	if err := l.folder.sync(); err != nil {
		return err
	}
	if err := l.save(l.Dir, l.optimizer); err != nil || l.OnSave == nil {
		return err
	}
	return l.OnSave(l.history)
}
