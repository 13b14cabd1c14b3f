package conformance

import (
	"fmt"
	"maps"
	"math"
	"slices"
)

// within reports whether got is want up to a tolerance. NaN and the infinities
// match only themselves.
func within(got, want, tolerance float64) bool {
	return got == want || math.Abs(got-want) <= tolerance || math.IsNaN(got) && math.IsNaN(want)
}

// largest returns the largest finite magnitude in x.
func largest(x []float64) float64 {
	most := 0.0
	for _, v := range x {
		if a := math.Abs(v); a > most && !math.IsInf(a, 1) {
			most = a
		}
	}
	return most
}

// mismatch describes how a matrix of the given width differs from want, if it does.
func mismatch(got, want []float64, width int, tolerance float64) error {
	if len(got) != len(want) {
		return fmt.Errorf("got %d elements, want %d", len(got), len(want))
	}
	var first, last, count int
	worst := 0.0
	for i := range want {
		if within(got[i], want[i], tolerance) {
			continue
		}
		if count == 0 {
			first = i
		}
		last = i
		count++
		worst = max(worst, math.Abs(got[i]-want[i]))
	}
	if count == 0 {
		return nil
	}
	return fmt.Errorf("[%d,%d] got %.10g, want %.10g ± %.2g; %d of %d differ, by up to %.3g, the last at [%d,%d]",
		first/width, first%width, got[first], want[first], tolerance, count, len(want), worst, last/width, last%width)
}

func (tr *trial) expect(name string, got, want []float64, width int, tolerance float64) {
	tr.t.Helper()
	if err := mismatch(got, want, width, tolerance); err != nil {
		tr.t.Errorf("%s: %v", name, err)
	}
}

func (tr *trial) sameBits(first, second tensors) {
	for _, name := range slices.Sorted(maps.Keys(first)) {
		tr.expect(name+" of a second run", second[name], first[name], 1, 0)
	}
}

// comparison holds the results of a case on the back end and on the oracle.
type comparison struct {
	tr        *trial
	got, want tensors
}

func (c comparison) absolute(name string, width int, tolerance float64) {
	c.tr.t.Helper()
	c.tr.expect(name, c.got[name], c.want[name], width, tolerance)
}

// relative allows an error of a share of the tensor's largest element.
func (c comparison) relative(name string, width int, share float64) {
	c.tr.t.Helper()
	c.absolute(name, width, share*largest(c.want[name]))
}

// sameZeros checks that what the oracle leaves at 0 is exactly 0.
func (c comparison) sameZeros(name string, width int) {
	c.tr.t.Helper()
	for i, want := range c.want[name] {
		if got := c.got[name][i]; want == 0 && got != 0 && !math.IsNaN(got) {
			c.tr.t.Errorf("%s: [%d,%d] got %g, want exactly 0", name, i/width, i%width, got)
			return
		}
	}
}
