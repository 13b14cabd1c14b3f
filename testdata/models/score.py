"""Scores a text with transformers or PEFT, for the Go test that saved the folders.

Reads {"ids": [...], "folders": [...]}, and writes each folder's log-probabilities.
"""

import json
import sys
from pathlib import Path
from typing import Any

import peft
import torch
import transformers


def load(folder: str) -> Any:
    if (Path(folder) / "adapter_config.json").exists():
        return peft.AutoPeftModelForCausalLM.from_pretrained(
            folder, dtype=torch.float32
        )
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True
    )
    if report["missing_keys"] or report["mismatched_keys"]:
        sys.exit(f"{folder}: {report}")
    return model


def main() -> None:
    request = json.load(sys.stdin)
    ids = torch.tensor([request["ids"]])
    scores = {}
    for folder in request["folders"]:
        logits = load(folder).eval()(ids[:, :-1]).logits
        scores[folder] = logits.log_softmax(-1).gather(-1, ids[:, 1:, None]).flatten()
    json.dump({folder: s.tolist() for folder, s in scores.items()}, sys.stdout)


if __name__ == "__main__":
    main()
