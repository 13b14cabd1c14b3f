// Package grpo has the loss of Group Relative Policy Optimization
// (arXiv 2402.03300) and its relatives, fused with the language-model head, and
// the plain Go that goes around it: advantages, masks, batches and metrics.
//
// With ℓ the log-probability of the chosen token, the loss is
//
//	Σ c·mask·(weight·P + Beta·K − EntropyBonus·entropy)
//
// over a padded batch [B,T] or a packed one [N]. P is the [Objective]'s term, K is
// the [KL] estimate and c is set by the [Aggregation]. The ratio is exp(ℓ − ℓ_old),
// with the exponent held to ±20. docs/objectives.md has every formula, and package
// rl is a whole trainer on this loss.
package grpo
