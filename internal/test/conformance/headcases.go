package conformance

import (
	"fmt"
	"math"
	"slices"
	"testing"
)

// feature is a way in which a case differs from the plainest one.
type feature string

// Features of a head and its batch.
const (
	transposed  feature = "transposed"
	biased      feature = "bias"
	scaled      feature = "scale"
	capped      feature = "softcap"
	padded      feature = "padded" // V exceeds Vocab
	tempered    feature = "temperature"
	identity    feature = "identity"
	subset      feature = "subset" // some rows are not live
	shuffled    feature = "shuffled"
	someTargets feature = "some_targets"
	noTargets   feature = "no_targets"
	forbidding  feature = "forbidden"
	unaligned   feature = "unaligned"
	leastSpace  feature = "least_workspace"
	smallSpace  feature = "small_workspace"
	withEntropy feature = "entropy"
)

// Features of a backward pass.
const (
	withLogProbs feature = "logprob_grads"
	someZero     feature = "some_zero_grads"
	allZero      feature = "all_zero_grads"
	sharded      feature = "larger_logsumexp"
	unevenEnds   feature = "uneven_ends"
	noDW         feature = "no_dw"
	noDBias      feature = "no_dbias"
	noGrads      feature = "no_grads"
)

// Features that no case draws by chance.
const (
	large    feature = "large"    // gradients underflow, so a 0 need not be exact
	integer  feature = "integer"  // logits are exact in any type, so ties are too
	smoothed feature = "smoothed" // the total in place of the entropy, and a uniform gradient
	spoilt   feature = "spoilt"   // every row's Sum is NaN
)

// odds gives each feature that is drawn at random a chance of one in so many.
var odds = []struct {
	feature
	oneIn int
}{
	{transposed, 4}, {biased, 2}, {scaled, 3}, {capped, 4}, {padded, 3}, {tempered, 2}, {subset, 3}, {shuffled, 3},
	{someTargets, 4}, {noTargets, 6}, {forbidding, 6},
	{unaligned, 10}, {leastSpace, 12}, {smallSpace, 6}, {withEntropy, 2},
	{withLogProbs, 3}, {someZero, 4}, {sharded, 4}, {unevenEnds, 3}, {noDW, 8}, {noDBias, 4},
}

// headCase is a recipe for a head and its rows.
type headCase struct {
	name           string
	live, h, vocab int
	features       []feature
	edit           func(*head) // changes the random operands, if not nil
}

func (c headCase) has(f feature) bool { return slices.Contains(c.features, f) }

// sized returns a case with random features.
func sized(name string, live, h, vocab int) headCase {
	c := headCase{name: name, live: live, h: h, vocab: vocab}
	rng := seeded("features of " + name)
	for _, o := range odds {
		if rng.IntN(o.oneIn) == 0 {
			c.features = append(c.features, o.feature)
		}
	}
	return c
}

// featured returns a case of a few tiles each way.
func featured(name string, edit func(*head), features ...feature) headCase {
	c := headCase{name: name, live: 10, h: 16, vocab: 600, features: features, edit: edit}
	if testing.Short() {
		c.live, c.h, c.vocab = 5, 8, 150
	}
	return c
}

// alone returns a case for each feature.
func alone(features ...feature) []headCase {
	var cases []headCase
	for _, f := range features {
		cases = append(cases, featured(string(f), nil, f))
	}
	return cases
}

// sizeCases take each of N, H and V across the edges while the others are small,
// and then make several large at once.
func sizeCases() []headCase {
	rng := seeded("sizes")
	rows := func() int { return 3 + rng.IntN(20) }
	hidden := func() int { return pick(rng, 8, 16, 24, 64, 64, 13) }
	vocab := func() int { return 17 + rng.IntN(130) }
	cases := []headCase{{name: "N1_H1_V1", live: 1, h: 1, vocab: 1}}
	for _, n := range edgesTo(257) {
		cases = append(cases, sized(fmt.Sprint("N", n), n, hidden(), vocab()))
	}
	for _, n := range edgesTo(513) {
		cases = append(cases, sized(fmt.Sprint("H", n), rows(), n, vocab()), sized(fmt.Sprint("V", n), rows(), hidden(), n))
	}
	if testing.Short() {
		return cases
	}
	for _, h := range []int{24, 40, 56, 72, 136, 192, 320, 576, 1024, 1100} {
		cases = append(cases, sized(fmt.Sprint("H", h), rows(), h, vocab()))
	}
	// These stay aligned and in one block, so that they reach the fastest kernels.
	for _, c := range []headCase{
		{live: 400, h: 64, vocab: 300, features: []feature{withEntropy}},
		{live: 128, h: 128, vocab: 256},
		{
			live: 129, h: 72, vocab: 513,
			features: []feature{biased, capped, padded, subset, shuffled, withEntropy, withLogProbs},
		},
		{live: 257, h: 40, vocab: 264, features: []feature{transposed, biased, tempered, someZero}},
		{live: 65, h: 320, vocab: 257, features: []feature{noTargets}},
		{live: 17, h: 64, vocab: 5000, features: []feature{biased, forbidding, tempered, withEntropy}},
		{live: 2, h: 8, vocab: 50257, features: []feature{noTargets, withEntropy}},
	} {
		c.name = fmt.Sprintf("N%d_H%d_V%d", c.live, c.h, c.vocab)
		cases = append(cases, c)
	}
	return cases
}

func featureCases() []headCase {
	every := []feature{
		biased, scaled, capped, padded, tempered, subset, shuffled, someTargets, forbidding, withEntropy, withLogProbs,
	}
	return append(
		alone(transposed, biased, scaled, capped, padded, tempered, subset, shuffled, someTargets, noTargets,
			forbidding, unaligned, leastSpace, smallSpace, withEntropy),
		featured("plain", nil),
		featured("everything", nil, every...),
		featured("everything_transposed", nil, append(every, transposed, smallSpace)...))
}

// valueCases have logits that are forbidden, far apart or not numbers.
func valueCases() []headCase {
	bias := func(name string, of func(position, old float64) float64, features ...feature) headCase {
		return featured(name, func(h *head) {
			for v := range h.Vocab {
				h.bias[v] = of(float64(v)/float64(h.Vocab-1), h.bias[v])
			}
		}, append(features, biased, withEntropy, withLogProbs)...)
	}
	between := func(lo, hi, value float64) func(position, old float64) float64 {
		return func(position, old float64) float64 {
			if lo <= position && position <= hi {
				return value
			}
			return old
		}
	}
	spread := func(h *head) {
		for i := range h.x {
			h.x[i] *= 32
		}
	}
	spoilRow := func(h *head) { row(h.x, int(h.Live[2]), h.H)[h.H-1] = nan }
	return []headCase{
		bias("forbidden_start", between(0, 0.9, negInf)),
		bias("forbidden_start_softcap", between(0, 0.9, negInf), capped),
		bias("forbidden_middle", between(0.1, 0.9, negInf), tempered),
		bias("forbidden_end", between(0.1, 1, negInf)),
		bias("forbidden_but_last", between(0, 0.9999, negInf)),
		bias("forbidden_all", between(0, 1, negInf)),
		bias("forbidden_all_softcap", between(0, 1, negInf), capped),
		bias("large_rising", func(position, _ float64) float64 { return 400 * position }, large),
		bias("large_falling", func(position, _ float64) float64 { return -400 * position }, large),
		bias("large_last", between(1, 1, 200), large),
		bias("large_first", between(0, 0, 200), large),
		bias("large_negative", func(_, old float64) float64 { return old - 300 }, large),
		featured("large_spread", spread, large, withEntropy, withLogProbs),
		featured("large_softcap", spread, large, capped, withEntropy),
		featured("nan_row", spoilRow, withEntropy),
		featured("nan_row_softcap", spoilRow, capped, biased),
		featured("nan_weight", func(h *head) { row(h.w, h.Vocab-1, h.H)[0] = nan }, spoilt),
		featured("nan_among_forbidden", func(h *head) {
			copy(h.bias, filled(h.Vocab-5, negInf))
			h.bias[3] = nan
		}, spoilt, biased),
		bias("nan_from_infinity", between(1, 1, math.Inf(1)), spoilt),
	}
}

func identityCases() []headCase {
	cases := []headCase{
		featured("identity", nil, identity),
		featured("identity_everything", nil, identity, biased, scaled, capped, padded, tempered, subset, shuffled,
			someTargets, forbidding, withEntropy, withLogProbs, unevenEnds),
		featured("identity_forbidden_rows", func(h *head) {
			copy(row(h.x, 1, h.H), filled(h.H, negInf))
			copy(row(h.x, 2, h.H), filled(h.H-3, negInf))
		}, identity, withEntropy, withLogProbs),
		featured("identity_nan", func(h *head) { row(h.x, 1, h.H)[7] = nan }, identity),
	}
	for _, vocab := range []int{1, 7, 32, 257, 5000} {
		c := sized(fmt.Sprint("identity_V", vocab), 3, 0, vocab)
		c.features = append(c.features, identity)
		cases = append(cases, c)
	}
	return cases
}

func smoothedCases() []headCase {
	return []headCase{
		featured("smoothed", nil, smoothed),
		featured("smoothed_softcap", nil, smoothed, capped, biased, tempered, someZero),
		featured("smoothed_transposed", nil, smoothed, transposed, padded, scaled, subset, shuffled, unevenEnds),
		featured("smoothed_forbidden", nil, smoothed, forbidding),
		{name: "smoothed_large", live: 130, h: 24, vocab: 2100, features: []feature{smoothed, biased, someTargets, someZero}},
	}
}

// headCases suit every method that takes a head with a W.
func headCases() []headCase { return slices.Concat(featureCases(), valueCases(), sizeCases()) }
