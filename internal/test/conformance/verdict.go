package conformance

import (
	"fmt"
	"math"
	"slices"
	"sort"

	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/internal/test/oracle"
)

// verdict judges one row of a finished SelectJob. Rounding can reorder tokens
// whose logits are close, so it accepts what the oracle could give if each logit
// moved by up to the tolerance, and nothing else.
type verdict struct {
	job       *kernel.SelectJob
	i, target int
	sorted    []kernel.Token // the whole row, from the oracle
	tolerance float64
	exact     bool // the logits have no error, so their order is fixed

	place []int // of each id in sorted
}

// faults returns what is wrong with each part of the row's result, given the
// oracle's Sum and the bounds on how many tokens are kept.
func (v verdict) faults(sum float64, fewest, most int) map[string]error {
	if got := v.job.Selections[v.i].Sum; !(sum > 0 && got > 0) {
		if within(got, sum, 0) {
			return nil
		}
		return map[string]error{"Sum": fmt.Errorf("got %g, want %g", got, sum)}
	}
	v.place = make([]int, len(v.sorted))
	for j, token := range v.sorted {
		v.place[token.ID] = j
	}
	faults := map[string]error{"Top": v.top(), "Rank": v.rank()}
	for kept := fewest; kept <= most; kept++ {
		err := v.keeping(kept)
		if err == nil {
			return faults
		}
		if kept == most {
			faults["Selection"] = fmt.Errorf("with %d to %d tokens kept: %w", fewest, most, err)
		}
	}
	return faults
}

// atLeast counts the tokens whose logit is at least z.
func (v verdict) atLeast(z float64) int {
	return sort.Search(len(v.sorted), func(j int) bool { return v.sorted[j].Z < z })
}

// places returns the first and the last place that a token could sort to.
func (v verdict) places(id int32) (first, last int) {
	j := v.place[id]
	z := v.sorted[j].Z
	if v.exact || z == negInf {
		return j, j
	}
	return v.atLeast(z + 2*v.tolerance), v.atLeast(z-2*v.tolerance) - 1
}

// genuine checks that a token has the logit of its id.
func (v verdict) genuine(token kernel.Token) error {
	if token.ID < 0 || int(token.ID) >= len(v.sorted) {
		return fmt.Errorf("%+v is outside the vocabulary", token)
	}
	if want := v.sorted[v.place[token.ID]]; !within(token.Z, want.Z, v.tolerance) {
		return fmt.Errorf("got %+v, want %+v ± %.2g", token, want, v.tolerance)
	}
	return nil
}

func (v verdict) top() error {
	top := row(v.job.Top, v.i, v.job.K)
	seen := map[int32]bool{}
	for j, token := range top {
		if err := v.genuine(token); err != nil {
			return fmt.Errorf("place %d: %w", j, err)
		}
		if first, last := v.places(token.ID); j < first || j > last || seen[token.ID] {
			return fmt.Errorf("place %d: got %+v, want %+v", j, token, v.sorted[j])
		}
		if j > 0 && (token.Z > top[j-1].Z || token.Z == top[j-1].Z && token.ID < top[j-1].ID) {
			return fmt.Errorf("place %d: %+v comes after %+v", j, token, top[j-1])
		}
		seen[token.ID] = true
	}
	return nil
}

func (v verdict) rank() error {
	if !v.job.Rank || v.job.Pivots == nil && v.target < 0 {
		return nil
	}
	slack := 2 * v.tolerance
	if v.exact {
		slack = 0
	}
	var lo, hi int
	if v.job.Pivots != nil {
		lo, hi = v.atLeast(v.job.Pivots[v.i]+slack/2), v.atLeast(v.job.Pivots[v.i]-slack/2)
	} else {
		z := v.sorted[v.place[v.target]].Z
		lo, hi = v.atLeast(z+slack), v.atLeast(z-slack)
		if z+slack > z {
			lo++ // the target counts itself
		}
	}
	if got := v.job.Selections[v.i].Rank; got < lo || got > hi {
		return fmt.Errorf("got %d, want %d to %d", got, lo, hi)
	}
	return nil
}

// keeping checks all that depends on how many tokens are kept.
func (v verdict) keeping(kept int) error {
	got := v.job.Selections[v.i]
	if want := min(kept, v.job.K); v.job.Kept != nil && int(v.job.Kept[v.i]) != want {
		return fmt.Errorf("got Kept %d, want %d", v.job.Kept[v.i], want)
	}
	sum := 0.0
	for _, token := range v.sorted[:kept] {
		sum += math.Exp(token.Z - v.sorted[0].Z)
	}
	if want := v.sorted[0].Z + math.Log(sum); !within(got.LogSumExp(), want, v.tolerance) {
		return fmt.Errorf("got a log-sum-exp of %.10g, want %.10g ± %.2g", got.LogSumExp(), want, v.tolerance)
	}

	allowed := []float64{negInf}
	if v.target >= 0 {
		z := v.sorted[v.place[v.target]].Z
		if first, last := v.places(int32(v.target)); last < kept {
			allowed = []float64{z}
		} else if first < kept {
			allowed = append(allowed, z)
		}
	}
	if !slices.ContainsFunc(allowed, func(z float64) bool { return within(got.Target, z, v.tolerance) }) {
		return fmt.Errorf("got Target %.10g, want one of %.10g ± %.2g", got.Target, allowed, v.tolerance)
	}
	if v.job.Draws == nil {
		return nil
	}
	return v.drawn(got.Drawn, kept)
}

func (v verdict) drawn(got kernel.Token, kept int) error {
	if err := v.genuine(got); err != nil {
		return fmt.Errorf("in Drawn: %w", err)
	}
	draw := v.job.Draws[v.i]
	first, _ := v.places(got.ID)
	if first >= kept || got.Z == negInf {
		return fmt.Errorf("drew %+v, which is not kept or is forbidden", got)
	}
	if draw.Greedy && first > 0 {
		return fmt.Errorf("drew %+v greedily, want %+v", got, v.sorted[0])
	}
	score := func(t kernel.Token) float64 { return t.Z + oracle.Noise(draw, v.job.FirstID+int(t.ID)) }
	own := score(v.sorted[v.place[got.ID]])
	for _, rival := range v.sorted[:kept] {
		if score(rival) <= own+2*v.tolerance {
			continue
		}
		if _, last := v.places(rival.ID); last < kept {
			return fmt.Errorf("drew %+v with a score of %.10g, but %+v scores %.10g", got, own, rival, score(rival))
		}
	}
	return nil
}
