package nn

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/internal/modelconfig"
	"github.com/logitless/logitless/internal/program"
	"github.com/logitless/logitless/layer"
	"github.com/logitless/logitless/models"
)

// Config is the architecture of a Llama, for [New].
type Config struct {
	Vocab       int // tokens
	Hidden      int // width of the residual stream
	FeedForward int // width of the SwiGLU layer
	Layers      int
	Heads       int // query heads
	Context     int // the most tokens in a sequence

	KVHeads   int     // key-value heads, a divisor of Heads; 0 means Heads
	HeadDim   int     // even, and at most 256; 0 means Hidden/Heads
	NormEps   float64 // of RMSNorm; 0 means 1e-6
	RopeTheta float64 // base of the rotary angles; 0 means 10000

	TiedHead bool // the head's weight is the embedding

	// EndTokens are the tokens that end a text. They are only recorded, as a
	// checkpoint's eos_token_id.
	EndTokens []int
}

// Bounds far above any model that trains in one process. They keep a damaged
// config from overflowing a size, or from asking for memory without end.
const (
	maxWidth      = modelconfig.MaxWidth
	maxCount      = modelconfig.MaxCount
	maxTokens     = modelconfig.MaxTokens
	maxParameters = min(1<<34, math.MaxInt/8)
)

// complete returns c with its defaults filled in, or says what is wrong with it.
func (c Config) complete() (Config, error) {
	c.KVHeads, c.HeadDim = cmp.Or(c.KVHeads, c.Heads), cmp.Or(c.HeadDim, c.Hidden/max(c.Heads, 1))
	c.NormEps, c.RopeTheta = cmp.Or(c.NormEps, 1e-6), cmp.Or(c.RopeTheta, 10000)
	c.EndTokens = append([]int(nil), c.EndTokens...)
	for _, size := range []struct {
		name        string
		value, most int
	}{
		{"Vocab (vocab_size)", c.Vocab, maxTokens},
		{"Hidden (hidden_size)", c.Hidden, maxWidth},
		{"FeedForward (intermediate_size)", c.FeedForward, maxWidth},
		{"Layers (num_hidden_layers)", c.Layers, maxCount},
		{"Heads (num_attention_heads)", c.Heads, maxCount},
		{"Context (max_position_embeddings)", c.Context, maxTokens},
		{"KVHeads (num_key_value_heads)", c.KVHeads, maxCount},
		{"HeadDim (head_dim)", c.HeadDim, kernel.MaxHeadDim},
	} {
		if size.value < 1 || size.value > size.most {
			return c, fmt.Errorf("%s is %d, want 1 to %d", size.name, size.value, size.most)
		}
	}
	perLayer := int64(c.Hidden) * int64(2*(c.Heads+c.KVHeads)*c.HeadDim+3*c.FeedForward)
	parameters := int64(c.Layers)*perLayer + 2*int64(c.Vocab)*int64(c.Hidden)
	switch {
	case c.Heads%c.KVHeads != 0:
		return c, fmt.Errorf("%d key-value heads do not divide %d query heads", c.KVHeads, c.Heads)
	case c.HeadDim%2 != 0:
		return c, fmt.Errorf("rotary positions need an even HeadDim (head_dim), but it is %d", c.HeadDim)
	case !positive(c.NormEps):
		return c, fmt.Errorf("a positive, finite NormEps (rms_norm_eps) is wanted, but it is %v", c.NormEps)
	case !positive(c.RopeTheta):
		return c, fmt.Errorf("a positive, finite RopeTheta (rope_theta) is wanted, but it is %v", c.RopeTheta)
	case parameters > maxParameters || perLayer > math.MaxInt32:
		return c, fmt.Errorf("the sizes make about %d parameters, %d to a layer, beyond the limits of %d and %d",
			parameters, perLayer, maxParameters, math.MaxInt32)
	}
	return c, c.checkTokens("EndTokens (eos_token_id)", c.EndTokens)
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

func (c *Config) llama() models.Llama {
	return models.Llama{
		Vocab: c.Vocab, Hidden: c.Hidden, FeedForward: c.FeedForward, Layers: c.Layers, Heads: c.Heads, Context: c.Context,
		KVHeads: c.KVHeads, HeadDim: c.HeadDim, NormEps: c.NormEps, RopeTheta: c.RopeTheta, TiedHead: c.TiedHead,
	}
}

func configOf(a layer.Architecture, p *program.Program) Config {
	if c, ok := modelconfig.Sizes(modelconfig.Published(a)); ok {
		return Config{
			Vocab: c.Vocab, Hidden: c.Hidden, FeedForward: c.FeedForward, Layers: c.Layers, Heads: c.Heads, Context: c.Context,
			KVHeads: c.KVHeads, HeadDim: c.HeadDim, NormEps: c.NormEps, RopeTheta: c.RopeTheta, TiedHead: c.TiedHead,
		}
	}
	tied := p.Head != nil && slices.Contains(p.Reads(program.Adapter{}), p.Head)
	return Config{Vocab: p.Vocab, Hidden: p.Output.Width, Context: p.Context, TiedHead: tied}
}
