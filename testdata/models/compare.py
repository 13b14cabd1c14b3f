"""Compares toygpt with transformers on published models.

The argument is a scratch folder that holds the program toygpt.
"""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import torch
import transformers

CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTIONS = ["What is the capital of France?", "Write a haiku about a naïve café cat."]
MAX_TOKENS = 48
SCORED_MODEL = "distilbert/distilgpt2"
TEXT = (
    "The lighthouse keeper counted 1,024 steps, and then — tired — slept until noon. "
)


def toygpt(work: Path, *arguments: str) -> str:
    command = [str(work / "toygpt"), *arguments]
    return subprocess.check_output(command, encoding="utf-8")


def load(name: str) -> tuple[Any, Any]:
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    return model.eval(), transformers.AutoTokenizer.from_pretrained(name)


def compare_replies(work: Path) -> None:
    sample = ["sample", "-model", CHAT_MODEL, "-temperature", "0"]
    sample += ["-max-tokens", str(MAX_TOKENS)]
    # toygpt goes first, so that transformers finds the files in the cache that it filled.
    replies = [toygpt(work, *sample, "-chat", question) for question in QUESTIONS]
    model, tokenizer = load(CHAT_MODEL)
    for question, reply in zip(QUESTIONS, replies, strict=True):
        prompt = tokenizer.apply_chat_template(
            [{"role": "user", "content": question}],
            add_generation_prompt=True,
            return_tensors="pt",
            return_dict=True,
        )
        ids = model.generate(**prompt, do_sample=False, max_new_tokens=MAX_TOKENS)
        ids, start = ids[0].tolist(), prompt["input_ids"].shape[1]
        want = tokenizer.decode(ids[start:], skip_special_tokens=True)
        if reply != want + "\n":
            sys.exit(f"The reply is {reply!r}, want {want!r}")
        got = json.loads(toygpt(work, *sample, "-ids", ",".join(map(str, ids[:start]))))
        if got["ids"] != ids:
            sys.exit(f"The tokens are {got['ids']}, want {ids}")
        print(f"{CHAT_MODEL}: the same {len(ids) - start} tokens, {want!r}")


def compare_scores(work: Path) -> None:
    text, path = TEXT * 10, work / "text.jsonl"
    path.write_text(json.dumps({"text": text}) + "\n")
    got = json.loads(toygpt(work, "score", "-model", SCORED_MODEL, str(path)))
    model, tokenizer = load(SCORED_MODEL)
    ids = tokenizer(text, return_tensors="pt").input_ids
    logits = model(ids[:, :-1]).logits.double()
    want = logits.log_softmax(-1).gather(-1, ids[:, 1:, None]).flatten()
    error = (torch.tensor(got["logprobs"]) - want).abs().max().item()
    print(f"{SCORED_MODEL}: {len(want)} log-probabilities within {error:.1e}")
    if not error <= 1e-3:
        sys.exit("That is more than 1e-3")


if __name__ == "__main__":
    with torch.no_grad():
        compare_replies(Path(sys.argv[1]))
        compare_scores(Path(sys.argv[1]))
