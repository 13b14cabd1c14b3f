"""The config.json of a shape, as package whole describes it."""

from typing import Any

Json = dict[str, Any]


def config_of(shape: Json) -> Json:
    sizes = {
        "vocab_size": shape["Vocab"],
        "hidden_size": shape["Hidden"],
        "intermediate_size": shape["FeedForward"],
        "num_hidden_layers": shape["Layers"],
        "num_attention_heads": shape["Heads"],
        "num_key_value_heads": shape["KVHeads"],
        "head_dim": shape["HeadDim"] or shape["Hidden"] // shape["Heads"],
        "max_position_embeddings": shape["Context"],
        "tie_word_embeddings": True,
    }
    if not shape["DeltaHeads"]:
        return sizes | {"model_type": "llama", "architectures": ["LlamaForCausalLM"]}
    kinds = ["linear_attention"] * 3 + ["full_attention"]
    rope = {"rope_type": "default", "rope_theta": 1e4, "partial_rotary_factor": 0.25}
    return sizes | {
        "model_type": "qwen3_5_text",
        "layer_types": [kinds[i % 4] for i in range(shape["Layers"])],
        "linear_num_key_heads": shape["DeltaHeads"],
        "linear_num_value_heads": shape["DeltaHeads"],
        "linear_key_head_dim": 128,
        "linear_value_head_dim": 128,
        "linear_conv_kernel_dim": 4,
        "mamba_ssm_dtype": "float32",
        "rope_parameters": rope,
    }


def as_published(hybrid: Json) -> Json:
    """Wraps a hybrid in a multimodal model, as Qwen3.5 is published and vLLM reads it."""
    axes = {"mrope_section": [11, 11, 10], "mrope_interleaved": True}
    return {
        "model_type": "qwen3_5",
        "architectures": ["Qwen3_5ForConditionalGeneration"],
        "text_config": hybrid | {"rope_parameters": hybrid["rope_parameters"] | axes},
        "tie_word_embeddings": True,
    }
