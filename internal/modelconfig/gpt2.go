package modelconfig

import (
	"cmp"

	"github.com/logitless/logitless/internal/checkpoint"
	"github.com/logitless/logitless/layer"
	"github.com/logitless/logitless/models"
)

func readGPT2(r *reader) layer.Architecture {
	r.preset("bos_token_id", "50256")
	r.preset("eos_token_id", "50256")
	r.only("architectures", `["GPT2LMHeadModel"]`, `["GPT2Model"]`)
	r.only("scale_attn_weights", "true")
	exactGELU := canonical(r.rest["activation_function"]) == `"gelu"`
	r.only("activation_function", `"gelu_new"`, `"gelu_pytorch_tanh"`, `"gelu_fast"`, `"gelu"`)
	c := models.GPT2{
		Vocab: r.size("vocab_size", 0, MaxTokens), Hidden: r.size("n_embd", 0, MaxWidth/4), Layers: r.size("n_layer", 0, MaxCount),
		Heads: r.size("n_head", 0, MaxCount), Context: r.size("n_positions", 1024, MaxTokens), NormEps: r.positive("layer_norm_epsilon", 1e-5),
		ExactGELU: exactGELU, UntiedHead: !r.flag("tie_word_embeddings", true),
	}
	c.FeedForward = r.size("n_inner", 4*c.Hidden, MaxWidth)
	return c
}

func writeGPT2(c models.GPT2) checkpoint.Object {
	activation := "gelu_new"
	if c.ExactGELU {
		activation = "gelu"
	}
	return objectOf(keys{
		"model_type": "gpt2", "architectures": []string{"GPT2LMHeadModel"}, "activation_function": activation,
		"vocab_size": c.Vocab, "n_embd": c.Hidden, "n_inner": cmp.Or(c.FeedForward, 4*c.Hidden), "n_layer": c.Layers, "n_head": c.Heads,
		"n_positions": c.Context, "layer_norm_epsilon": cmp.Or(c.NormEps, 1e-5), "tie_word_embeddings": !c.UntiedHead,
	})
}
