package train

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/logitless/logitless/dist"
	"github.com/logitless/logitless/nn"
)

// Loop surrounds steps with a schedule, evaluation, logs, checkpoints and resuming.
type Loop struct {
	Model     *nn.Model
	Optimizer *nn.Optimizer

	// Step updates Model by Optimizer, and returns metrics to log. Steps count from 0. Resuming
	// is exact if a step depends on its number and on Schedule.State, and on nothing else that changes.
	Step func(ctx context.Context, step int) (Metrics, error)

	// The rest is optional.

	// Ranks are the processes that run the loop together. Only rank 0 writes files.
	Ranks dist.Group

	// Settings must be the same when the run resumes, as Schedule.Settings must.
	// Remarks may change, and are only written to run.json.
	Settings, Remarks map[string]string

	// Evaluate measures the model before training, every EvalEvery steps and after the last.
	Evaluate  func(ctx context.Context) (Metrics, error)
	EvalEvery int

	// Best, if it has a Metric, keeps the best weights that any evaluation has seen.
	Best Best

	// Samples returns JSON objects that illustrate the latest step, for samples.jsonl.
	Samples func() ([]json.RawMessage, error)

	// Observe is told of each step's metrics. In a resumed run it first gets the earlier ones.
	Observe func(m Metrics, earlier bool)
}

// Run takes the steps of s, and returns the evaluations from before and after, if there are
// any. To resume, call it as the first time, on the model that the run started from: the
// result is that of an unbroken run, to the bit.
//
// When ctx is done, Run finishes the step under way, saves it, and returns ctx's error.
// When a step fails before it has changed a weight, Run saves the steps before it.
func (l Loop) Run(ctx context.Context, s Schedule) (before, after Metrics, err error) {
	if l.Model == nil || l.Optimizer == nil || l.Step == nil {
		return nil, nil, errors.New("the Loop needs a Model, an Optimizer and a Step")
	}
	if l.EvalEvery < 0 {
		return nil, nil, fmt.Errorf("EvalEvery is %d, want at least 0", l.EvalEvery)
	}
	if l.Ranks == nil {
		l.Ranks = dist.Alone()
	}
	r := &run{loop: l, Schedule: s}
	err = r.open()
	if err == nil {
		err = r.train(ctx)
	}
	return r.before, r.after, errors.Join(err, r.folder.close())
}

// run is a Loop under way.
type run struct {
	Schedule
	loop Loop

	settings map[string]string // all that a checkpoint records
	folder   *folder           // nil where nothing is written
	probe    probe

	stateFile string // of the checkpoint that the run resumes
	continues bool   // whether the model was that checkpoint already

	done, saved int               // steps
	updates     int               // of the optimiser, when the last step was done
	state       map[string][]byte // likewise
	history     []Metrics         // without times; kept where there is a folder

	before, after Metrics
	best          incumbent
}

func (r *run) train(ctx context.Context) error {
	if err := r.begin(ctx); err != nil {
		return err
	}
	if r.OnStart != nil {
		r.OnStart(r.done)
	}
	if r.done == r.Steps {
		return r.evaluateLast(ctx)
	}
	for r.done < r.Steps {
		if err := r.advance(ctx); err != nil {
			return r.rescue(err)
		}
	}
	return nil
}

// begin evaluates the model as it was given, and then brings it to the checkpoint's step.
func (r *run) begin(ctx context.Context) (err error) {
	r.before, err = r.evaluate(ctx)
	if err := r.agree(err); err != nil {
		return err
	}
	if err := r.agree(r.restore()); err != nil {
		return err
	}
	// The weights of a resumed run have not yet competed on held-out data that is new.
	changed, err := r.onAnyRank(r.best.retired && r.done < r.Steps)
	if err != nil || !changed {
		return err
	}
	return r.evaluateLast(ctx)
}

// evaluateLast measures weights that a checkpoint has brought.
func (r *run) evaluateLast(ctx context.Context) (err error) {
	r.after, err = r.evaluate(ctx)
	if err == nil {
		err = r.compete(r.after, r.done)
	}
	return r.agree(err)
}

func (r *run) evaluate(ctx context.Context) (Metrics, error) {
	if r.loop.Evaluate == nil {
		return nil, nil
	}
	metrics, err := r.loop.Evaluate(ctx)
	if err == nil {
		err = checkFinite(metrics)
	}
	return metrics, fail("evaluating", err)
}

// advance takes one step, evaluates, logs and saves it, and returns an error if the run must stop.
func (r *run) advance(ctx context.Context) error {
	// A step that has begun is finished, so that there is always a whole one to save.
	steady := context.WithoutCancel(ctx)
	heading := fmt.Sprint("step ", r.done+1)
	metrics, err := r.step(steady)
	if err := r.agree(err); err != nil {
		return fail(heading, r.probe.explain(err))
	}
	evalErr := r.probe.explain(r.agree(r.addEvaluation(steady, metrics)))
	if errors.Is(evalErr, ErrDiverged) {
		return fail(heading, evalErr)
	}
	stop, err := r.onAnyRank(ctx.Err() != nil && r.done+1 < r.Steps)
	if err != nil {
		return err
	}
	// A failed evaluation does not undo its step.
	if err := cmp.Or(r.agree(r.finish(metrics, stop)), evalErr); err != nil {
		return fail(heading, err)
	}
	if stop {
		return r.stopped(cmp.Or(ctx.Err(), context.Canceled))
	}
	return nil
}

// step calls the Loop's, and makes sure that its metrics are sound.
func (r *run) step(ctx context.Context) (Metrics, error) {
	start := time.Now()
	ours := Metrics{stepKey: float64(r.done + 1)}
	if r.Rate != nil {
		ours["rate"] = r.Rate(r.done)
		if err := r.loop.Optimizer.SetRate(ours["rate"]); err != nil {
			return nil, err
		}
	}
	theirs, err := r.loop.Step(ctx, r.done)
	if err != nil {
		return nil, err
	}
	metrics := Metrics{}
	maps.Copy(metrics, theirs)
	maps.Copy(metrics, ours)
	if _, timed := metrics[timePrefix+"step"]; !timed {
		metrics.AddSpeed(start)
	}
	return metrics, checkFinite(metrics)
}

func checkFinite(metrics Metrics) error {
	for _, key := range slices.Sorted(maps.Keys(metrics)) {
		if !finite(metrics[key]) {
			return fmt.Errorf("%w: %s is %v", ErrDiverged, key, metrics[key])
		}
	}
	return nil
}

func (r *run) addEvaluation(ctx context.Context, metrics Metrics) (err error) {
	if r.done == 0 {
		for key, value := range r.before {
			metrics[key+"_before"] = value
		}
	}
	if r.loop.Evaluate == nil || !r.due(r.done+1, r.loop.EvalEvery) {
		return nil
	}
	defer metrics.AddTime("evaluate", time.Now())
	r.after, err = r.evaluate(ctx)
	if err == nil {
		maps.Copy(metrics, r.after)
	}
	return err
}

// finish logs a step and perhaps saves it.
func (r *run) finish(metrics Metrics, stop bool) error {
	if norm, known := metrics["gradient_norm"]; known && norm == 0 {
		if err := r.probe.check(); err != nil {
			return err
		}
	}
	if err := r.log(metrics); err != nil {
		return err
	}
	if err := r.mark(r.done + 1); err != nil {
		return err
	}
	if r.loop.Observe != nil {
		r.loop.Observe(metrics, false)
	}
	if err := r.compete(metrics, r.done); err != nil {
		return err
	}
	if stop || r.due(r.done, r.SaveEvery) {
		if err := r.checkpoint(); err != nil {
			return err
		}
	}
	if r.OnStep == nil {
		return nil
	}
	return r.OnStep(metrics)
}

func (r *run) log(metrics Metrics) error {
	if r.folder == nil {
		return nil
	}
	if r.loop.Samples != nil {
		samples, err := r.loop.Samples()
		if err != nil {
			return err
		}
		if err := r.folder.logSamples(metrics.Step(), samples); err != nil {
			return err
		}
	}
	logged, err := r.folder.log(metrics)
	r.history = append(r.history, logged)
	return err
}

func (r *run) stopped(cause error) error {
	if r.Dir == "" {
		return fmt.Errorf("stopped after step %d: %w", r.done, cause)
	}
	return fmt.Errorf("stopped after step %d, which is saved in %s: %w", r.done, r.Dir, cause)
}

func (r *run) agree(err error) error { return dist.Agree(r.loop.Ranks, err) }

func (r *run) onAnyRank(condition bool) (bool, error) {
	var own float64
	if condition {
		own = 1
	}
	sums, err := dist.Sum(r.loop.Ranks, own)
	return err == nil && sums[0] > 0, err
}
