package nn

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/logitless/logitless/internal/modelconfig"
	"github.com/logitless/logitless/internal/program"
	"github.com/logitless/logitless/layer"
	"github.com/logitless/logitless/models"
)

// Config is the sizes that all families have, for [New]. Those that may be 0 have the
// defaults of [models.Llama], unless the family has its own.
type Config struct {
	Family string // one of [models.Families]; "" means "llama"

	Vocab       int // tokens
	Hidden      int // width of the residual stream
	FeedForward int // width of the feed-forward layer; may be 0
	Layers      int
	Heads       int // query heads
	Context     int // the most tokens in a sequence

	KVHeads   int     // key-value heads, a divisor of Heads; may be 0
	HeadDim   int     // even, and at most 256; may be 0
	NormEps   float64 // may be 0
	RopeTheta float64 // base of the rotary angles; may be 0

	TiedHead bool // the head's weight is the embedding

	// EndTokens end a text. Generation stops at them by default, and they are saved as eos_token_id.
	EndTokens []int
}

// positive reports whether x is above 0 and finite as a float32.
func positive(x float64) bool { return x <= math.MaxFloat32 && float32(x) > 0 }

func (c *Config) checkTokens(name string, ids []int) error {
	for i, id := range ids {
		if id < 0 || id >= c.Vocab {
			return fmt.Errorf("%s: id %d at position %d is outside the vocabulary of %d", name, id, i, c.Vocab)
		}
	}
	return nil
}

func (c *Config) architecture() (layer.Architecture, error) {
	family, err := models.Lookup(cmp.Or(c.Family, "llama"))
	if err != nil {
		return nil, fmt.Errorf("the Family is %w", err)
	}
	return modelconfig.ByValue(family.New(models.Llama{
		Vocab: c.Vocab, Hidden: c.Hidden, FeedForward: c.FeedForward, Layers: c.Layers, Heads: c.Heads,
		Context: c.Context, KVHeads: c.KVHeads, HeadDim: c.HeadDim, NormEps: c.NormEps, RopeTheta: c.RopeTheta,
		TiedHead: c.TiedHead,
	})), nil
}

func configOf(a layer.Architecture, p *program.Program) Config {
	tied := p.Head != nil && slices.Contains(p.Reads(program.Adapter{}), p.Head)
	c := Config{Vocab: p.Vocab, Hidden: p.Output.Width, Context: p.Context, TiedHead: tied}
	c.Layers, c.Heads, c.KVHeads, c.HeadDim = p.AttentionSizes()
	if family, known := models.FamilyOf(a); known != nil {
		sizes := known.Sizes()
		c.Family = family.Type
		c.Layers, c.Heads, c.KVHeads, c.HeadDim = sizes.Layers, sizes.Heads, sizes.KVHeads, sizes.HeadDim
		c.FeedForward = sizes.FeedForward
		c.NormEps = sizes.NormEps
		c.RopeTheta = sizes.RopeTheta
	}
	return c
}
