package main

import (
	"github.com/logitless/logitless/cispo"
	"github.com/logitless/logitless/grpo"
)

// objectives are the values of -objective. The trainer gives FixedLength its length.
var objectives = map[string]grpo.Config{
	"grpo": grpo.Default(), "cispo": cispo.Default().GRPO(), "dapo": grpo.DAPO(),
	"gspo": grpo.GSPO(), "sapo": grpo.SAPO(), "drgrpo": grpo.DrGRPO(0),
}

var (
	ratios       = map[string]grpo.Ratio{"token": grpo.PerToken, "sequence": grpo.PerSequence}
	aggregations = map[string]grpo.Aggregation{
		"token-mean": grpo.TokenMean, "sequence-mean": grpo.SequenceMean,
		"fixed-length": grpo.FixedLength, "prompt-mean": grpo.PromptMean,
	}
	estimators = map[string]grpo.KL{"corrected-k3": grpo.CorrectedK3, "k3": grpo.K3, "k2": grpo.K2, "k1": grpo.K1}
	scalings   = map[string]grpo.Scaling{
		"group": grpo.GroupDeviation, "batch": grpo.BatchDeviation, "none": grpo.Unscaled, "leave-one-out": grpo.LeaveOneOut,
	}
)

// lossFlags are -objective, and the flags that change one part of what it stands for.
type lossFlags struct {
	loss    grpo.Config
	scaling grpo.Scaling

	clip    grpo.Clipped
	weights cispo.Config
	gate    grpo.SoftGate
}

func newLossFlags(in *invocation) *lossFlags {
	f := &lossFlags{weights: cispo.Default(), gate: grpo.SAPO().Objective.(grpo.SoftGate)}
	var changes grpo.Config
	choose(in, &f.loss, "objective", "grpo", objectives, "the loss, where dapo is DAPO's clipping alone")
	override(in, &f.loss.Ratio, "ratio", ratios, "what the importance ratio is taken over")
	override(in, &f.loss.Aggregation, "aggregation", aggregations, "how the tokens' losses add up")
	override(in, &f.scaling, "scaling", scalings, "what divides a reward's distance from its group's mean")
	choose(in, &f.loss.KL, "kl", "corrected-k3", estimators, "the estimator of the KL from the reference")
	in.amount(&changes.Beta, "beta", "weight of the KL from the reference model")
	in.amount(&changes.EntropyBonus, "entropy-bonus", "weight of the entropy")
	in.needs("-beta beside it", func() bool { return changes.Beta > 0 }, "kl")
	f.declareBounds(in)
	in.then = append(in.then, func() error {
		f.loss.Beta, f.loss.EntropyBonus = changes.Beta, changes.EntropyBonus
		if in.value("objective") == "drgrpo" && !in.given("scaling") {
			f.scaling = grpo.Unscaled
		}
		f.applyBounds(in)
		return nil
	})
	return f
}

func (f *lossFlags) declareBounds(in *invocation) {
	in.amount(&f.clip.Low, "clip-low", "the ratio is clipped at 1 minus this (default the objective's)")
	in.amount(&f.clip.High, "clip-high", "the ratio is clipped at 1 plus this (default the objective's)")
	in.amount(&f.clip.Dual, "dual-clip", "a negative advantage has no gradient at a ratio above this (default none)")
	in.needs("-objective grpo, dapo, drgrpo or gspo beside it", func() bool {
		_, clipped := f.loss.Objective.(grpo.Clipped)
		return clipped
	}, "clip-low", "clip-high", "dual-clip")

	in.amount(&f.weights.MinWeight, "min-weight", "cispo: the least weight of a token, as a ratio")
	in.amount(&f.weights.MaxWeight, "max-weight", "cispo: the greatest weight of a token, as a ratio")
	in.amount(&f.weights.MaskBelow, "mask-below", "cispo: drop tokens with a negative advantage and a ratio below this")
	is := func(name string) func() bool { return func() bool { return in.value("objective") == name } }
	in.needs("-objective cispo beside it", is("cispo"), "min-weight", "max-weight", "mask-below")

	in.amount(&f.gate.Positive, "gate-positive", "sapo: the gate's steepness for a positive advantage")
	in.amount(&f.gate.Negative, "gate-negative", "sapo: the gate's steepness for a negative advantage")
	in.needs("-objective sapo beside it", is("sapo"), "gate-positive", "gate-negative")
}

func (f *lossFlags) applyBounds(in *invocation) {
	switch preset := f.loss.Objective.(type) {
	case grpo.Clipped:
		if in.given("clip-low") {
			preset.Low = f.clip.Low
		}
		if in.given("clip-high") {
			preset.High = f.clip.High
		}
		preset.Dual = f.clip.Dual
		f.loss.Objective = preset
	case grpo.SoftGate:
		f.loss.Objective = f.gate
	default:
		f.loss.Objective = f.weights.GRPO().Objective
	}
}

// override is choose for a setting that -objective decides unless the flag is given.
func override[T any](in *invocation, p *T, name string, options map[string]T, usage string) {
	key := in.flags.String(name, "", usage+": "+names(options)+" (default the objective's)")
	in.needs("one of "+names(options), func() (ok bool) {
		*p, ok = options[*key]
		return ok
	}, name)
}
