package main

import (
	"fmt"
	"io"
	"os"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/logitless/logitless/hub"
	"github.com/logitless/logitless/train"
)

// progress shows a bar on a terminal, and a line now and then elsewhere.
type progress struct {
	w                  io.Writer
	bar                *progressbar.ProgressBar // nil for lines
	label              string
	first, done, steps int

	start, printed time.Time
	tokens         float64
}

func newProgress(w io.Writer, label string, first, steps int) *progress {
	p := &progress{w: w, label: label, first: first, done: first, steps: steps, start: time.Now()}
	if isTerminal(w) {
		p.bar = progressbar.NewOptions(steps, progressbar.OptionSetWriter(w), progressbar.OptionSetWidth(10),
			progressbar.OptionSetPredictTime(false), progressbar.OptionSetElapsedTime(false),
			progressbar.OptionSetDescription(label))
	}
	return p
}

func isTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// update never fails: a display that does is no reason to stop training.
func (p *progress) update(metrics train.Metrics) error {
	step := metrics.Step()
	p.done = step
	p.tokens += metrics["tokens"]
	interval := 5 * time.Second
	if p.bar != nil {
		interval = 100 * time.Millisecond
	}
	evaluation := describe(metrics, heldOutMetrics...)
	if metrics["eval_reward_unscored"] > 0 {
		evaluation += describe(metrics, "eval_reward_unscored")
	}
	if evaluation == "" && step < p.steps && time.Since(p.printed) < interval {
		return nil
	}
	p.printed = time.Now()
	elapsed := max(p.printed.Sub(p.start), time.Microsecond)
	left := elapsed / time.Duration(step-p.first) * time.Duration(p.steps-step)
	line := fmt.Sprintf("%s %d/%d%s  %.0f tokens/s  %v left", p.label, step, p.steps,
		describe(metrics, "reward", "loss"), p.tokens/elapsed.Seconds(), left.Round(time.Second))

	if p.bar == nil {
		_, _ = fmt.Fprintln(p.w, line+evaluation)
		return nil
	}
	if evaluation != "" {
		_ = p.bar.Clear()
		_, _ = fmt.Fprintf(p.w, "%s %d/%d%s\n", p.label, step, p.steps, evaluation)
	}
	p.bar.Describe(line)
	_ = p.bar.Set(step)
	return nil
}

func describe(metrics train.Metrics, names ...string) (text string) {
	for _, name := range names {
		if value, ok := metrics[name]; ok {
			text += fmt.Sprintf("  %s %.3f", name, value)
		}
	}
	return text
}

// endLine moves past the bar, so that other text can follow. p may be nil.
func (p *progress) endLine() {
	if p != nil && p.bar != nil {
		_, _ = fmt.Fprintln(p.w)
	}
}

// downloads returns a [hub.Progress] that shows a bar on a terminal, and elsewhere a line for each file.
func downloads(w io.Writer) hub.Progress {
	var bar *progressbar.ProgressBar
	return func(file string, done, total int64) {
		switch {
		case !isTerminal(w) && done == 0:
			_, _ = fmt.Fprintln(w, "downloading", file)
		case done == 0:
			bar = progressbar.NewOptions64(total, progressbar.OptionSetWriter(w), progressbar.OptionSetDescription(file),
				progressbar.OptionShowBytes(true), progressbar.OptionThrottle(100*time.Millisecond),
				progressbar.OptionClearOnFinish())
		case bar != nil && done == total:
			_ = bar.Finish()
		case bar != nil:
			_ = bar.Set64(done)
		}
	}
}
