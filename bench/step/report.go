package main

import (
	"fmt"
	"io"
	"slices"

	"github.com/logitless/logitless/bench/internal/whole"
)

// phases is one step, in seconds. The peer writes it as JSON.
type phases struct {
	Generate, Score, Train, Optimize, Step float64
	Positions, Tokens, Bytes               float64
}

// report is a table, and notes that follow it. It keeps the first error of writing.
type report struct {
	out    io.Writer
	notes  []string
	suffix string // of the names of rows
	err    error
}

func (r *report) printf(format string, args ...any) {
	if r.err == nil {
		_, r.err = fmt.Fprintf(r.out, format, args...)
	}
}

func (r *report) header(decoding bool) {
	if decoding {
		r.printf("| ms a position | sequences | ours | llama.cpp | reading the weights | float32 multiply-adds |\n" +
			"|---|---|---|---|---|---|\n")
		return
	}
	r.printf("| ms | generate (a position) | score | train | optimize | step | tokens | GiB |\n" +
		"|---|---|---|---|---|---|---|---|\n")
}

func (r *report) row(name string, steps []phases) {
	column := func(of func(p phases) float64) (values []float64) {
		for _, p := range steps {
			values = append(values, of(p))
		}
		return values
	}
	ms := func(of func(p phases) float64) float64 { return 1e3 * whole.Median(column(of)) }
	r.printf("| %s | %.0f (%.2f) | %.0f | %.0f | %.0f | %.0f | %.0f | %.2f |\n", name+r.suffix,
		ms(func(p phases) float64 { return p.Generate }),
		ms(func(p phases) float64 { return p.Generate / p.Positions }),
		ms(func(p phases) float64 { return p.Score }),
		ms(func(p phases) float64 { return p.Train }),
		ms(func(p phases) float64 { return p.Optimize }),
		ms(func(p phases) float64 { return p.Step }),
		whole.Median(column(func(p phases) float64 { return p.Tokens })),
		slices.Max(column(func(p phases) float64 { return p.Bytes }))/(1<<30))
}

func (r *report) note(format string, args ...any) {
	r.notes = append(r.notes, fmt.Sprintf(format, args...))
}

func (r *report) finish() error {
	r.printf("\n")
	for _, note := range r.notes {
		r.printf("- %s\n", note)
	}
	return r.err
}
