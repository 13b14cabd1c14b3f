package main

import (
	"fmt"
	"io"
	"math"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strings"
	"time"
)

// absent fills a cell that does not apply.
const absent = "–"

// report prints Markdown line by line, so that a run that is cut short loses little.
type report struct {
	out, log io.Writer
	start    time.Time
	failures int
	err      error // of the first write that failed
}

func (r *report) line(text string) {
	if r.err == nil {
		_, r.err = fmt.Fprintln(r.out, text)
	}
}

func (r *report) progress(text string) {
	_, _ = fmt.Fprintf(r.log, "[%.0f s] %s\n", time.Since(r.start).Seconds(), text)
}

func (r *report) fail(what string, err error) {
	r.failures++
	r.progress(fmt.Sprintf("%s failed: %v", what, err))
}

func (r *report) table(title string, columns ...string) {
	r.line("\n### " + title + "\n")
	r.row(columns...)
	r.line(strings.Repeat("|---", len(columns)) + "|")
}

func (r *report) row(cells ...string) { r.line("| " + strings.Join(cells, " | ") + " |") }

// failed logs the failures among the outcomes of a row.
func (r *report) failed(row string, outcomes []*outcome) {
	for _, o := range outcomes {
		if o != nil && o.err != nil {
			r.fail(row, o.err)
		}
	}
}

func (o *outcome) ok() bool { return o != nil && o.err == nil }

// cell returns text, if there is an outcome to call it on.
func (o *outcome) cell(text func() string) string {
	switch {
	case o == nil:
		return absent
	case o.err != nil:
		return "failed"
	}
	return text()
}

func (o *outcome) milliseconds() string {
	return o.cell(func() string { return figure(1e3 * o.seconds) })
}

// over returns the ratio of two times.
func (o *outcome) over(other *outcome) string {
	if !o.ok() || !other.ok() {
		return absent
	}
	return figure(o.seconds / other.seconds)
}

// details lists what is known of memory and errors.
func (o *outcome) details() []string {
	cells := []string{absent, absent}
	if o.ok() && o.Workspace != nil {
		cells[0] = fmt.Sprintf("%.1f", float64(*o.Workspace)/(1<<20))
	}
	if o.ok() && o.Error != nil {
		cells[1] = fmt.Sprintf("%.1e", *o.Error)
	}
	if o.ok() && o.GradientError != nil {
		cells[1] += fmt.Sprintf(" / %.1e", *o.GradientError)
	}
	return cells
}

// summary puts a peer in one cell.
func (o *outcome) summary(ours *outcome) string {
	return o.cell(func() string {
		return fmt.Sprintf("%s (%s×); %s", o.milliseconds(), o.over(ours), strings.Join(o.details(), "; "))
	})
}

// figure has at least three significant digits, and no exponent.
func figure(x float64) string {
	if !(x > 0) || math.IsInf(x, 0) {
		return fmt.Sprint(x)
	}
	return fmt.Sprintf("%.*f", max(0, 2-int(math.Floor(math.Log10(x)))), x)
}

// hardware names the machine, as far as the system tells.
func hardware(s *settings) string {
	text := fmt.Sprintf("%d threads, %s %s/%s", runtime.GOMAXPROCS(0), runtime.Version(), runtime.GOOS, runtime.GOARCH)
	if info, err := os.ReadFile("/proc/cpuinfo"); err == nil {
		if name := regexp.MustCompile(`model name\s*: (.*)`).FindSubmatch(info); name != nil {
			text = fmt.Sprintf("%s, %s", name[1], text)
		}
	}
	if !s.onGPU() {
		return fmt.Sprint(s.operandType, " on ", text)
	}
	query := exec.Command("nvidia-smi", "--id=0", "--query-gpu=name", "--format=csv,noheader")
	if name, err := query.Output(); err == nil {
		return fmt.Sprintf("bfloat16 on %s; host: %s", strings.TrimSpace(string(name)), text)
	}
	return "bfloat16 on CUDA; host: " + text
}
