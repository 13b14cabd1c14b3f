package train_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/logitless/logitless/grpo"
	"github.com/logitless/logitless/internal/test/runtest"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
	"github.com/logitless/logitless/train"
)

// newLoop returns steps of one's own, which log samples.
func newLoop(t *testing.T) train.Loop {
	model := newModel(t, 1)
	optimizer, err := nn.NewOptimizer(model, nn.DefaultAdamW(1e-2))
	require.NoError(t, err)
	learner := &train.Learner{Model: model, Optimizer: optimizer, Loss: grpo.Default()}
	step := func(context.Context, int) (train.Metrics, error) {
		if _, err := learner.Accumulate([]grpo.Sequence{{Prompt: []int{1}, Completion: []int{2},
			Advantage: 1}}, 1); err != nil {
			return nil, err
		}
		return nil, second(optimizer.Step())
	}
	samples := func() ([]json.RawMessage, error) { return []json.RawMessage{[]byte(`{"a":1}`)}, nil }
	return train.Loop{Model: model, Optimizer: optimizer, Step: step, Samples: samples}
}

func TestARunNeverChangesAFileThatNoRunWrote(t *testing.T) {
	for name, text := range map[string]string{
		"samples.jsonl": `{"prompt": "1+1=", "answer": 2}`,
		"metrics.jsonl": `{"step": 1, "accuracy": 0.5}` + "\n",
		"times.jsonl":   "",
		"run.json":      `{"steps": 3}`,
		"picture.png":   "mine",
		"config.json":   `{"port": 80}`,
	} {
		for _, resume := range []bool{false, true} {
			s := train.Schedule{Steps: 1, Dir: t.TempDir(), Resume: resume, Files: []string{"picture.png"}}
			runtest.Write(t, text, s.Dir, name)
			assert.ErrorContains(t, third(newLoop(t).Run(t.Context(), s)), name)
			assert.Equal(t, text, runtest.Read(t, s.Dir, name))
			files, err := filepath.Glob(s.Dir + "/[a-z]*")
			require.NoError(t, err)
			assert.Len(t, files, 1)
		}
	}
}

func TestAFileThatIsPutIntoARunsFolderIsSafeToo(t *testing.T) {
	const tasks = `{"prompt": "1+1=", "answer": 2}` + "\n"
	s := train.Schedule{Steps: 1, Dir: t.TempDir(), Resume: true}
	runtest.Write(t, tasks, s.Dir, "samples.jsonl")
	quiet := newLoop(t)
	quiet.Samples = nil
	require.NoError(t, third(quiet.Run(t.Context(), s)), "it does not need that name")
	s.Steps++
	require.ErrorContains(t, third(newLoop(t).Run(t.Context(), s)), `samples.jsonl, line 1: it has no "step"`)
	require.Equal(t, tasks, runtest.Read(t, s.Dir, "samples.jsonl"))
}

// scored runs a loop whose evaluation after each number of steps is given.
func scored(t *testing.T, s train.Schedule, measure string, scores ...float64) {
	loop := newLoop(t)
	loop.Evaluate = func(context.Context) (train.Metrics, error) {
		return train.Metrics{"score": scores[loop.Optimizer.Steps()]}, nil
	}
	loop.EvalEvery, loop.Best = 1, train.Best{Metric: "score", Measure: measure}
	s.Steps = len(scores) - 1
	require.NoError(t, third(loop.Run(t.Context(), s)))
}

func stepIn(t *testing.T, path ...string) string {
	metadata, err := nn.ReadMetadata(filepath.Join(path...))
	require.NoError(t, err)
	return metadata["step"]
}

func TestTheStartCompetesForTheBestWeights(t *testing.T) {
	s := train.Schedule{Dir: t.TempDir(), Resume: true}
	scored(t, s, "a", 0.75, 0.3, 0.1)
	best, err := nn.Load(filepath.Join(s.Dir, "best"), newModel(t, 1).Device())
	require.NoError(t, err)
	require.Equal(t, runtest.Weights(t, newModel(t, 1)), runtest.Weights(t, best))

	scored(t, s, "a", 0.75, 0.3, 0.1, 0.8, 0.7)
	require.Equal(t, "3", stepIn(t, s.Dir, "best"))
}

func TestScoresOnOtherHeldOutDataAreNotCompared(t *testing.T) {
	s := train.Schedule{Dir: t.TempDir(), Resume: true}
	scored(t, s, "easy", 0.5, 0.9, 0.8)
	scored(t, s, "hard", 0.1, 0, 0.3, 0.2)
	require.Equal(t, "2", stepIn(t, s.Dir, "best"), "the weights that it resumed with")
	require.Equal(t, "1", stepIn(t, s.Dir, "best-of-step-1"))
}

func TestAnAdapterOnTheBestWeightsOutlivesTheirRenaming(t *testing.T) {
	s := train.Schedule{Dir: t.TempDir(), Resume: true}
	scored(t, s, "easy", 0.5, 0.9)
	adapted, err := nn.Load(filepath.Join(s.Dir, "best"), ops.Device{})
	require.NoError(t, err)
	require.NoError(t, adapted.AddLoRA(nn.LoRA{Rank: 1}))
	adapter := t.TempDir()
	require.NoError(t, adapted.Save(adapter, nn.SaveConfig{}))

	scored(t, s, "hard", 0.1, 0, 0.3)
	require.Equal(t, "2", stepIn(t, s.Dir, "best"))
	loaded, err := nn.Load(adapter, ops.Device{})
	require.NoError(t, err)
	require.Equal(t, runtest.Weights(t, adapted), runtest.Weights(t, loaded))
}

func TestAFailedEvaluationLosesNoStep(t *testing.T) {
	loop, s, down := newLoop(t), train.Schedule{Steps: 9, Dir: t.TempDir()}, errors.New("down")
	loop.EvalEvery = 3
	loop.Evaluate = func(context.Context) (train.Metrics, error) {
		if loop.Optimizer.Steps() > 0 {
			return nil, down
		}
		return nil, nil
	}
	require.ErrorIs(t, third(loop.Run(t.Context(), s)), down)
	require.Equal(t, "3", stepIn(t, s.Dir))
}

func TestAStepThatFailsHalfwayIsNotSaved(t *testing.T) {
	loop, s := newLoop(t), train.Schedule{Steps: 9, SaveEvery: 2, Dir: t.TempDir()}
	sound := loop.Step
	loop.Step = func(ctx context.Context, step int) (train.Metrics, error) {
		metrics, err := sound(ctx, step)
		if step == 3 {
			err = errors.New("after its update")
		}
		return metrics, err
	}
	require.EqualError(t, third(loop.Run(t.Context(), s)), "step 4: after its update")
	require.Equal(t, "2", stepIn(t, s.Dir))
}

func TestResumingRefusesAnotherStartingModel(t *testing.T) {
	s := train.Schedule{Steps: 2, Dir: t.TempDir(), Resume: true}
	model, data := newModel(t, 1), someExamples(3)
	require.NoError(t, third(train.Fit(t.Context(), model, data, config(), s)))
	s.Steps++
	err := third(train.Fit(t.Context(), newModel(t, 2), data, config(), s))
	require.ErrorContains(t, err, "the digest of the model that the run started from was")
	require.NoError(t, third(train.Fit(t.Context(), model, data, config(), s)), "it is the checkpoint itself")
	s.Steps++
	require.NoError(t, third(train.Fit(t.Context(), newModel(t, 1), data, config(), s)))
}

func TestARunRecordsItsDate(t *testing.T) {
	s := train.Schedule{Steps: 1, Dir: t.TempDir(), Resume: true}
	today, err := s.Date()
	require.NoError(t, err)
	require.WithinDuration(t, time.Now(), today, 48*time.Hour)
	require.Len(t, s.Settings, 1)
	for name := range s.Settings {
		s.Settings[name] = "2001-02-03" // as if it had begun then
	}
	require.NoError(t, third(newLoop(t).Run(t.Context(), s)))

	s = train.Schedule{Steps: 2, Dir: s.Dir, Resume: true}
	began, err := s.Date()
	require.NoError(t, err)
	require.Equal(t, time.Date(2001, 2, 3, 0, 0, 0, 0, time.UTC), began)
	require.NoError(t, third(newLoop(t).Run(t.Context(), s)))
}

func TestARunKilledBeforeItsFirstCheckpointKeepsTheDateOfItsBestWeights(t *testing.T) {
	s := train.Schedule{Dir: t.TempDir(), Resume: true, Settings: map[string]string{"the date": "2001-02-03"}}
	scored(t, s, "a", 0.1, 0.5)
	require.NoError(t, os.Remove(filepath.Join(s.Dir, "model.safetensors")))

	s.Settings = nil
	began, err := s.Date()
	require.NoError(t, err)
	require.Equal(t, 2001, began.Year())
	scored(t, s, "a", 0.1, 0.5)
}

func TestStateIsThatOfTheSavedStep(t *testing.T) {
	dir := t.TempDir()
	run := func(failAt int) (seen []int, err error) {
		loop := newLoop(t)
		sound := loop.Step
		loop.Step = func(ctx context.Context, step int) (train.Metrics, error) {
			seen = append(seen, step)
			if step == failAt {
				return nil, errors.New("after it has changed the state")
			}
			return sound(ctx, step)
		}
		s := train.Schedule{
			Steps: 5, SaveEvery: 2, Dir: dir, Resume: true, State: map[string]train.State{"seen": train.Keep(&seen)},
		}
		err = third(loop.Run(t.Context(), s))
		return seen, err
	}
	require.Error(t, second(run(3)))
	seen, err := run(-1)
	require.NoError(t, err)
	require.Equal(t, []int{0, 1, 2, 3, 4}, seen)

	files, err := filepath.Glob(dir + "/logitless-state-*")
	require.NoError(t, err)
	require.Len(t, files, 1)
	runtest.Write(t, "{}", files[0])
	require.ErrorContains(t, second(run(-1)), "is damaged")
}

func TestResumingAFinishedRunRemovesWhatAKillHasLeft(t *testing.T) {
	s := train.Schedule{Steps: 1, Dir: t.TempDir(), Resume: true}
	require.NoError(t, third(newLoop(t).Run(t.Context(), s)))
	spare := filepath.Join(s.Dir, "logitless-optimizer-0123456789abcdef.safetensors")
	runtest.Write(t, "of the save before", spare)
	require.NoError(t, third(newLoop(t).Run(t.Context(), s)))
	require.NoFileExists(t, spare)
}

func TestEachStartHasAnEventFileOfItsOwn(t *testing.T) {
	s := train.Schedule{Steps: 2, Dir: t.TempDir(), Resume: true}
	events := func(start int) string {
		return filepath.Join(s.Dir, "tensorboard", fmt.Sprintf("events.out.tfevents.logitless.%06d", start))
	}
	require.NoError(t, third(newLoop(t).Run(t.Context(), s)))
	first := runtest.Read(t, events(1))
	s.Steps = 4
	require.NoError(t, third(newLoop(t).Run(t.Context(), s)))
	require.Equal(t, first, runtest.Read(t, events(1)))
	info, err := os.Stat(events(2))
	require.NoError(t, err)
	require.InDelta(t, len(first), info.Size(), 2, "two steps each")
}
