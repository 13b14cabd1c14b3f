package modelconfig

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/logitless/logitless/internal/checkpoint"
	"github.com/logitless/logitless/internal/kernel"
	"github.com/logitless/logitless/layer"
	"github.com/logitless/logitless/models"
)

// The presets are the defaults that transformers has for each family.

func readLlama(r *reader) layer.Architecture {
	r.preset("bos_token_id", "1")
	r.preset("eos_token_id", "2")
	c := readDecoder(r, "Llama", 2048)
	c.AttentionBias, c.MLPBias = r.flag("attention_bias", false), r.flag("mlp_bias", false)
	return c
}

func writeLlama(c models.Llama) checkpoint.Object {
	return writeDecoder(c, "llama", "Llama", keys{"attention_bias": c.AttentionBias, "mlp_bias": c.MLPBias})
}

func readMistral(r *reader) layer.Architecture {
	r.preset("bos_token_id", "1")
	r.preset("eos_token_id", "2")
	r.preset("num_key_value_heads", "8")
	r.preset("sliding_window", "4096")
	return models.Mistral(readDecoder(r, "Mistral", 131072))
}

func writeMistral(c models.Mistral) checkpoint.Object {
	return writeDecoder(models.Llama(c), "mistral", "Mistral", keys{"sliding_window": nil})
}

func readQwen2(r *reader) layer.Architecture { return models.Qwen2(readQwen(r, "Qwen2")) }

func writeQwen2(c models.Qwen2) checkpoint.Object {
	return writeDecoder(models.Llama(c), "qwen2", "Qwen2", keys{"use_sliding_window": false})
}

func readQwen3(r *reader) layer.Architecture {
	r.preset("head_dim", "128")
	c := readQwen(r, "Qwen3")
	c.AttentionBias = r.flag("attention_bias", false)
	return models.Qwen3(c)
}

func writeQwen3(c models.Qwen3) checkpoint.Object {
	return writeDecoder(models.Llama(c), "qwen3", "Qwen3", keys{"use_sliding_window": false, "attention_bias": c.AttentionBias})
}

func readQwen(r *reader, class string) models.Llama {
	r.preset("num_key_value_heads", "32")
	r.preset("sliding_window", "4096")
	layers, firstWindowed := 0, 28
	take(newReader(r.rest), "num_hidden_layers", &layers)
	take(r, "max_window_layers", &firstWindowed)
	if !r.flag("use_sliding_window", false) || firstWindowed >= layers {
		delete(r.rest, "sliding_window")
	}
	return readDecoder(r, class, 32768)
}

// readDecoder takes the keys that Llama and its relatives share.
func readDecoder(r *reader, class string, context int) models.Llama {
	r.only("architectures", fmt.Sprintf(`["%sForCausalLM"]`, class))
	r.only("hidden_act", `"silu"`, `"swish"`)
	r.only("attention_dropout", "0")
	c := models.Llama{
		Vocab: r.size("vocab_size", 0, MaxTokens), Hidden: r.size("hidden_size", 0, MaxWidth), FeedForward: r.size("intermediate_size", 0, MaxWidth),
		Layers: r.size("num_hidden_layers", 0, MaxCount), Heads: r.size("num_attention_heads", 0, MaxCount),
		Context: r.size("max_position_embeddings", context, MaxTokens), NormEps: r.positive("rms_norm_eps", 1e-6),
		TiedHead: r.flag("tie_word_embeddings", false),
	}
	c.KVHeads, c.HeadDim = r.size("num_key_value_heads", c.Heads, MaxCount), r.size("head_dim", c.Hidden/c.Heads, kernel.MaxHeadDim)
	c.RopeTheta, c.RopeScaling = readRope(r, c.Context)

	// A window that covers the context is none.
	if window := r.size("sliding_window", c.Context, 1<<31-1); window < c.Context {
		r.failf("sliding_window is %d, which is not supported: attention sees all %d positions of max_position_embeddings", window, c.Context)
	}
	var layerTypes []string
	take(r, "layer_types", &layerTypes)
	if i := slices.IndexFunc(layerTypes, func(kind string) bool { return kind != "full_attention" }); i >= 0 {
		r.failf(`layer_types has %.40q, which is not supported: want "full_attention"`, layerTypes[i])
	}
	return c
}

func writeDecoder(c models.Llama, kind, class string, more keys) checkpoint.Object {
	c, _ = Sizes(c)
	return objectOf(more, writeRope(c.RopeTheta, c.RopeScaling), keys{
		"model_type": kind, "architectures": []string{class + "ForCausalLM"}, "hidden_act": "silu",
		"vocab_size": c.Vocab, "hidden_size": c.Hidden, "intermediate_size": c.FeedForward, "num_hidden_layers": c.Layers,
		"num_attention_heads": c.Heads, "num_key_value_heads": c.KVHeads, "head_dim": c.HeadDim,
		"max_position_embeddings": c.Context, "rms_norm_eps": c.NormEps, "tie_word_embeddings": c.TiedHead,
	})
}

// Sizes returns those of Llama or one of its relatives, with the defaults filled in.
func Sizes(a layer.Architecture) (c models.Llama, ok bool) {
	switch a := a.(type) {
	case models.Llama:
		c = a
	case models.Mistral:
		c = models.Llama(a)
	case models.Qwen2:
		c = models.Llama(a)
	case models.Qwen3:
		c = models.Llama(a)
	default:
		return c, false
	}
	c.KVHeads, c.HeadDim = cmp.Or(c.KVHeads, c.Heads), cmp.Or(c.HeadDim, c.Hidden/max(c.Heads, 1))
	c.NormEps, c.RopeTheta = cmp.Or(c.NormEps, 1e-6), cmp.Or(c.RopeTheta, defaultTheta)
	return c, true
}
