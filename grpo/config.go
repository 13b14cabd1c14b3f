package grpo

import (
	"errors"
	"fmt"
	"math"

	"github.com/logitless/logitless/internal/graph"
)

// Ratio says what the importance ratio is taken over.
type Ratio int

// The ratios.
const (
	PerToken    Ratio = iota
	PerSequence       // the geometric mean of a sequence's ratios, as in GSPO
)

// Aggregation says how the tokens' losses add up. Z is Batch.Normalizer, if given.
type Aggregation int

// The aggregations.
const (
	TokenMean    Aggregation = iota // sum / Z, where Z counts the tokens
	SequenceMean                    // sum of each sequence's mean / Z, where Z = B
	FixedLength                     // sum / (Z·MaxLength), where Z = B
	PromptMean                      // sum of each prompt's mean / Z, where Z counts the prompts
)

// KL is an estimator of the divergence from the reference policy. With
// u = ℓ_ref − ℓ, held to at most 20, and the token's own ratio r:
type KL int

// The estimators.
const (
	CorrectedK3 KL = iota // r·(eᵘ − 1 − u), whose gradient is unbiased off-policy too
	K3                    // eᵘ − 1 − u, as in the GRPO paper
	K2                    // u²/2
	K1                    // −u, which is taken off the advantage, since its own gradient is 0 on average
)

// estimate returns the KL term and its derivative by ℓ. K1 acts through the advantage instead.
func (kl KL) estimate(u, ratio float64) (k, dk float64) {
	switch kl {
	case K1:
		return -u, 0
	case K2:
		return u * u / 2, -u
	case K3:
		e := math.Expm1(u)
		return e - u, -e
	default:
		return ratio * (math.Expm1(u) - u), -ratio * u
	}
}

// Config defines a loss. Start from a preset such as [Default].
type Config struct {
	Objective    Objective
	Ratio        Ratio
	Aggregation  Aggregation
	MaxLength    int     // for FixedLength only
	Beta         float64 // weight of the KL term; with 0 the reference is not read
	KL           KL
	EntropyBonus float64
}

// Default is GRPO as it is run today: a clip of ±0.2, a mean over tokens and no
// KL term. The paper's form has SequenceMean, K3 and a Beta of 0.04.
func Default() Config { return Config{Objective: Clipped{Low: 0.2, High: 0.2}} }

// DAPO raises the upper clip to 0.28 (arXiv 2503.14476).
func DAPO() Config { return Config{Objective: Clipped{Low: 0.2, High: 0.28}} }

// DrGRPO divides by a fixed length (arXiv 2503.20783). It goes with [Unscaled] advantages.
func DrGRPO(maxLength int) Config {
	return Config{Objective: Clipped{Low: 0.2, High: 0.2}, Aggregation: FixedLength, MaxLength: maxLength}
}

// GSPO clips one ratio for each sequence (arXiv 2507.18071).
func GSPO() Config {
	return Config{Objective: Clipped{Low: 3e-4, High: 4e-4}, Ratio: PerSequence, Aggregation: SequenceMean}
}

// SAPO has a soft gate in place of the clip (arXiv 2511.20347).
func SAPO() Config {
	return Config{Objective: SoftGate{Positive: 1, Negative: 1.05}, Aggregation: SequenceMean}
}

// Normalizer returns the Batch.Normalizer of a whole step that has so many
// sequences and unmasked tokens. With it, the losses and gradients of the step's
// micro-batches, and of its processes, add up to those of one large batch.
// For [PromptMean], give the number of prompts as sequences.
func (c Config) Normalizer(sequences, tokens int) float64 {
	if c.Aggregation == TokenMean {
		return float64(max(tokens, 1))
	}
	return float64(max(sequences, 1))
}

// NeedsAdvantage reports whether a token whose advantage is 0 adds nothing to the loss,
// so that a trainer may leave it out. An own objective says so by being [Proportional].
func (c Config) NeedsAdvantage() bool {
	switch c.Objective.(type) {
	case Clipped, SoftGate, Proportional:
		return c.Beta == 0 && c.EntropyBonus == 0
	}
	return false
}

// describe lets processes compare their losses. An objective cannot be printed
// (it may hold pointers), so it is known by what it does.
func (c Config) describe() string {
	return fmt.Sprintf("ratio %d, aggregation %d, length %d, beta %v, KL %d, entropy bonus %v, "+
		"objective %T with losses %v and %v",
		c.Ratio, c.Aggregation, c.MaxLength, c.Beta, c.KL, c.EntropyBonus, c.Objective,
		c.Objective.Term(Token{LogProb: -1, Ratio: 100, Advantage: 1}).Loss,
		c.Objective.Term(Token{LogProb: -1, Ratio: 0.01, Advantage: -1}).Loss)
}

func (c Config) validate() error {
	switch {
	case c.Objective == nil:
		return errors.New("Config.Objective is nil: start from a preset such as Default()")
	case c.Ratio < PerToken || c.Ratio > PerSequence:
		return fmt.Errorf("Config.Ratio is %d, want PerToken or PerSequence", c.Ratio)
	case c.Aggregation < TokenMean || c.Aggregation > PromptMean:
		return fmt.Errorf("Config.Aggregation is %d, want TokenMean, SequenceMean, FixedLength or PromptMean", c.Aggregation)
	case c.KL < CorrectedK3 || c.KL > K1:
		return fmt.Errorf("Config.KL is %d, want CorrectedK3, K3, K2 or K1", c.KL)
	case c.Aggregation == FixedLength && c.MaxLength < 1:
		return fmt.Errorf("Config.MaxLength is %d, but FixedLength needs a positive length", c.MaxLength)
	case c.Aggregation != FixedLength && c.MaxLength != 0:
		return fmt.Errorf("Config.MaxLength is %d, but only FixedLength uses it", c.MaxLength)
	case c.Beta < 0 || !finite(c.Beta):
		return fmt.Errorf("Config.Beta is %v, want a finite value of at least 0", c.Beta)
	case !finite(c.EntropyBonus):
		return fmt.Errorf("Config.EntropyBonus is %v, want a finite value", c.EntropyBonus)
	}
	return validate(c.Objective)
}

func validate(o Objective) (err error) {
	defer graph.Recover(&err)
	if o, ok := unwrap(o).(interface{ Validate() error }); ok {
		return o.Validate()
	}
	return nil
}
