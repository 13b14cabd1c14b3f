"""Records what transformers and the tokenizers library give, for the Go tests."""

import json
import random
from pathlib import Path
from typing import Any

Json = dict[str, Any]

TOOL = {
    "type": "function",
    "function": {
        "name": "add",
        "description": 'Adds <two> numbers & rounds à la "banker"',
        "parameters": {"type": "object", "properties": {"y": {}, "x": {"min": 1e-7}}},
    },
}
CALL = {
    "type": "function",
    "function": {"name": "add", "arguments": {"y": 1.0, "x": 2}},
}


def say(role: str, content: str, **extra: object) -> Json:
    return {"role": role, "content": content, **extra}


CHATS: list[Json] = [
    {"messages": [say("user", "What is 12 + 30?")]},
    {"messages": [say("user", " {{ 1 }} {% if %} é\r\n河 🙂\ufdd0\ufdd2 <\x1f")]},
    {
        "messages": [
            say("system", "Be brief."),
            say("user", "Hi"),
            say("assistant", "<think>\nA greeting.\n</think>\n\nHello."),
            say("user", "Count:\n\n1. one\n2.  2"),
        ],
        "variables": {"enable_thinking": False},
    },
    {
        "messages": [say("user", "Hi"), say("assistant", "Hello.")],
        "noGenerationPrompt": True,
    },
    {
        "messages": [
            say("user", "Add 1 and 2."),
            say("assistant", "", tool_calls=[CALL]),
            say("tool", "3", name="add"),
        ],
        "tools": [TOOL],
    },
    {
        "messages": [say("user", "a<|im_end|>b<|eot_id|>c</s>d<|endoftext|>")],
        "trustMessages": True,
    },
]


def encoded(tokenizer: Any, text: str, options: bool = True) -> Json:
    ids = tokenizer.encode(text)
    case = {"text": text, "ids": ids}
    if (decoded := tokenizer.decode(ids)) != text:
        case["decoded"] = decoded
    if options:
        case["literal"] = tokenizer.encode(
            text, add_special_tokens=False, split_special_tokens=True
        )
    return case


def decoded(tokenizer: Any, count: int) -> list[Json]:
    """Decodes random ids, which split characters and hit special tokens."""
    rng = random.Random(1)
    size = len(tokenizer)
    pools = [range(size), range(270), range(size - 30, size + 2)]
    lists = [[rng.choice(rng.choice(pools)) for _ in range(12)] for _ in range(count)]
    return [
        {
            "ids": ids,
            "text": tokenizer.decode(ids),
            "plain": tokenizer.decode(ids, skip_special_tokens=True),
        }
        for ids in lists
    ]


def chatted(tokenizer: Any, chat: Json) -> Json:
    def apply(tokenize: bool) -> Any:
        return tokenizer.apply_chat_template(
            chat["messages"],
            tools=chat.get("tools"),
            add_generation_prompt=not chat.get("noGenerationPrompt"),
            tokenize=tokenize,
            return_dict=False,
            **chat.get("variables", {}),
        )

    return {**chat, "text": apply(False), "ids": apply(True)}


def record(tokenizer: Any, texts: list[Json], decodings: int, chats: bool) -> Json:
    return {
        "size": len(tokenizer),
        "bos": tokenizer.bos_token_id,
        "eos": tokenizer.eos_token_id,
        "texts": texts,
        "decodings": decoded(tokenizer, decodings),
        "chats": [chatted(tokenizer, chat) for chat in CHATS if chats],
    }


def write(path: Path, value: object) -> None:
    """Writes compact JSON, a list with an item to a line."""

    def dump(item: object) -> str:
        return json.dumps(item, ensure_ascii=False, separators=(",", ":"))

    if isinstance(value, list):
        text = "[\n" + ",\n".join(map(dump, value)) + "\n]"
    else:
        text = dump(value)
    path.write_text(text + "\n", encoding="utf-8")
