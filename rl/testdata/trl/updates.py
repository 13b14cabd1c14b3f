"""Has TRL's GRPOTrainer update a tiny model from fixed completions, in float32.

Usage: python updates.py FOLDER

FOLDER gets the model before training, and updates.json with the completions and,
for each case, TRL's metrics and weights after every update.
"""

import base64
import json
import random
import sys
import tempfile
from pathlib import Path
from typing import Any

import datasets
import tokenizers
import torch
import transformers
import trl

VOCAB, STOP, GROUP, MAX_TOKENS, UPDATES = 16, 0, 4, 6, 3
PROMPTS = [[3, 7, 2], [5], [9, 1, 4, 4, 11], [8, 6]]
# The third group has no signal, and None is unscored.
REWARDS = [1, 0, 0, 0.5, 0, 1, None, 1, 1, 1, 1, 1, -1, 2, 0.25, 0]
CASES: dict[str, dict[str, Any]] = {
    "grpo": {"loss_type": "dapo"},
    "cispo": {"loss_type": "cispo", "epsilon_high": 1.2},
    "paper": {
        "loss_type": "grpo",
        "beta": 0.04,
        "use_bias_correction_kl": False,
        "mask_truncated_completions": True,
    },
}


def make_samples() -> list[dict[str, Any]]:
    """Some completions are cut off, and some have a token from an environment."""
    r = random.Random(1)
    samples = []
    for i, reward in enumerate(REWARDS):
        tokens = [r.randrange(1, VOCAB) for _ in range(MAX_TOKENS)]
        if i % 5 != 1:
            tokens = [*tokens[: r.randrange(MAX_TOKENS)], STOP]
        mask = [t != 1 or i % 3 != 0 or len(tokens) < 3 for t in range(len(tokens))]
        prompt = PROMPTS[i // GROUP]
        samples.append(
            {"prompt": prompt, "tokens": tokens, "mask": mask, "reward": reward}
        )
    return samples


def save_model(folder: Path) -> None:
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=VOCAB,
        hidden_size=8,
        intermediate_size=12,
        num_hidden_layers=1,
        num_attention_heads=2,
        num_key_value_heads=1,
        max_position_embeddings=16,
        initializer_range=0.3,
        bos_token_id=None,
        eos_token_id=STOP,
    )
    transformers.LlamaForCausalLM(config).save_pretrained(folder)


def make_tokenizer() -> Any:
    """TRL needs one, though it is given ids."""
    words = tokenizers.models.WordLevel({str(i): i for i in range(VOCAB)}, "1")
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer(words),
        eos_token=str(STOP),
        pad_token=str(STOP),
    )


class Snapshots(transformers.TrainerCallback):
    """Keeps the weights after each update, as base64 of little-endian float32."""

    def __init__(self) -> None:
        self.weights: list[dict[str, str]] = []

    def on_step_end(self, *_: Any, model: Any, **__: Any) -> None:
        self.weights.append(
            {
                name: base64.b64encode(p.detach().numpy().astype("<f4")).decode()
                for name, p in model.named_parameters()
            }
        )


def train(
    model: Path, samples: list[dict[str, Any]], case: dict[str, Any], out: str
) -> list[dict[str, Any]]:
    def rollout(prompts: list[str], _: Any) -> dict[str, Any]:
        assert prompts == [str(i // GROUP) for i in range(len(samples))]
        return {
            "prompt_ids": [s["prompt"] for s in samples],
            "completion_ids": [s["tokens"] for s in samples],
            "env_mask": [[int(kept) for kept in s["mask"]] for s in samples],
            "logprobs": None,
        }

    def reward(**_: Any) -> list[float | None]:
        return [s["reward"] for s in samples]

    # An epsilon near the gradients' size makes the update depend on that size.
    config = trl.GRPOConfig(
        output_dir=out,
        use_cpu=True,
        bf16=False,
        model_init_kwargs={"dtype": torch.float32},
        per_device_train_batch_size=len(samples),
        num_generations=GROUP,
        max_completion_length=MAX_TOKENS,
        temperature=0.7,
        num_iterations=UPDATES,
        max_steps=UPDATES,
        learning_rate=0.02,
        lr_scheduler_type="constant",
        adam_epsilon=1e-2,
        weight_decay=0.1,
        max_grad_norm=1.0,
        shuffle_dataset=False,
        logging_steps=1,
        save_strategy="no",
        disable_tqdm=True,
        **case,
    )
    snapshots = Snapshots()
    trainer = trl.GRPOTrainer(
        model=str(model),
        args=config,
        train_dataset=datasets.Dataset.from_dict(
            {"prompt": [str(i) for i in range(len(PROMPTS))]}
        ),
        processing_class=make_tokenizer(),
        reward_funcs=reward,
        rollout_func=rollout,
        callbacks=[snapshots],
    )
    trainer.train()
    logs = trainer.state.log_history[:UPDATES]
    return [
        {"loss": log["loss"], "gradient_norm": log["grad_norm"], "weights": weights}
        for log, weights in zip(logs, snapshots.weights, strict=True)
    ]


def main() -> None:
    folder, samples = Path(sys.argv[1]), make_samples()
    save_model(folder)
    with tempfile.TemporaryDirectory() as out:
        cases = {name: train(folder, samples, c, out) for name, c in CASES.items()}
    source = f"TRL {trl.__version__}, PyTorch {torch.__version__}"
    result = {"source": source, "samples": samples, "cases": cases}
    (folder / "updates.json").write_text(json.dumps(result) + "\n")


if __name__ == "__main__":
    main()
