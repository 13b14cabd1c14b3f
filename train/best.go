package train

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"path/filepath"
	"strconv"

	"github.com/logitless/logitless/internal/checkpoint"
	"github.com/logitless/logitless/nn"
)

// Best says which weights a run keeps in the folder "best": those with the highest value
// of a metric in any evaluation, the one before training included.
type Best struct {
	Metric string

	// Measure is a digest of what the evaluation measures. Values under two measures are never
	// compared: a run that resumes with another renames the folder to "best-of-step-N" first.
	Measure string
}

// incumbent is what the folder of the best weights holds.
type incumbent struct {
	score   float64
	retired bool // that of another measure, in this call
}

func (r *run) keepsBest() bool { return r.folder != nil && r.loop.Best.Metric != "" }

// findBest reads the score to beat.
func (r *run) findBest() error {
	r.best.score = math.Inf(-1)
	if !r.keepsBest() {
		return nil
	}
	dir := filepath.Join(r.Dir, bestName)
	metadata, err := nn.ReadMetadata(dir)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case metadata[stepKey] == "0" && r.done == 0:
		return nil // the model that an earlier try started from
	case metadata[measureKey] == r.loop.Best.Measure:
		r.best.score, err = strconv.ParseFloat(metadata[scoreKey], 64)
		return fail("the score of "+dir, err)
	}
	step, _ := strconv.Atoi(metadata[stepKey]) // it only serves as a name
	r.best.retired = true
	return checkpoint.Move(dir, unusedName(fmt.Sprint(dir, "-of-step-", step)))
}

func unusedName(path string) string {
	name := path
	for n := 2; exists(name); n++ {
		name = fmt.Sprint(path, "-", n)
	}
	return name
}

// compete keeps the weights, as those of a step, if their evaluation is the best so far.
func (r *run) compete(evaluation Metrics, step int) error {
	score, measured := evaluation[r.loop.Best.Metric]
	if !r.keepsBest() || !measured || score <= r.best.score {
		return nil
	}
	if err := r.probe.check(); err != nil {
		return err
	}
	r.best.score = score
	more := map[string]string{scoreKey: fmt.Sprint(score), measureKey: r.loop.Best.Measure}
	return r.save(filepath.Join(r.Dir, bestName), nil, step, more)
}
