package models_test

import (
	"fmt"
	"log"
	"os"

	"github.com/logitless/logitless/layer"
	"github.com/logitless/logitless/models"
	"github.com/logitless/logitless/nn"
	"github.com/logitless/logitless/ops"
)

// Arcee is a Llama with a squared ReLU in place of SwiGLU.
type Arcee struct{ models.Llama }

func (c *Arcee) Keys(k *models.Keys) {
	k.Only("hidden_act", "relu2")
	k.Sizes(&c.Llama, models.Llama{Context: 4096, NormEps: 1e-5})
}

func (c Arcee) Build(b *layer.Builder) layer.Output {
	c.Llama = c.Sizes()
	table := b.Param("model.embed_tokens.weight", c.Vocab, c.Hidden)
	head := table
	if !c.TiedHead {
		head = b.Param("lm_head.weight", c.Vocab, c.Hidden)
	}
	x := b.Embed(table)
	for i := range c.Layers {
		b := b.Block("model.layers", i)
		h := b.RMSNorm("input_layernorm", x, c.NormEps)
		q := b.Linear("self_attn.q_proj", h, c.Heads*c.HeadDim)
		k := b.Linear("self_attn.k_proj", h, c.KVHeads*c.HeadDim)
		v := b.Linear("self_attn.v_proj", h, c.KVHeads*c.HeadDim)
		h = b.Attention(c.Rotary(b, q), c.Rotary(b, k), v, c.Heads)
		x = b.Add(x, b.Linear("self_attn.o_proj", h, c.Hidden))

		h = b.Linear("mlp.up_proj", b.RMSNorm("post_attention_layernorm", x, c.NormEps), c.FeedForward)
		x = b.Add(x, b.Linear("mlp.down_proj", b.SquaredReLU(h), c.Hidden))
	}
	return layer.Output{Hidden: b.RMSNorm("model.norm", x, c.NormEps), Head: head, Context: c.Context}
}

func init() {
	err := models.Register(models.Family{
		Type: "arcee", Classes: []string{"ArceeForCausalLM"},
		New: func(sizes models.Llama) models.Architecture { return &Arcee{sizes} },
	})
	if err != nil {
		log.Fatal(err)
	}
}

func ExampleRegister() {
	dir, err := os.MkdirTemp("", "arcee")
	if err != nil {
		log.Fatal(err)
	}
	cfg := nn.Config{Family: "arcee", Vocab: 32, Hidden: 16, Layers: 2, Heads: 2, Context: 64}
	model, err := nn.New(cfg, ops.Device{}, 1)
	if err == nil {
		err = model.Save(dir, nn.SaveConfig{})
	}
	if err == nil {
		model, err = nn.Load(dir, ops.Device{})
	}
	_ = os.RemoveAll(dir)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(model.Config().Family, model.Config().FeedForward)
	// Output: arcee 64
}
