"""Has transformers and PEFT write the tiny checkpoints here, with their results.

Run it from this folder: python write.py. Each is written from a seed of its own.
"""

import contextlib
import copy
import json
import re
import shutil
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from safetensors.torch import load_file, save_file

VOCAB = 29
LLAMA = {
    "vocab_size": VOCAB,
    "hidden_size": 16,
    "intermediate_size": 20,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "max_position_embeddings": 64,
    "rope_theta": 100.0,
}
LLAMA3_SCALING = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    # Of the four frequencies, this keeps one, blends one and divides two.
    "original_max_position_embeddings": 32,
}
GPT2 = {
    "vocab_size": VOCAB,
    "n_embd": 12,
    "n_layer": 2,
    "n_head": 3,
    "n_positions": 64,
    "bos_token_id": 2,
    "eos_token_id": 2,
}


def randomize(model: Any) -> None:
    """Makes every trainable weight matter, with values that every dtype holds."""
    for name, weight in model.named_parameters():
        if weight.requires_grad:
            is_gain = name.endswith("weight") and ("norm" in name or ".ln_" in name)
            adds_one = re.match("gemma|qwen3_5", model.config.model_type)
            is_gain &= not adds_one or "linear_attn" in name
            values = 0.25 * torch.randn(weight.shape) + float(is_gain)
            if name.endswith("A_log"):  # the heads remember from 1 to 150 positions
                values -= torch.linspace(0, 5, len(values))
            weight.data.copy_(values.half().bfloat16())


class StayInFloat64(torch.overrides.TorchFunctionMode):
    """Overrules the casts to float32 in transformers' norms and delta rule."""

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        func = torch.Tensor.double if func is torch.Tensor.float else func
        args = [torch.float64 if a is torch.float32 else a for a in args]
        return func(*args, **(kwargs or {}))


def run(model: Any, dtype: torch.dtype, texts: torch.Tensor) -> dict[str, torch.Tensor]:
    """Returns each next token's log-probability, and their negated mean's gradients."""
    model = copy.deepcopy(model).eval()
    for weight in model.parameters():  # and not the rotary frequencies
        weight.data = weight.data.to(dtype)
    with StayInFloat64() if dtype == torch.float64 else contextlib.nullcontext():
        logits = model(texts[:, :-1]).logits.double()
    logprobs = logits.log_softmax(-1).gather(-1, texts[:, 1:, None])[..., 0]
    (-logprobs.mean()).backward()
    results = {"logprobs": logprobs.detach().float()}
    for name, weight in model.named_parameters():
        if weight.grad is not None:
            name = name.removeprefix("base_model.model.").replace(".default", "")
            name = name.replace("language_model.", "")
            name = name.replace(".modules_to_save", "")
            results["gradient." + name] = weight.grad.float()
    return results


def write_results(folder: Path, model: Any) -> None:
    # transformers takes the delta rule in chunks of 64 positions.
    is_chunked = "qwen3_5" in model.config.model_type
    texts = torch.randint(VOCAB, (2, 200) if is_chunked else (12, 25))
    texts[0, 3] = 0  # the pad token of llama2
    exact = run(model, torch.float64, texts)
    rounded = run(model, torch.bfloat16, texts)
    errors = {name: rounded[name] - want for name, want in exact.items()}
    logprobs = errors.pop("logprobs")
    gradients = torch.cat(
        [e.flatten() / exact[k].abs().max() for k, e in errors.items()]
    )
    extras = {"texts": texts.float()}
    for name, e in (("logprobs", logprobs), ("gradients", gradients)):
        summary = [e.square().mean().sqrt(), e.abs().max()]
        extras["bfloat16_error." + name] = torch.stack(summary)
    save_file(exact | extras, folder / "results.safetensors")


def fresh(name: str) -> Path:
    shutil.rmtree(name, ignore_errors=True)
    torch.manual_seed(sum(name.encode()))
    return Path(name)


def edit(path: Path, remove: tuple[str, ...] = (), **keys: Any) -> None:
    content = json.loads(path.read_text()) | keys
    content = {key: value for key, value in content.items() if key not in remove}
    path.write_text(json.dumps(content, indent=2, sort_keys=True) + "\n")


def write_model(
    name: str, kind: str, dtype: torch.dtype, shard: str = "1GB", **keys: Any
) -> Path:
    folder = fresh(name)
    defaults = GPT2 if kind == "gpt2" else LLAMA
    config = transformers.AutoConfig.for_model(kind, **(defaults | keys))
    model = transformers.AutoModelForCausalLM.from_config(config)
    randomize(model)
    write_to = copy.deepcopy(model).to(dtype)
    write_to.save_pretrained(folder, max_shard_size=shard)
    write_results(folder, model)
    return folder


def write_multimodal(
    name: str, kind: str, text: dict[str, Any], vision: dict[str, Any], **keys: Any
) -> None:
    folder = fresh(name)
    vision = vision | {"hidden_size": 4, "intermediate_size": 4, "patch_size": 2}
    config = transformers.AutoConfig.for_model(
        kind, text_config=LLAMA | text, vision_config=vision, **keys
    )
    model = transformers.AutoModelForImageTextToText.from_config(config)
    randomize(model)
    copy.deepcopy(model).bfloat16().save_pretrained(folder)
    write_results(folder, model)


def spell_as_version_4(folder: Path) -> None:
    config = json.loads((folder / "config.json").read_text())
    rope = config["rope_parameters"]
    theta, kind = rope.pop("rope_theta"), rope.pop("rope_type")
    edit(
        folder / "config.json",
        remove=("rope_parameters", "dtype", "head_dim"),
        rope_theta=theta,
        rope_scaling=None if kind == "default" else rope | {"type": kind},
        torch_dtype=config["dtype"],
    )


def name_as_first_published(folder: Path) -> None:
    """Drops GPT-2's prefix, and adds the buffers that its attention once saved."""
    path = folder / "model.safetensors"
    tensors = {k.removeprefix("transformer."): v for k, v in load_file(path).items()}
    for i in range(2):
        tensors[f"h.{i}.attn.bias"] = torch.ones(1, 1, 64, 64).tril().bool()
        tensors[f"h.{i}.attn.masked_bias"] = torch.tensor(-1e4)
    save_file(tensors, path, {"format": "pt"})


def write_adapter(name: str, base: str, **keys: Any) -> None:
    folder = fresh(name)
    model = transformers.AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)
    config = peft.LoraConfig(task_type="CAUSAL_LM", r=3, lora_alpha=2, **keys)
    model = peft.get_peft_model(model, config)
    randomize(model)
    model.save_pretrained(folder, save_embedding_layers=False)
    (folder / "README.md").unlink()
    path = folder / "adapter_config.json"
    targets = json.loads(path.read_text())["target_modules"]
    edit(
        path,
        base_model_name_or_path="../testdata/models/" + base,  # from a package's folder
        target_modules=targets if isinstance(targets, str) else sorted(targets),
    )
    write_results(folder, model)


def write_recent_families() -> None:
    """Windows are a fifth of a text. There is no pad token, which would not train."""

    def write(name: str, kind: str, **keys: Any) -> Path:
        return write_model(name, kind, torch.bfloat16, "1GB", **(tokens | keys))

    tokens = {"pad_token_id": None, "bos_token_id": 1, "eos_token_id": 2}
    yarn = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 16}
    layers = ["sliding_attention", "full_attention"]
    windows = {"sliding_window": 5, "layer_types": layers}
    write("nanochat", "nanochat", final_logit_softcapping=3.0)
    write("smollm3", "smollm3", no_rope_layer_interval=2)
    write("olmo2", "olmo2")
    write("olmo3", "olmo3", rope_scaling=yarn | {"beta_slow": 0.1}, **windows)
    write("mistral-window", "mistral", sliding_window=5)
    spell_as_version_4(write("qwen2-yarn", "qwen2", rope_scaling=yarn))
    longrope = {"short_factor": [1, 1.5, 2], "long_factor": [2, 4, 8]}
    write(
        "phi3",
        "phi3",
        sliding_window=5,
        partial_rotary_factor=0.75,
        original_max_position_embeddings=32,
        rope_scaling=longrope | {"type": "longrope"},
    )
    gemma = tokens | windows | {"head_dim": 6, "query_pre_attn_scalar": 10}
    write("gemma3", "gemma3_text", final_logit_softcapping=4.0, **gemma)
    linear = {"rope_type": "linear", "factor": 8.0}
    write_multimodal(
        "gemma3-multimodal",
        "gemma3",
        gemma | {"rope_scaling": linear},
        {"num_hidden_layers": 1, "num_attention_heads": 1, "image_size": 4},
        mm_tokens_per_image=4,
    )
    write_adapter("gemma3-lora", "gemma3-multimodal", target_modules=["q_proj"])


def write_hybrids() -> None:
    tokens = {"pad_token_id": None, "bos_token_id": 1, "eos_token_id": 2}
    lfm2 = {"num_hidden_layers": 3, "full_attn_idxs": [1], "conv_bias": True}
    lfm2 |= {
        "block_ff_dim": 25,
        "block_multiple_of": 4,
        "block_ffn_dim_multiplier": 1.1,
    }
    write_model("lfm2", "lfm2", torch.bfloat16, "1GB", **(tokens | lfm2))
    qwen = tokens | {
        "num_hidden_layers": 3,
        "layer_types": ["linear_attention", "full_attention", "linear_attention"],
        "max_position_embeddings": 256,
        "head_dim": 16,
        "rms_norm_eps": 1e-3,  # or the norm of a head near 0 would magnify roundings
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
        "linear_key_head_dim": 6,
        "linear_value_head_dim": 4,
    }
    yarn = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
    stretched = qwen | {"partial_rotary_factor": 0.5, "rope_parameters": yarn}
    write_model("qwen3_5", "qwen3_5_text", torch.bfloat16, "1GB", **stretched)
    vision = {"depth": 1, "num_heads": 1, "num_position_embeddings": 4}
    write_multimodal(
        "qwen3_5-multimodal",
        "qwen3_5",
        qwen | {"tie_word_embeddings": True},
        vision | {"out_hidden_size": 16},
        tie_word_embeddings=True,
    )
    write_adapter("qwen3_5-lora", "qwen3_5-multimodal", target_modules="all-linear")


def count_published() -> None:
    """Adds to each published config the number of its text model's parameters."""
    path = Path("published.jsonl")
    rows = [json.loads(line) for line in path.read_text().splitlines()]
    for row in rows:
        config = transformers.AutoConfig.for_model(**copy.deepcopy(row["config"]))
        with torch.device("meta"):
            model = transformers.AutoModelForCausalLM.from_config(
                config.get_text_config()
            )
        row["parameters"] = model.num_parameters()
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def main() -> None:
    count_published()
    write_hybrids()
    write_recent_families()
    f32, f16, bf16 = torch.float32, torch.float16, torch.bfloat16
    spell_as_version_4(
        write_model("llama2", "llama", f16, num_key_value_heads=2, pad_token_id=0)
    )
    llama3 = write_model("llama3", "llama", bf16, "4KB", rope_scaling=LLAMA3_SCALING)
    edit(llama3 / "generation_config.json", eos_token_id=[2, 9])
    linear = {"rope_type": "linear", "factor": 3.0}
    biases = {"attention_bias": True, "mlp_bias": True}
    spell_as_version_4(
        write_model("llama-linear", "llama", f32, "1GB", rope_scaling=linear, **biases)
    )
    smol = {"tie_word_embeddings": True, "rope_interleaved": False}
    spell_as_version_4(write_model("smollm2", "llama", bf16, "1GB", **smol))
    write_model("mistral", "mistral", bf16, sliding_window=None, head_dim=6)
    write_model("qwen2", "qwen2", bf16, num_attention_heads=4, num_key_value_heads=2)
    write_model("qwen3", "qwen3", bf16, head_dim=16, tie_word_embeddings=True)
    write_model("gpt2", "gpt2", f32)
    name_as_first_published(
        write_model("gpt2-bare", "gpt2", f16, n_inner=20, activation_function="gelu")
    )

    write_adapter("qwen2-lora", "qwen2", target_modules=["q_proj", "v_proj"])
    write_adapter("gpt2-lora", "gpt2", target_modules="all-linear", fan_in_fan_out=True)
    write_adapter(
        "llama3-lora",
        "llama3",
        target_modules=r".*\.1\.mlp\.(up|down)_proj",
        modules_to_save=["lm_head"],
        use_rslora=True,
        lora_dropout=0.05,
    )


if __name__ == "__main__":
    main()
