"""Records what published tokenizers and chat templates give, for the Go tests.

Usage: published.py FOLDER, where FOLDER has a folder of files for each tokenizer.
With --time it prints how fast the tokenizers library encodes instead.
"""

import contextlib
import json
import os
import random
import subprocess
import sys
import time
import unicodedata
from pathlib import Path
from pydoc_data.topics import topics

import reference
from jinja2 import TemplateError
from tokenizers import Tokenizer
from transformers import AutoTokenizer, PreTrainedTokenizerFast

HERE = Path(__file__).parent
SCRAPS = [
    *" \t\n\r\u00a0\u0085\u2028\u3000\u200b\u200d\ufeff\x1c\x00",
    *"aAzſ\u212aé\u0301\u0323½²٣1209'.,!-_<>|河한ᄀ🙂▁Ġ",
    *["  ", "\n\n", "'s", "'S", "'ll", "'LL", "'ſ", "the", " the", "1000"],
    *["<s>", "</s>", "<|endoftext|>", "<|im_end|>", "<|eot_id|>", "<think>"],
]


def module(name: str) -> Path:
    command = ["go", "mod", "download", "-json", name]
    return Path(json.loads(subprocess.check_output(command, cwd=HERE))["Dir"])


def documents() -> list[str]:
    """Returns prose, code, and the names of languages and regions in every script."""
    prose = "\n".join(topics.values())[:450_000]
    files = sorted(HERE.parent.parent.glob("ops/*.go"))
    files += sorted(Path(os.__file__).parent.glob("[a-c]*.py"))
    code = "".join(file.read_text(encoding="utf-8") for file in files)[:400_000]
    tables = module("golang.org/x/text") / "language/display/tables.go"
    lines = tables.read_text(encoding="utf-8").splitlines(keepends=True)
    scripts = "".join([line for line in lines if not line.isascii()][::2])
    text = prose + code + scripts
    assert len(text) >= 1_000_000, len(text)
    return [text[i : i + 4000] for i in range(0, len(text), 4000)]


def characters() -> list[str]:
    """Returns the characters that both Python and Go know."""
    chars = map(chr, range(0x110000))
    known = [c for c in chars if unicodedata.category(c) not in ("Cn", "Cs", "Co")]
    if unicodedata.unidata_version <= "15.0.0":
        return known
    return [c for c in known if unicodedata.ucd_3_2_0.category(c) != "Cn"]


def oddities() -> list[str]:
    """Returns random scraps, very long words, and every character."""
    rng = random.Random(0)
    texts = ["".join(rng.choices(SCRAPS, k=12)) for _ in range(2000)]
    texts += [char * 5000 for char in "a 1=河\n"]
    texts += ["".join(rng.choices(letters, k=20_000)) for letters in ["ab", "etaoins"]]
    # The library's normal form is that of Unicode 9, so marks are kept apart.
    chars = [char + rng.choice(" a1!") for char in characters()]
    return texts + ["".join(chars[i : i + 500]) for i in range(0, len(chars), 500)]


def record(folder: Path, texts: list[str]) -> None:
    library = Tokenizer.from_file(str(folder / "tokenizer.json"))
    cases = []
    for text, encoding in zip(texts, library.encode_batch_fast(texts), strict=True):
        decoded = library.decode(encoding.ids, skip_special_tokens=False)
        cases.append({"text": text, "ids": encoding.ids, "decoded": decoded})
    # AutoTokenizer knows the special tokens, but may not take tokenizer.json as it is.
    roles = AutoTokenizer.from_pretrained(folder).special_tokens_map
    roles.pop("mask_token", None)  # which Gemma's class alone makes special
    tokenizer = PreTrainedTokenizerFast.from_pretrained(folder, **roles)
    results = reference.record(tokenizer, cases, 1000, chats=True)
    reference.write(folder / "expected.json", results)


def record_templates(root: Path) -> None:
    """Records the published templates that the Jinja library keeps for its own tests."""
    tokenizer = PreTrainedTokenizerFast.from_pretrained(HERE / "sentencepiece")
    templates = module("github.com/ardanlabs/jinja") / "testdata/templates"
    results = []
    for path in sorted(templates.glob("*.jinja")):
        source = tokenizer.chat_template = path.read_text(encoding="utf-8")
        if "strftime_now" in source and "date_string" not in source:
            continue  # its text changes at midnight
        chats = []
        for chat in reference.CHATS:
            variables = chat.get("variables", {}) | {"date_string": "26 Jul 2024"}
            with contextlib.suppress(TemplateError):
                chats.append(
                    reference.chatted(tokenizer, chat | {"variables": variables})
                )
        results.append({"name": path.stem, "source": source, "chats": chats})
    reference.write(root / "templates.json", results)


def report_time(folder: Path, texts: list[str]) -> None:
    library = Tokenizer.from_file(str(folder / "tokenizer.json"))
    size = sum(len(text.encode()) for text in texts)
    rates = []
    for _ in range(3):
        start = time.process_time()
        library.encode_batch_fast(texts)
        rates.append(f"{size / (time.process_time() - start) / 1e6:.1f}")
    print(f"{folder.name}: {', '.join(rates)} MB/s of CPU time")


def main(root: Path, timing: bool) -> None:
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    folders = [path.parent for path in sorted(root.glob("*/tokenizer.json"))]
    ordinary = documents()
    if timing:
        for folder in folders:
            report_time(folder, ordinary)
        return
    reference.write(root / "documents.json", ordinary)
    texts = ordinary + oddities()
    for folder in folders:
        record(folder, texts)
    record_templates(root)


if __name__ == "__main__":
    main(Path(sys.argv[1]), "--time" in sys.argv)
