"""The peers of bench/scale: scale.py cpu|cuda.

It reads rows of one shape that are all for one peer, and writes the median seconds of each, as JSON.
"""

import json
import os
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from llama import ModelTask
from shapes import as_published, config_of

Row = dict[str, Any]

WARM_UP_STEPS = 3
WARM_UP_TOKENS = 64
MEMORY_SHARE = 0.85


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def train(row: Row, device: str) -> float:
    shape = row["Model"]
    size = {"V": shape["Vocab"], "H": shape["Hidden"]}
    size |= {"B": row["Count"], "T": row["Tokens"]}
    task = ModelTask(shape | size, device, compiled=device == "cuda")

    def step() -> None:
        task.step()
        if device == "cuda":
            torch.cuda.synchronize()

    seconds = [timed(step) for _ in range(WARM_UP_STEPS + row["Repeats"])]
    return statistics.median_high(seconds[WARM_UP_STEPS:])


class Engine:
    """vLLM, on random weights in the shape of some rows."""

    def __init__(self, rows: list[Row], folder: str) -> None:
        from vllm import LLM

        shape = rows[0]["Model"]
        self.vocab = shape["Vocab"]
        config = config_of(shape)
        options: dict[str, Any] = {"enable_prefix_caching": True}
        if shape["DeltaHeads"]:
            config = as_published(config)
            options = {"language_model_only": True, "gdn_prefill_backend": "triton"}
            options["enable_prefix_caching"] = False
        Path(folder, "config.json").write_text(json.dumps(config))
        self.llm = LLM(
            folder,
            dtype="bfloat16",
            load_format="dummy",
            skip_tokenizer_init=True,
            attention_backend="FLASH_ATTN",
            gpu_memory_utilization=MEMORY_SHARE,
            max_model_len=max(row["Tokens"] + row["MaxTokens"] for row in rows),
            max_num_seqs=max(sum(map(len, row["Lengths"])) for row in rows),
            **options,
        )

    def generate(self, row: Row, most: int) -> float:
        """Time new prompts, whose completions are as long as ours were, up to a limit."""
        from vllm import SamplingParams

        prompts, settings = [], []
        for lengths in row["Lengths"]:
            ids = [random.randrange(self.vocab) for _ in range(row["Tokens"])]
            for length in lengths:
                prompts.append({"prompt_token_ids": ids})
                settings.append(
                    SamplingParams(
                        max_tokens=min(length, most), ignore_eos=True, detokenize=False
                    )
                )
        return timed(lambda: self.llm.generate(prompts, settings, use_tqdm=False))

    def measure(self, row: Row) -> float:
        self.generate(row, WARM_UP_TOKENS)
        return statistics.median_high(
            self.generate(row, row["MaxTokens"]) for _ in range(row["Repeats"])
        )


def main() -> None:
    (device,) = sys.argv[1:]
    rows: list[Row] = json.load(sys.stdin)
    # Whatever a library prints must stay out of the answer.
    answer = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    if rows[0]["Kind"] == "train":
        seconds = [train(row, device) for row in rows]
    else:
        with tempfile.TemporaryDirectory() as folder:
            engine = Engine(rows, folder)
            seconds = [engine.measure(row) for row in rows]
    print(json.dumps(seconds), file=answer, flush=True)


if __name__ == "__main__":
    main()
