"""Trains two small tokenizers, and records what they and their variants give.

Run it from anywhere. It rewrites the JSON files here, but for jinja.json's sources.
"""

import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import reference
from reference import Json
from tokenizers import AddedToken, Tokenizer, models, pre_tokenizers, trainers
from transformers import AutoTokenizer
from transformers.utils.chat_template_utils import render_jinja_template

HERE = Path(__file__).parent
WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
TEXTS = [
    "",
    " The river's 1000 sheep,  THEY'LL\n\n1.\tsay==.. \r\n",
    "cafe\u0301 河水🙂🙂 ½\x00\ufffd▁",
    "a<|im_end|> b <|endoftext|><think> </s>c <s> d<unk>",
    "the  <new>  the_<new>the<new>, other<x y> <x y>",
]
ZALGO = "e" + "\u0301\u0323" * 20 + "한\u1100\u1161\u11a8"


def sequence(key: str, *parts: Json) -> Json:
    return {"type": "Sequence", key: list(parts)}


def byte_level(regex: bool = False, prefix: bool = False) -> Json:
    flags = {"add_prefix_space": prefix, "trim_offsets": False, "use_regex": regex}
    return {"type": "ByteLevel", **flags}


def split(pattern: Json, behavior: str = "Isolated", invert: bool = False) -> Json:
    part = {"type": "Split", "pattern": pattern, "behavior": behavior, "invert": invert}
    return sequence("pretokenizers", part, byte_level())


def replace(old: str, new: str) -> Json:
    return {"type": "Replace", "pattern": {"String": old}, "content": new}


def metaspace(scheme: str, cut: bool) -> Json:
    flags = {"prepend_scheme": scheme, "split": cut}
    return {"type": "Metaspace", "replacement": "▁", **flags}


def frame(before: str, after: str, ids: dict[str, int]) -> Json:
    items = [{"SpecialToken": {"id": name, "type_id": 0}} for name in ids]
    single = [*items[: bool(before)], {"Sequence": {"id": "A", "type_id": 0}}]
    single += items[bool(before) :] if after else []
    tokens = {n: {"id": n, "ids": [i], "tokens": [n]} for n, i in ids.items()}
    parts = {"single": single, "pair": single, "special_tokens": tokens}
    return {"type": "TemplateProcessing", **parts}


def train(words: Any, size: int, **options: Any) -> Any:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = words
    trainer = trainers.BpeTrainer(vocab_size=size, show_progress=False, **options)
    corpus = (HERE / "corpus.txt").read_text(encoding="utf-8")
    tokenizer.train_from_iterator([corpus], trainer)
    return tokenizer


def train_byte_level() -> None:
    """Writes a tokenizer like Qwen's."""
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    words = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer = train(words, 440, initial_alphabet=alphabet)
    tokenizer.add_special_tokens(["<|endoftext|>", "<|im_start|>", "<|im_end|>"])
    tags = ["<think>", "</think>", "<tool_call>", "</tool_call>"]
    tokenizer.add_tokens([AddedToken(tag, normalized=False) for tag in tags])
    spec = json.loads(tokenizer.to_str()) | {
        "normalizer": {"type": "NFC"},
        "pre_tokenizer": split({"Regex": WORDS}),
        "post_processor": byte_level(),
        "decoder": byte_level(),
    }
    save("bytelevel", spec, eos_token="<|im_end|>")


def train_sentencepiece() -> None:
    """Writes a tokenizer like Llama 2's."""
    first = ["<unk>", "<s>", "</s>", *(f"<0x{b:02X}>" for b in range(256))]
    alphabet = [chr(c) for c in range(33, 127)] + list("▁é河")
    options = {"initial_alphabet": alphabet, "limit_alphabet": len(alphabet)}
    tokenizer = train(pre_tokenizers.Metaspace(), 480, special_tokens=first, **options)
    spec = json.loads(tokenizer.to_str())
    spec["model"] |= {"unk_token": "<unk>", "fuse_unk": True, "byte_fallback": True}
    spec["model"]["merges"] = [" ".join(pair) for pair in spec["model"]["merges"]]
    prepend = {"type": "Prepend", "prepend": "▁"}
    strip = {"type": "Strip", "content": " ", "start": 1, "stop": 0}
    steps = [replace("▁", " "), {"type": "ByteFallback"}, {"type": "Fuse"}, strip]
    spec |= {
        "added_tokens": spec["added_tokens"][:3],
        "normalizer": sequence("normalizers", prepend, replace(" ", "▁")),
        "pre_tokenizer": None,
        "post_processor": frame("<s>", "", {"<s>": 1}),
        "decoder": sequence("decoders", *steps),
    }
    save("sentencepiece", spec, bos_token="<s>", eos_token="</s>")


def save(name: str, spec: Json, **roles: str) -> None:
    reference.write(HERE / name / "tokenizer.json", spec)
    config = {"tokenizer_class": "PreTrainedTokenizerFast", **roles}
    reference.write(HERE / name / "tokenizer_config.json", config)


def expected(name: str, base: str, changes: Json, chats: bool = False) -> Json:
    """Records a variant: a base folder, with changes to the keys of its files."""
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(HERE / base, folder, dirs_exist_ok=True)
        for file, keys in changes.items():
            path = Path(folder, file)
            content = json.loads(path.read_bytes()) if path.exists() else {}
            if "model" in keys:
                keys = keys | {"model": content["model"] | keys["model"]}
            reference.write(path, content | keys)
        tokenizer = AutoTokenizer.from_pretrained(folder)
    plain = not changes
    texts = [reference.encoded(tokenizer, t) for t in TEXTS + [ZALGO] * plain]
    results = reference.record(tokenizer, texts, 40 if plain else 2, chats or plain)
    return {"name": name, "base": base, "changes": changes, **results}


def parts(name: str, base: str = "bytelevel", **keys: object) -> Json:
    return expected(name, base, {"tokenizer.json": keys})


def config(name: str, base: str = "bytelevel", **keys: object) -> Json:
    return expected(name, base, {"tokenizer_config.json": keys})


def variants_of_parts() -> list[Json]:
    def digits(apart: bool) -> Json:
        part = {"type": "Digits", "individual_digits": apart}
        return sequence("pretokenizers", part, byte_level(regex=True))

    llama3 = frame(
        "<|im_start|>", "<|im_end|>", {"<|im_start|>": 441, "<|im_end|>": 442}
    )
    behaviors = ["Removed", "Contiguous", "MergedWithPrevious", "MergedWithNext"]
    return [
        parts("GPT-2", normalizer=None, pre_tokenizer=byte_level(True)),
        parts("a space before the text", pre_tokenizer=byte_level(True, prefix=True)),
        parts("SmolLM2", pre_tokenizer=digits(True), post_processor=None),
        parts("digits together", pre_tokenizer=digits(False)),
        parts(
            "Llama 3",
            pre_tokenizer=split({"Regex": WORDS.replace("N}|", "N}{1,3}|")}),
            model={"ignore_merges": True, "merges": []},
            post_processor=sequence("processors", byte_level(), llama3),
        ),
        *(parts(b, pre_tokenizer=split({"String": " "}, b)) for b in behaviors),
        parts(
            "possessive",
            pre_tokenizer=split({"Regex": r"\p{L}++e|[^\s\]]?+\p{L}+|0*+0|\++|\s++$"}),
        ),
        parts("inverted", pre_tokenizer=split({"Regex": r"\p{L}+"}, "Removed", True)),
        *(
            parts(
                f"Metaspace {scheme}",
                "sentencepiece",
                normalizer=None,
                pre_tokenizer=metaspace(scheme, cut=scheme != "first"),
                decoder=metaspace(scheme, cut=True),
            )
            for scheme in ["always", "first", "never"]
        ),
        parts("unknown", "sentencepiece", model={"byte_fallback": False}),
        parts(
            "unknown, not fused",
            "sentencepiece",
            model={"byte_fallback": False, "fuse_unk": False},
        ),
        parts(
            "dropped",
            "sentencepiece",
            model={"byte_fallback": False, "unk_token": None},
        ),
    ]


def variants_of_configs() -> list[Json]:
    def added(*tokens: Json) -> Json:
        return {str(500 + i): token for i, token in enumerate(tokens)}

    stripping = {"content": "<new>", "lstrip": True, "rstrip": True}
    end = {"content": "<|im_end|>", "rstrip": True, "special": True}
    word = {"content": "the", "single_word": True}
    gpt2 = {"normalizer": None, "pre_tokenizer": byte_level(True)}
    older = {
        "special_tokens_map.json": {"eos_token": "<|endoftext|>", "pad_token": "<x y>"},
        "added_tokens.json": {"<new>": 447},
    }
    return [
        config("stripping", added_tokens_decoder=added(stripping, end)),
        config("single word", added_tokens_decoder=added(word)),
        config(
            "normalised",
            "sentencepiece",
            added_tokens_decoder=added({"content": "<x y>"}, stripping),
        ),
        config(
            "new special tokens",
            additional_special_tokens=["<new>", "<think>"],
            pad_token={"__type": "AddedToken", "content": "<x y>"},
            image_token="other",
        ),
        config("named extra tokens", extra_special_tokens={"image_token": "<new>"}),
        config("split_special_tokens", split_special_tokens=True),
        config("add_bos_token", "sentencepiece", add_bos_token=False),
        config("Qwen2's defaults", tokenizer_class="Qwen2TokenizerFast"),
        config(
            "Llama without a space",
            "sentencepiece",
            tokenizer_class="LlamaTokenizer",
            add_prefix_space=False,
        ),
        expected("older files", "bytelevel", older),
        expected(
            "older files that do not count",
            "bytelevel",
            older | {"tokenizer_config.json": {"added_tokens_decoder": {}}},
        ),
        expected(
            "GPT-2's defaults, with a space",
            "bytelevel",
            {
                "tokenizer.json": gpt2,
                "config.json": {"model_type": "gpt2"},
                "tokenizer_config.json": {
                    "tokenizer_class": None,
                    "add_prefix_space": True,
                },
            },
        ),
    ]


def render_jinja_cases() -> None:
    """Fills in the text that each source in jinja.json gives."""
    path = HERE.parent / "internal/template/testdata/jinja.json"
    cases = json.loads(path.read_bytes())
    for case in cases:
        texts, _ = render_jinja_template(
            [[]], chat_template=case["source"], tool=reference.TOOL
        )
        case["text"] = texts[0]
    reference.write(path, cases)


if __name__ == "__main__":
    train_byte_level()
    train_sentencepiece()
    plain = [expected(base, base, {}) for base in ["bytelevel", "sentencepiece"]]
    variants = plain + variants_of_parts() + variants_of_configs()
    reference.write(HERE / "expected.json", variants)
    render_jinja_cases()
