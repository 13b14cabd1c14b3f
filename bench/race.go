package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/logitless/logitless/internal/device"
	"github.com/logitless/logitless/ops"
)

// turnLength is how long a contender goes on calling before the next has its turn.
const turnLength = 20 * time.Millisecond

// contender is something to time, warmed up.
type contender struct {
	turn      func() (seconds []float64, err error)
	finish    func() (findings, error) // optional; called once, even after a failure
	mostTurns int                      // 0 means one in every round
}

// findings is what a contender knows besides its time. A nil figure does not apply.
type findings struct {
	Kernel               string
	Workspace            *int
	Error, GradientError *float64
	Losses               []float64 // of a model's first and last steps
}

// outcome is the result of one contender.
type outcome struct {
	seconds float64 // the median
	findings
	err error
}

// entrant makes a contender. A nil entrant stays out, and has a nil outcome.
type entrant func() (*contender, error)

// timed warms up a function and makes it a contender.
func timed(call func() error, finish func() (findings, error)) (*contender, error) {
	if err := call(); err != nil {
		return nil, err
	}
	return &contender{finish: finish, turn: func() (seconds []float64, err error) {
		for begun := time.Now(); err == nil && (seconds == nil || time.Since(begun) < turnLength); {
			start := time.Now()
			err = call()
			seconds = append(seconds, time.Since(start).Seconds())
		}
		return seconds, err
	}}, nil
}

// race times the entrants in turns. One that fails drops out, and the rest go on.
func race(rounds int, entrants ...entrant) []*outcome {
	outcomes := make([]*outcome, len(entrants))
	contenders := make([]*contender, len(entrants))
	var running []int
	for i, enter := range entrants {
		if enter != nil {
			outcomes[i] = new(outcome)
			if contenders[i], outcomes[i].err = enter(); outcomes[i].err == nil {
				running = append(running, i)
			}
		}
	}
	times := make([][]float64, len(entrants))
	for round := range rounds {
		for _, place := range order(len(running), round) {
			i := running[place]
			if c := contenders[i]; outcomes[i].err == nil && (c.mostTurns == 0 || round < c.mostTurns) {
				var seconds []float64
				seconds, outcomes[i].err = c.turn()
				times[i] = append(times[i], seconds...)
			}
		}
	}
	for _, i := range running {
		o := outcomes[i]
		if finish := contenders[i].finish; finish != nil {
			found, err := finish()
			if o.err == nil {
				o.findings, o.err = found, err
			}
		}
		if o.err == nil {
			o.seconds = median(times[i])
		}
	}
	return outcomes
}

// order returns the turns of n contenders in one round. A chip's clock depends on
// what it has just run, so the rounds form a Williams square, in which each contender
// follows every other equally often.
func order(n, round int) []int {
	places := make([]int, n)
	for i := range places {
		step := (i + 1) / 2 // 0, 1, −1, 2, −2 and so on
		if i%2 == 0 {
			step = n - step
		}
		places[i] = (round + step) % n
	}
	if n%2 == 1 && round%2 == 1 {
		slices.Reverse(places)
	}
	return places
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// floor returns the contender that does so many products and nothing else.
func floor(on ops.Device, n, h, v, products int) (*contender, error) {
	switch backend := device.Handle(on).Backend().(type) {
	case interface {
		BareProducts(n, h, v, count int) (func() error, error)
	}:
		call, err := backend.BareProducts(n, h, v, products)
		if err != nil {
			return nil, err
		}
		return timed(call, nil)
	case interface{ PeakFLOPS(time.Duration) float64 }:
		operations := 2 * float64(n) * float64(h) * float64(v) * float64(products)
		return &contender{turn: func() ([]float64, error) {
			return []float64{operations / backend.PeakFLOPS(turnLength)}, nil
		}}, nil
	}
	return nil, fmt.Errorf("%v has no floor", on)
}
