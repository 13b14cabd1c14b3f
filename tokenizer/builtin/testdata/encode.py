"""Encodes the texts and the chat on standard input with each folder's tokenizer."""

import json
import sys

from transformers import AutoTokenizer


def main() -> None:
    request = json.load(sys.stdin)
    chat = request["Chat"]
    results = {}
    for folder in request["Folders"]:
        tokenizer = AutoTokenizer.from_pretrained(folder)
        result = {
            "Texts": tokenizer(request["Texts"])["input_ids"],
            "End": tokenizer.eos_token_id,
        }
        if "<|im_start|>tools" in (tokenizer.chat_template or ""):
            result["Chat"] = tokenizer.apply_chat_template(
                chat["messages"], tools=chat["tools"], add_generation_prompt=True
            )["input_ids"]
        results[folder] = result
    json.dump(results, sys.stdout)


main()
