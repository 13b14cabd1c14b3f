"""Records which tokens of some chats transformers gives to the assistant, for the Go test.

Usage: families.py TOKENIZERS OUT, where TOKENIZERS holds published tokenizers.

Each chat template of a supported family gets a folder in OUT: TRL's copies, and else
the published one. A turn's tokens are found by their offsets in the text. Where TRL's
training variant of a template writes the same text, its {% generation %} marks must
agree.
"""

import json
import os
import re
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from jinja2 import TemplateError
from tokenizers import AddedToken
from transformers import PreTrainedTokenizerFast

Json = dict[str, Any]

SMALL = Path(__file__).parent / "../../tokenizer/testdata/bytelevel"
FAMILIES = re.compile(
    r"(llama3|smollm[23]|mistral(_v\d)?$|qwen|deepseek_r1|phi|gemma3|lfm2|olmo)"
)
# The tokens that end a turn, and the EOS token, by the start of a template's name.
ENDS = {
    "llama3": ["<|eot_id|>"],
    "mistral": ["</s>"],
    "deepseek": ["<｜end▁of▁sentence｜>"],
    "phi4_mini": ["<|end|>", "<|endoftext|>"],
    "phi3": ["<|end|>", "<|endoftext|>"],
    "gemma": ["<end_of_turn>", "<eos>"],
    "olmo2": ["<|endoftext|>"],
    "olmo": ["<|im_end|>", "<|endoftext|>"],
    "": ["<|im_end|>"],
}
# These templates also run with a published tokenizer, and all with a small one.
PUBLISHED = {
    "qwen3": "qwen3",
    "qwen2_5": "qwen3",
    "llama3_1": "llama3",
    "mistral": "llama2",
    "smollm2": "smollm2",
    "gemma3": "gemma3",
}
# TRL has no copy of these families' templates.
OWN_TEMPLATES = ["smollm3", "olmo2"]
PROPERTIES = {"zone": {"type": "string"}, "hours": {"type": "number"}}
TOOL = {
    "type": "function",
    "function": {
        "name": "clock",
        "description": "The time à la <UTC> & more",
        "parameters": {"type": "object", "properties": PROPERTIES},
    },
}


def say(role: str, content: str | None, **extra: object) -> Json:
    return {"role": role, "content": content, **extra}


def call(zone: str, hours: float) -> Json:
    function = {"name": "clock", "arguments": {"zone": zone, "hours": hours}}
    return {"type": "function", "function": function}


def chats(reasoning: str) -> dict[str, Json]:
    def think(content: str, thought: str, **extra: object) -> Json:
        return say("assistant", content, **{reasoning: thought}, **extra)

    system, ask = say("system", "Be brief."), say("user", "What time is it?")
    again, noon = say("user", "And in 河?\n"), say("assistant", "Noon.")
    one = [call("12", 1.0)]
    result = say("tool", "twelve")
    turns = [ask, noon, again, say("assistant", "Late: 23 h"), ask, noon]
    return {
        "one turn": {"messages": [ask, noon]},
        "several turns": {"messages": turns},
        "system": {"messages": [system, *turns]},
        "spaces": {"messages": [ask, say("assistant", "\n Noon. \n"), again, noon]},
        "no thinking": {
            "messages": turns,
            "chat_template_kwargs": {"enable_thinking": False},
        },
        "reasoning": {
            "messages": [ask, think("Noon.", "Look up."), again, think("Late.", "Add.")]
        },
        "reasoning in the content": {
            "messages": [ask, say("assistant", "<think>\nHm.\n</think>\n\nNoon.")] * 2
        },
        "tools": {"messages": [system, ask, noon], "tools": [TOOL]},
        "call": {
            "messages": [ask, say("assistant", "", tool_calls=one), result, noon],
            "tools": [TOOL],
        },
        "call with null": {
            "messages": [ask, say("assistant", None, tool_calls=one)],
            "tools": [TOOL],
        },
        "calls with reasoning": {
            "messages": [
                system,
                ask,
                think("Wait.", "Ask.", tool_calls=[*one, call("a b", 2)]),
                result,
                result,
                think("Noon.", "It says 12."),
                again,
                noon,
            ],
            "tools": [TOOL],
        },
    }


def render(tokenizer: Any, row: Json, count: int, **options: object) -> Any:
    return tokenizer.apply_chat_template(
        row["messages"][:count],
        tools=row.get("tools"),
        **row.get("chat_template_kwargs", {}),
        **{"tokenize": False, **options},
    )


def turn(tokenizer: Any, row: Json, index: int, ends: list[int]) -> Json:
    """Returns the tokens before a turn and its own, in the chat that ends with it."""
    prompt = render(tokenizer, row, index, add_generation_prompt=True)
    text = render(tokenizer, row, index + 1)
    ids = render(tokenizer, row, index + 1, tokenize=True)["input_ids"]
    history = render(tokenizer, row, index)
    opening = prompt.removeprefix(history)
    if opening and opening in text and not text.startswith(history):
        # The reply changes the turns before it, but is generated after the old ones.
        text = prompt + text.rpartition(opening)[2]
        ids = tokenizer.encode(text, add_special_tokens=False)
    start = len(os.path.commonprefix([prompt, text]))
    encoding = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
    assert encoding["input_ids"] == ids
    offsets = encoding["offset_mapping"]
    first = next(i for i, (_, end) in enumerate(offsets) if end > start)
    added = ids[first] in tokenizer.added_tokens_decoder
    if added and text[start : offsets[first][1]].isspace():
        first += 1  # a token of the prompt has swallowed white space
    # No model writes a token that begins within the words of its prompt.
    overlaps = bool(text[offsets[first][0] : start].strip())
    last = next(i for i in range(first, len(ids)) if ids[i] in ends)
    return {
        "message": index,
        "context": ids[:first],
        "ids": ids[first : last + 1],
        "generable": text.startswith(prompt) and not overlaps,
    }


def agrees_with_trl(tokenizer: Any, row: Json, last: Json, marked: str) -> bool:
    """Checks the last turn, and returns whether TRL's template allowed that."""
    count = len(row["messages"])
    try:
        theirs = render(
            tokenizer,
            row,
            count,
            chat_template=marked,
            tokenize=True,
            return_assistant_tokens_mask=True,
        )
    except (TemplateError, TypeError):
        return False
    start, ids = len(last["context"]), last["context"] + last["ids"]
    if theirs["input_ids"][: len(ids)] != ids:
        return False
    mask = theirs["assistant_masks"]
    unmarked = [ids[i] for i in range(start, len(ids)) if not mask[i]]
    assert not tokenizer.decode(unmarked).strip(), (row, tokenizer.decode(unmarked))
    # TRL may also mark the generation prompt, but nothing of the user's.
    while mask[start - 1]:
        start -= 1
    opening = tokenizer.decode(ids[start : len(last["context"])])
    assert re.fullmatch(r"(\s|</?think>)*", opening), (row, opening)
    return True


def record(tokenizer: Any, ends: list[int], marked: str | None) -> list[Json]:
    reasoning = "reasoning_content"
    if re.search(r"""[.'"]thinking\b""", tokenizer.chat_template):
        reasoning = "thinking"
    cases = []
    for name, row in chats(reasoning).items():
        roles = [message["role"] for message in row["messages"]]
        try:
            text = render(tokenizer, row, len(roles))
            replies = [i for i, role in enumerate(roles) if role == "assistant"]
            turns = [turn(tokenizer, row, i, ends) for i in replies]
        except (TemplateError, TypeError):
            continue
        whole = turns[-1]["context"] + turns[-1]["ids"]
        starts = [(t["context"] + t["ids"])[:-1] for t in turns]
        called = tokenizer.decode(turns[0]["ids"])
        cases.append(
            {
                "name": name,
                "row": row,
                "turns": turns,
                "whole": all(whole[: len(ids)] == ids for ids in starts),
                "loses": (name.startswith("call") and "clock" not in called)
                or ("tool" in roles and "twelve" not in text),
                "trl": marked is not None
                and agrees_with_trl(tokenizer, row, turns[-1], marked),
            }
        )
    return cases


def small_tokenizer(source: str, ends: list[str]) -> Any:
    tokenizer = PreTrainedTokenizerFast.from_pretrained(SMALL)
    names = re.findall(r"<[|｜][^<>\s]+[|｜]>|<start_of_turn>", source)
    strips = "<|end|>" in ends  # as Phi's tokens do
    tokens = [
        AddedToken(name, special=True, normalized=False, rstrip=strips)
        for name in sorted({*names, *ends, "<s>"})
    ]
    tokenizer.add_tokens(tokens, special_tokens=True)
    tokenizer.bos_token, tokenizer.eos_token = "<s>", ends[-1]
    return tokenizer


def ends_of(name: str) -> list[str]:
    return next(ends for start, ends in ENDS.items() if name.startswith(start))


def write(folder: Path, tokenizer: Any, path: Path | None = None) -> list[Json]:
    """Records the chats under the template at path, or else the tokenizer's own."""
    marked = None
    if path:
        tokenizer.chat_template = path.read_text(encoding="utf-8")
        variant = path.with_stem(path.stem + "_training")
        marked = variant.read_text(encoding="utf-8") if variant.exists() else None
    end_ids = tokenizer.convert_tokens_to_ids(ends_of(folder.name))
    cases = record(tokenizer, end_ids, marked)
    assert len(cases) >= 5, folder
    tokenizer.save_pretrained(folder)
    (folder / "expected.json").write_text(json.dumps({"ends": end_ids, "cases": cases}))
    return cases


def main(published: Path, out: Path) -> None:
    trl = find_spec("trl")  # importing it would load PyTorch
    assert trl and trl.origin
    cases = []
    for path in sorted(Path(trl.origin).parent.glob("chat_templates/*.jinja")):
        name = path.stem
        if not FAMILIES.match(name) or re.search("_training|_vl", name):
            continue
        small = small_tokenizer(path.read_text(encoding="utf-8"), ends_of(name))
        cases += write(out / name, small, path)
        if name in PUBLISHED:
            real = PreTrainedTokenizerFast.from_pretrained(published / PUBLISHED[name])
            real.eos_token = ends_of(name)[-1]
            cases += write(out / f"{name}-published", real, path)
    for name in OWN_TEMPLATES:
        real = PreTrainedTokenizerFast.from_pretrained(published / name)
        cases += write(out / name, real)
    checked = sum(case["trl"] for case in cases)
    assert checked >= 200, checked
    print(f"{len(cases)} chats, of which TRL's marks confirm {checked}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
